"""The contract of a runtime layer: the arithmetic of a type whose shapes its spec has settled."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from protolint.errors import ProtolintError
from protolint.graph import model
from protolint.layers.base import ParamSlot

from ..arrays import Array, Layout, Shape
from ..fillers import fill
from ..gradients import Ledger
from ..storage import Param
from ..threads import Team

__all__ = ["LAYERS", "Array", "Context", "Diffs", "Layer", "Layout", "Param", "Settings", "Shape"]

T = TypeVar("T")
R = TypeVar("R")
Diffs = Sequence[Array | None]


@dataclass(frozen=True)
class Settings:
    """What the caller chose for the whole net."""

    seed: int
    allow_python: bool = False
    convolution: str = "auto"  # Or "im2col", for the kernels that sum the plain products.
    rank: int = 0  # Which of the `ranks` processes of a data-parallel run this is.
    ranks: int = 1


class Layer:
    """A subclass that sets `type` registers itself.

    By default a layer sees the whole batch, as read-only, C-contiguous float32 arrays in Caffe's
    axis order, and returns new arrays or views of any shape with the right number of elements.
    The class attributes are promises that let the planner run it faster.
    """

    type: ClassVar[str]

    # Other than PLAIN, the bottoms, tops and gradients all come and go in that layout.
    layout = Layout.PLAIN
    # Item i of each top needs only item i of each bottom, so threads may call the layer at once,
    # each on a part of the batch. It must then keep its state in `context.saved`.
    per_sample = False
    # If `per_sample`: a thread may call it on several parts in turn, as it needs no other part and
    # has little to do anew for each.
    takes_turns = True
    is_data = False  # It has no bottoms, and nothing to do in a backward pass.
    # What `backward` looks at. The rest may have been freed, and is passed as an empty list.
    reads_bottoms = True
    reads_tops = True
    # It keeps nothing that it returns, and returns no memory twice. In exchange, it may write over
    # any array that it gets writeable (see `arrays.reuse`), and later layers over its results.
    recycles = False
    # It takes bottoms of any strides, and so saves a copy.
    strided = False
    # It computes through `tape.do` alone, into arrays from `empty`, and never looks at a value.
    # A later pass with the same shapes then repeats those calls, and does not call the layer.
    repeats = False
    # It derives something from its parameters: see `sources` and `prepare`.
    prepares = False
    # The shapes of its tops depend on the data: they are those of the arrays that it returns.
    dynamic = False
    # The tops that belong to the user: what `forward` returns for them is only their first value.
    user_tops: Collection[int] = ()

    spec: Any  # A subclass names its spec's class here.

    def __init_subclass__(cls) -> None:
        if "type" in vars(cls):
            LAYERS[cls.type] = cls

    def __init__(self, node: model.Layer, index: int, settings: Settings) -> None:
        self.node = node
        self.index = index
        self.settings = settings
        self.spec = node.spec
        self.params: list[Param] = []
        self.bottom_shapes: list[Shape] = []  # Of the whole batch, in Caffe's order.
        self.top_shapes: list[Shape] = []
        self.differentiated = False  # Whether a backward pass may follow a forward one.
        self.passes = 0  # Forward passes so far. A resumed run sets it.

    @property
    def blobs(self) -> list[Param]:
        """pycaffe's name for the parameters."""
        return self.params

    def setup(self) -> None:
        """Called once, when `bottom_shapes` is first known and before `reshape`."""

    def reshape(self) -> Sequence[Sequence[int | None] | None]:
        """The shapes of the tops. Called whenever `bottom_shapes` has changed."""
        if not self.node.bottoms:
            return [top.shape for top in self.node.tops]
        shapes: Sequence[Sequence[int | None] | None] = self.spec.top_shapes(self.bottom_shapes)
        return shapes

    def arrange(self) -> None:
        """Called once `top_shapes` is set: the place to make the promises for these shapes."""

    def sources(self) -> object:
        """If it `prepares`: what that depends on. Whenever this has changed, it prepares anew."""
        raise NotImplementedError

    def prepare(self) -> None:
        """Work that must be done once before the threads call `forward`."""
        raise NotImplementedError

    def forward(self, bottoms: list[Array], context: "Context") -> Sequence[Array]:
        raise NotImplementedError

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: "Context"
    ) -> Diffs:
        """The gradient of each bottom, given those of the tops.

        It may be None where `node.propagate_down` is false. The gradients of parameters go to
        `context.accumulate`.
        """
        raise self.error("has no backward pass")

    def make_params(self) -> list[Param]:
        """Called once, after the first `reshape`. The net then links the shared ones."""
        shapes = self.spec.param_shapes(self.bottom_shapes) if self.node.params else []
        return [
            Param(shape, partial(self._fill, use.slot, i), use.lr_mult, use.decay_mult)
            for i, (use, shape) in enumerate(zip(self.node.params, shapes, strict=True))
        ]

    def error(self, message: str) -> ProtolintError:
        """An error that starts with this layer's place and title: `error("has no ...")`."""
        return ProtolintError(f"{self.node.span.place}: {self.node.title} {message}")

    def _fill(self, slot: ParamSlot, position: int, out: Array) -> None:
        if slot.filler is None:
            out.fill(slot.value)
        else:
            fill(
                slot.filler,
                out,
                np.random.default_rng([self.settings.seed, self.index, 0, position]),
            )


class Context:
    """One thread's call of a layer, from the forward pass to the backward pass."""

    __slots__ = ("_layer", "_team", "differentiated", "ledger", "part", "saved")

    def __init__(self, layer: Layer, team: Team | None, part: int) -> None:
        self._layer = layer
        self._team = team  # None unless the batch is split.
        self.part = part
        self.differentiated = layer.differentiated
        self.ledger: Ledger  # Set for each backward pass.
        self.saved: Any = None  # Whatever `forward` wants `backward` to have.

    def random(self) -> "np.random.Generator":
        """Draws that follow from the seed, the layer and the pass. Call it once in a pass."""
        layer, settings = self._layer, self._layer.settings
        key = [settings.seed, layer.index, 1 + layer.passes, self.part, settings.rank]
        return np.random.default_rng(key)

    def jointly(self, item: T, function: Callable[[list[T]], R]) -> R:
        """A function of the items of all parts of the batch. Every part must call it.

        One thread calls the function, as threads that run many small steps only hinder each other.
        """
        items = self._everyones(item)
        result: R = self._everyones(function(items) if self.part == 0 else None)[0]
        return result

    def accumulate(self, param: Param, gradient: Array) -> None:
        """Add this part's gradient to a parameter's. Every part must call it, or none.

        It may be added later, so the array must be left as it is.
        """
        self.ledger.add(param, gradient)

    def _everyones(self, item: Any) -> list[Any]:
        return self._team.exchange(self.part, item) if self._team else [item]


LAYERS: dict[str, type[Layer]] = {}
