"""The update rules. Each turns a block of the gradient into the step to subtract, in place.

A block is small enough to stay in the cache through all of a rule's passes.
"""

from collections.abc import Sequence
from math import sqrt
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array


class Rule:
    """One iteration's rule. A subclass that sets `type` registers itself."""

    type: ClassVar[str]
    # For each array of history that a parameter has, whether it holds squares.
    squares: ClassVar[tuple[bool, ...]]

    def __init_subclass__(cls) -> None:
        RULES[cls.type] = cls

    def __init__(self, param: Any, iteration: int) -> None:
        self.param = param
        self.iteration = iteration
        self.momentum: float = param.momentum
        self.delta: float = param.delta

    def apply(self, gradient: Array, history: Sequence[Array], rate: float, spare: Array) -> None:
        raise NotImplementedError

    def _divide_by_root(self, values: Array, squares: Array, spare: Array, out: Array) -> None:
        np.sqrt(squares, out=spare)
        spare += self.delta
        np.divide(values, spare, out=out)


RULES: dict[str, type[Rule]] = {}


class SGD(Rule):
    type = "SGD"
    squares = (False,)

    def apply(self, gradient: Array, history: Sequence[Array], rate: float, spare: Array) -> None:
        gradient[...] = self._accelerate(history[0], gradient, rate)

    def _accelerate(self, velocity: Array, gradient: Array, rate: float) -> Array:
        gradient *= rate
        velocity *= self.momentum
        velocity += gradient
        return velocity


class Nesterov(SGD):
    type = "Nesterov"

    def apply(self, gradient: Array, history: Sequence[Array], rate: float, spare: Array) -> None:
        velocity = self._accelerate(history[0], gradient, rate)
        gradient += np.multiply(velocity, self.momentum, out=spare)


class AdaGrad(Rule):
    type = "AdaGrad"
    squares = (True,)

    def apply(self, gradient: Array, history: Sequence[Array], rate: float, spare: Array) -> None:
        (total,) = history
        total += np.square(gradient, out=spare)
        self._divide_by_root(gradient, total, spare, out=gradient)
        gradient *= rate


class RMSProp(Rule):
    type = "RMSProp"
    squares = (True,)

    def apply(self, gradient: Array, history: Sequence[Array], rate: float, spare: Array) -> None:
        (mean_square,) = history
        _track_square(mean_square, gradient, self.param.rms_decay, spare)
        self._divide_by_root(gradient, mean_square, spare, out=gradient)
        gradient *= rate


class AdaDelta(Rule):
    type = "AdaDelta"
    squares = (True, True)

    def apply(self, gradient: Array, history: Sequence[Array], rate: float, spare: Array) -> None:
        of_gradients, of_steps = history
        _track_square(of_gradients, gradient, self.momentum, spare)
        np.add(of_steps, self.delta, out=spare)
        spare /= of_gradients + self.delta
        gradient *= np.sqrt(spare, out=spare)
        _track_square(of_steps, gradient, self.momentum, spare)
        gradient *= rate


class Adam(Rule):
    type = "Adam"
    squares = (False, True)

    def apply(self, gradient: Array, history: Sequence[Array], rate: float, spare: Array) -> None:
        mean, mean_square = history
        first, second, steps = self.momentum, self.param.momentum2, self.iteration + 1
        _track_square(mean_square, gradient, second, spare)
        mean *= first
        mean += np.multiply(gradient, 1 - first, out=spare)
        self._divide_by_root(mean, mean_square, spare, out=gradient)
        gradient *= rate * sqrt(abs(1 - second**steps)) / np.float32(1 - first**steps)


def _track_square(average: Array, values: Array, decay: float, spare: Array) -> None:
    np.square(values, out=spare)
    spare *= 1 - decay
    average *= decay
    average += spare
