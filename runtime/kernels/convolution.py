"""What the convolution kernels have in common.

Inputs are (spatial..., N, C), outputs (spatial..., N, K), and weights (K, C / groups, taps...).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod
from typing import Any, NamedTuple

from ..arrays import Array, Shape
from ..threads import free_threads, spans
from .channels import Epilogue
from .copying import add_into, contiguous
from .gemm import small_products
from .panels import WORTH_PANELS, Panels
from .products import is_thin, thin_product
from .windows import Box, Window, boxes

# Nanoseconds, for the cost model. Only their ratios matter.
MULTIPLY_ADD = 0.018
MOVE = 0.25  # One element through one simple pass.
RUN = 6.0  # The start of a contiguous run in a strided copy.
CALL = 3000.0  # One call of NumPy.

WORTH_SHARING = 6_000_000  # Multiply-adds that take as long as waking a thread.
_MANY_WEIGHTS = 1 << 18
_FEW_ROWS = 96  # For weights that are ready, and four times as many for a kernel that `rearranges`.


class Learning(NamedTuple):
    """Asks for the gradient of the weights."""

    x: Array
    dw: Array  # Where to write it: contiguous, and of the weights' shape.


@dataclass(frozen=True)
class Problem:
    window: Window
    batch: int
    channels: int
    outputs: int
    groups: int
    trains: bool  # The weights change between passes, and their gradient is wanted.
    propagates: bool  # The input's gradient is wanted.

    @cached_property
    def positions(self) -> int:
        return self.batch * prod(self.window.out)

    @cached_property
    def is_depthwise(self) -> bool:
        return self.channels == self.outputs == self.groups

    @cached_property
    def weights(self) -> int:
        return self.outputs * self.channels // self.groups * self.window.taps


class Operands:
    """The weights as the right-hand sides of the two passes. Most nets need only the first."""

    def __init__(self, forward: Array, backward: Array, kernel: "Kernel") -> None:
        problem = kernel.problem
        worthwhile = problem.positions >= WORTH_PANELS or not problem.trains
        lazy = problem.trains and kernel.is_weight_bound
        self.forward: Callable[[Array, Array], object]
        if kernel.transposes_both_sides:
            self.forward = lambda left, out: small_products(left, forward, out)
        elif lazy and is_thin(problem.positions, *forward.shape[-2:]):
            self.forward = lambda left, out: thin_product(left, forward, out)
        else:
            self.forward = Panels(forward, worthwhile=worthwhile, lazy=lazy).times
        lazy = lazy or not problem.propagates
        self.backward = Panels(backward, worthwhile=worthwhile, lazy=lazy).times


class Kernel:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.window = problem.window
        self.groups = problem.groups
        self.group_channels = problem.channels // problem.groups
        self.group_outputs = problem.outputs // problem.groups

    @property
    def rows(self) -> int:
        """How many times a pass uses each weight."""
        return self.problem.positions

    @cached_property
    def is_weight_bound(self) -> bool:
        """Whether threads would lose much by each going through all the weights."""
        few = 4 * _FEW_ROWS if self.rearranges else _FEW_ROWS
        return self.problem.weights >= _MANY_WEIGHTS and self.rows < few

    @property
    def rearranges(self) -> bool:
        """Whether every pass has to bring the weights into the kernel's form."""
        return self.problem.trains

    @property
    def transposes_both_sides(self) -> bool:
        """Whether the forward product reads its columns and its weights as transposed views."""
        return False

    @property
    def packing(self) -> object:
        """Equal for a layer's kernels that `pack` alike, so that a new input size need not."""
        return self if self.problem.trains else type(self)

    def cost(self) -> float:
        """The estimated time of a step, or infinity if it cannot solve the problem."""
        raise NotImplementedError

    def pack(self, weights: Array) -> Any:
        """The weights in the form that the kernel computes with."""
        raise NotImplementedError

    def arrange(self, x: Array) -> Array:
        """The input, of any strides, in the form that `forward` and `Learning` take."""
        return contiguous(x)

    def forward(self, x: Array, packed: Any, finish: Epilogue) -> Array:
        """`finish` is applied to each box of the output while that is in the cache."""
        raise NotImplementedError

    def backward(self, dy: Array, packed: Any, learning: Learning | None) -> Array | None:
        """Returns the gradient of the input, unless `packed` is None."""
        raise NotImplementedError

    def chunks(self, sizes: Shape, batch: int, rows: int) -> list[list[Box]]:
        """Cut a grid into chunks of about so many rows, in a list for each thread that takes some.

        Where the weights are most of the work, the threads share each product instead.
        """
        if self.is_weight_bound:
            return _chunks(sizes, prod(sizes), 1)
        problem = self.problem
        work = problem.positions * (problem.weights + 20 * problem.outputs * self.window.taps)
        is_large = work >= WORTH_SHARING
        return _chunks(sizes, -(-rows // batch), free_threads() if is_large else 1)


def product_cost(rows: float, inner: int, columns: int) -> float:
    """BLAS works on 16 columns at once, and reads each matrix and writes the result."""
    arithmetic = rows * inner * (-(-columns // 16) * 16) * MULTIPLY_ADD
    return arithmetic + MOVE * (0.5 * rows * (inner + columns) + 2 * inner * columns)


@lru_cache(4096)
def _chunks(sizes: Shape, most: int, threads: int) -> list[list[Box]]:
    rounds = max(1, round(prod(sizes) / most / threads))
    pieces = boxes(sizes, -(-prod(sizes) // (rounds * threads)))
    return [pieces[span] for span in spans(len(pieces), min(threads, len(pieces)))]


def added(total: Array | None, addend: Array | None) -> Array | None:
    if total is None or addend is None:
        return addend
    return add_into(total, total, addend)
