"""The update rules. Each turns a block of the gradient and its history into the step to subtract.

A block is small enough to stay in the cache through all of a rule's passes.
"""

from math import sqrt
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array, constant_array, empty
from ..tape import do, put

Factor = Array | float


class Rule:
    """A subclass that sets `type` registers itself."""

    type: ClassVar[str]
    # For each array of history that a parameter has, whether it holds squares.
    squares: ClassVar[tuple[bool, ...]]
    mixes_history = False  # Whether its `mixture` takes anything from the first of them.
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

    def mixture(self, rate: Factor) -> list[tuple[Factor, float]]:
        """The sums that the rule starts from, as factors of the gradient and the first history."""
        return [(1, 0)]

    def apply(self, mixed: Array, history: Array, rate: Array, out: Array) -> Array:
        """Given those sums, which it may write over, return the step and leave it in `out`."""
        raise NotImplementedError

    def _divide_by_root(self, values: Array, squares: Array, rate: Array, out: Array) -> Array:
        roots = do(np.sqrt, squares, out=empty(squares.shape))
        do(np.divide, values, do(np.add, roots, self.delta, out=roots), out=out)
        return _scale(out, rate)


RULES: dict[str, type[Rule]] = {}


class SGD(Rule):
    type = "SGD"
    squares = (False,)
    mixes_history = step_is_history = True

    def mixture(self, rate: Factor) -> list[tuple[Factor, float]]:
        return [(rate, self.momentum)]

    def apply(self, mixed: Array, history: Array, rate: Array, out: Array) -> Array:
        return put(history[0], mixed[0])


class Nesterov(SGD):
    type = "Nesterov"
    step_is_history = False

    def mixture(self, rate: Factor) -> list[tuple[Factor, float]]:
        return [*super().mixture(rate), ((1 + self.momentum) * rate, self.momentum**2)]

    def apply(self, mixed: Array, history: Array, rate: Array, out: Array) -> Array:
        super().apply(mixed, history, rate, out)
        return put(out, mixed[1])


class AdaGrad(Rule):
    type = "AdaGrad"
    squares = (True,)

    def apply(self, mixed: Array, history: Array, rate: Array, out: Array) -> Array:
        (gradient,), (total,) = mixed, history
        do(np.add, total, do(np.square, gradient, out=out), out=total)
        return self._divide_by_root(gradient, total, rate, out)


class RMSProp(Rule):
    type = "RMSProp"
    squares = (True,)

    def apply(self, mixed: Array, history: Array, rate: Array, out: Array) -> Array:
        (gradient,), (mean_square,) = mixed, history
        _track_square(mean_square, gradient, self.rms_decay)
        return self._divide_by_root(gradient, mean_square, rate, out)


class AdaDelta(Rule):
    type = "AdaDelta"
    squares = (True, True)

    def apply(self, mixed: Array, history: Array, rate: Array, out: Array) -> Array:
        (gradient,), (of_gradients, of_steps) = mixed, history
        _track_square(of_gradients, gradient, self.momentum)
        ratio = do(np.add, of_steps, self.delta, out=empty(gradient.shape))
        do(np.divide, ratio, do(np.add, of_gradients, self.delta, out=out), out=ratio)
        do(np.multiply, gradient, do(np.sqrt, ratio, out=ratio), out=out)
        del ratio
        _track_square(of_steps, out, self.momentum)
        return _scale(out, rate)


class Adam(Rule):
    type = "Adam"
    squares = (False, True)
    mixes_history = True

    def correction(self, iteration: int) -> float:
        steps = iteration + 1
        return float(sqrt(abs(1 - self.momentum2**steps)) / np.float32(1 - self.momentum**steps))

    def mixture(self, rate: Factor) -> list[tuple[Factor, float]]:
        return [(1, 0), (1 - self.momentum, self.momentum)]

    def apply(self, mixed: Array, history: Array, rate: Array, out: Array) -> Array:
        (gradient, new_mean), (mean, mean_square) = mixed, history
        _track_square(mean_square, gradient, self.momentum2)
        return self._divide_by_root(put(mean, new_mean), mean_square, rate, out)


def _scale(array: Array, factor: Factor) -> Array:
    # NumPy would convert a number at every call, while it holds the interpreter's lock.
    operand = factor if isinstance(factor, np.ndarray) else constant_array(np.asarray(factor))
    do(np.multiply, array, operand, out=array)
    return array


def _track_square(average: Array, values: Array, decay: float) -> None:
    squares = do(np.square, values, out=empty(values.shape))
    _scale(squares, 1 - decay)
    _scale(average, decay)
    do(np.add, average, squares, out=average)
