"""The update rules. Each turns a block of the gradient and its history into the step to subtract.

A block is small enough to stay in the cache through all of a rule's passes.
"""

from collections.abc import Sequence
from math import sqrt
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array, constant_array, empty
from ..tape import do


class Rule:
    """A subclass that sets `type` registers itself."""

    type: ClassVar[str]
    # For each array of history that a parameter has, whether it holds squares.
    squares: ClassVar[tuple[bool, ...]]
    step_is_history = False  # Then `apply` leaves the step in the first history, and only there.

    def __init_subclass__(cls) -> None:
        RULES[cls.type] = cls

    def __init__(self, param: Any) -> None:
        self.momentum: float = param.momentum
        self.momentum2: float = param.momentum2
        self.rms_decay: float = param.rms_decay
        self.delta: float = param.delta

    def correction(self, iteration: int) -> float:
        """A factor of the rate."""
        return 1

    def apply(self, gradient: Array, history: Sequence[Array], rate: Array) -> None:
        raise NotImplementedError

    def _divide_by_root(self, values: Array, squares: Array, rate: Array, out: Array) -> None:
        roots = do(np.sqrt, squares, out=empty(squares.shape))
        do(np.divide, values, do(np.add, roots, self.delta, out=roots), out=out)
        scale(out, rate)


RULES: dict[str, type[Rule]] = {}


class SGD(Rule):
    type = "SGD"
    squares = (False,)
    step_is_history = True

    def apply(self, gradient: Array, history: Sequence[Array], rate: Array) -> None:
        scale(gradient, rate)
        scale(history[0], self.momentum)
        do(np.add, history[0], gradient, out=history[0])


class Nesterov(SGD):
    type = "Nesterov"
    step_is_history = False

    def apply(self, gradient: Array, history: Sequence[Array], rate: Array) -> None:
        super().apply(gradient, history, rate)
        add_multiple(gradient, history[0], self.momentum, gradient)


class AdaGrad(Rule):
    type = "AdaGrad"
    squares = (True,)

    def apply(self, gradient: Array, history: Sequence[Array], rate: Array) -> None:
        (total,) = history
        do(np.add, total, do(np.square, gradient, out=empty(total.shape)), out=total)
        self._divide_by_root(gradient, total, rate, out=gradient)


class RMSProp(Rule):
    type = "RMSProp"
    squares = (True,)

    def apply(self, gradient: Array, history: Sequence[Array], rate: Array) -> None:
        (mean_square,) = history
        _track_square(mean_square, gradient, self.rms_decay)
        self._divide_by_root(gradient, mean_square, rate, out=gradient)


class AdaDelta(Rule):
    type = "AdaDelta"
    squares = (True, True)

    def apply(self, gradient: Array, history: Sequence[Array], rate: Array) -> None:
        of_gradients, of_steps = history
        _track_square(of_gradients, gradient, self.momentum)
        ratio = do(np.add, of_steps, self.delta, out=empty(gradient.shape))
        do(
            np.divide,
            ratio,
            do(np.add, of_gradients, self.delta, out=empty(ratio.shape)),
            out=ratio,
        )
        scale(gradient, do(np.sqrt, ratio, out=ratio))
        del ratio
        _track_square(of_steps, gradient, self.momentum)
        scale(gradient, rate)


class Adam(Rule):
    type = "Adam"
    squares = (False, True)

    def correction(self, iteration: int) -> float:
        steps = iteration + 1
        return float(sqrt(abs(1 - self.momentum2**steps)) / np.float32(1 - self.momentum**steps))

    def apply(self, gradient: Array, history: Sequence[Array], rate: Array) -> None:
        mean, mean_square = history
        _track_square(mean_square, gradient, self.momentum2)
        scale(mean, self.momentum)
        add_multiple(mean, gradient, 1 - self.momentum, mean)
        self._divide_by_root(mean, mean_square, rate, out=gradient)


def scale(array: Array, factor: Array | float) -> None:
    do(np.multiply, array, _operand(factor), out=array)


def add_multiple(values: Array, others: Array, factor: float, out: Array) -> Array:
    term = empty(out.shape) if out is values else out
    do(np.add, values, do(np.multiply, others, _operand(factor), out=term), out=out)
    return out


def _operand(factor: Array | float) -> Array:
    """NumPy would convert a number at every call, while it holds the interpreter's lock."""
    return factor if isinstance(factor, np.ndarray) else constant_array(np.asarray(factor))


def _track_square(average: Array, values: Array, decay: float) -> None:
    squares = do(np.square, values, out=empty(values.shape))
    scale(squares, 1 - decay)
    scale(average, decay)
    do(np.add, average, squares, out=average)
