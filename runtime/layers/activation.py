"""Functions of each value on its own. ReLU and Dropout are in rectifier.py."""

import math
from collections.abc import Sequence

import numpy as np

from protolint.layers import activation as specs

from ..arrays import empty, reuse
from ..kernels.blocks import blockwise
from ..kernels.channels import blocks, column_sums, constant, in_blocks
from ..tape import do
from ..threads import parallel
from .base import Array, Context, Diffs, Layer, Layout


def sigmoid(x: Array, out: Array | None = None) -> Array:
    result: Array = np.divide(1, 1 + np.exp(-x), out=out)
    return result


def softplus(x: Array, out: Array | None = None) -> Array:
    """log(1 + exp(x)) of a flat array, without overflow."""
    result: Array = np.add(np.log(1 + np.exp(-abs(x))), np.maximum(x, constant(0, len(x))), out=out)
    return result


def sign(x: Array) -> Array:
    """`np.sign` branches on every value."""
    signs: Array = (x > 0).view(np.int8) - (x < 0).view(np.int8)
    return signs


def log_of_base(spec: specs.WithBase) -> float:
    return 1 if spec.base == -1 else math.log(spec.base)


def _affine(x: Array, scale: float, shift: float = 0, out: Array | None = None) -> Array:
    """`scale * x + shift`, or `x` itself where that would change nothing."""
    if scale != 1:
        x = out = np.multiply(x, scale, out=out)
    return np.add(x, shift, out=out) if shift else x


class Activation(Layer):
    """A subclass gives the function and its slope, on flat blocks."""

    layout = Layout.ANY
    per_sample = recycles = repeats = True
    reads_tops = False

    def apply(self, x: Array, out: Array) -> None:
        """`out` may be `x`."""
        raise NotImplementedError

    def slope(self, values: Array) -> Array | float:
        """From the function's values if the layer `reads_tops`, and else from its arguments."""
        raise self.error("has no backward pass")

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        top = reuse(bottoms[0])
        blockwise(self.apply, bottoms[0].reshape(-1), top.reshape(-1))
        return [top]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        values, gradient = (tops if self.reads_tops else bottoms)[0], reuse(diffs[0])
        flat = (array.reshape(-1) for array in (diffs[0], values, gradient))
        blockwise(lambda diff, block, out: np.multiply(diff, self.slope(block), out=out), *flat)
        return [gradient]


class Sigmoid(Activation):
    type = "Sigmoid"
    reads_bottoms, reads_tops = False, True

    def apply(self, x: Array, out: Array) -> None:
        sigmoid(x, out)

    def slope(self, values: Array) -> Array:
        slope: Array = values * (1 - values)
        return slope


class TanH(Activation):
    type = "TanH"
    reads_bottoms, reads_tops = False, True

    def apply(self, x: Array, out: Array) -> None:
        np.tanh(x, out=out)

    def slope(self, values: Array) -> Array:
        return 1 - np.square(values)


class ELU(Activation):
    type = "ELU"
    spec: specs.ELU

    def apply(self, x: Array, out: Array) -> None:
        negative = np.minimum(x, constant(0, len(x)))
        np.add(x - negative, self.spec.alpha * (np.exp(negative) - 1), out=out)

    def slope(self, values: Array) -> Array | float:
        alpha = np.float32(self.spec.alpha)
        below = alpha * np.exp(np.minimum(values, constant(0, len(values))))
        # Arithmetic on the mask is several times as fast as `where`.
        slope: Array = below + (1 - alpha) * (values > 0)
        return slope


class Swish(Activation):
    type = "Swish"
    spec: specs.Swish

    def apply(self, x: Array, out: Array) -> None:
        np.divide(x, 1 + np.exp(-self.spec.beta * x), out=out)

    def slope(self, values: Array) -> Array:
        scaled = self.spec.beta * values
        gate = sigmoid(scaled)
        slope: Array = gate * (1 + scaled * (1 - gate))
        return slope


class AbsVal(Activation):
    type = "AbsVal"

    def apply(self, x: Array, out: Array) -> None:
        np.abs(x, out=out)

    def slope(self, values: Array) -> Array:
        return sign(values)


class BNLL(Activation):
    type = "BNLL"

    def apply(self, x: Array, out: Array) -> None:
        softplus(x, out)

    def slope(self, values: Array) -> Array:
        return sigmoid(values)


class Clip(Activation):
    type = "Clip"
    spec: specs.Clip

    def apply(self, x: Array, out: Array) -> None:
        # If the limits are crossed, Caffe gives the lower and NumPy would give the upper.
        np.clip(x, self.spec.min, max(self.spec.min, self.spec.max), out=out)

    def slope(self, values: Array) -> Array:
        return (values >= self.spec.min) & (values <= self.spec.max)


class ReLU6(Activation):
    type = "ReLU6"

    def apply(self, x: Array, out: Array) -> None:
        np.clip(x, 0, 6, out=out)

    def slope(self, values: Array) -> Array:
        return (values > 0) & (values < 6)


class Threshold(Activation):
    type = "Threshold"
    spec: specs.Threshold

    def apply(self, x: Array, out: Array) -> None:
        np.greater(x, self.spec.threshold, out=out)


class Power(Activation):
    type = "Power"
    spec: specs.Power

    def apply(self, x: Array, out: Array) -> None:
        base = _affine(x, self.spec.scale, self.spec.shift, out)
        if self.spec.power == 2:
            np.square(base, out=out)
            return
        out[...] = base
        if self.spec.power != 1:
            out **= self.spec.power  # Unlike `np.power`, this takes a short cut for 0.5.

    def slope(self, values: Array) -> Array | float:
        spec = self.spec
        factor = spec.power * spec.scale
        if spec.power == 1 or factor == 0:
            return factor
        if spec.power == 2:
            return _affine(values, factor * spec.scale, factor * spec.shift)
        return factor * _affine(values, spec.scale, spec.shift) ** (spec.power - 1)


class Exp(Activation):
    type = "Exp"
    spec: specs.Exp
    reads_bottoms, reads_tops = False, True

    def apply(self, x: Array, out: Array) -> None:
        spec, log_base = self.spec, log_of_base(self.spec)
        np.exp(_affine(x, spec.scale * log_base, spec.shift * log_base, out), out=out)

    def slope(self, values: Array) -> Array:
        return _affine(values, self.spec.scale * log_of_base(self.spec))


class Log(Activation):
    type = "Log"
    spec: specs.Log

    def apply(self, x: Array, out: Array) -> None:
        np.log(_affine(x, self.spec.scale, self.spec.shift, out), out=out)
        _affine(out, 1 / log_of_base(self.spec), out=out)

    def slope(self, values: Array) -> Array:
        spec = self.spec
        return spec.scale / log_of_base(spec) / _affine(values, spec.scale, spec.shift)


class PReLU(Layer):
    type = "PReLU"
    layout = Layout.SPATIAL
    per_sample = recycles = repeats = True
    reads_tops = False

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        extra, top = self._extra_slopes(bottoms[0]), reuse(bottoms[0])
        rows, results = (array.reshape(-1, extra.size) for array in (bottoms[0], top))

        def apply(block: slice) -> None:
            x = rows[block]
            negative = do(np.minimum, x, constant(0, len(extra)), out=empty(x.shape))
            do(np.add, x, do(np.multiply, negative, extra, out=negative), out=results[block])

        in_blocks(apply, rows)
        return [top]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        extra, gradient = self._extra_slopes(bottoms[0]), reuse(diffs[0])
        rows, dy, dx = (a.reshape(-1, extra.size) for a in (bottoms[0], diffs[0], gradient))
        pieces = blocks(rows, arrays=4)
        sums = empty((len(pieces), extra.size))

        def differentiate(index: int) -> None:
            x, diff = rows[pieces[index]], dy[pieces[index]]
            leaks = do(np.less_equal, x, 0, out=empty(x.shape, bool))
            leaking = do(np.multiply, diff, leaks, out=empty(x.shape))
            column_sums(leaking, x, sums[index])
            do(np.add, diff, do(np.multiply, leaking, extra, out=leaking), out=dx[pieces[index]])

        parallel(differentiate, range(len(pieces)))
        by_slope = sums.reshape(-1, *self._row_shape(bottoms[0])[1:])
        totals = do(np.add.reduce, by_slope, (0, 2), out=empty(by_slope.shape[1:2]))
        context.accumulate(self.params[0], totals)
        return [gradient]

    def _row_shape(self, x: Array) -> Sequence[int]:
        """x[0], with the slopes on the middle axis. Such long rows broadcast quickly."""
        slopes = self.params[0].count
        return (x[0].size // slopes, slopes, 1) if x.ndim == 4 else (1, slopes, x[0].size // slopes)

    def _extra_slopes(self, x: Array) -> Array:
        """Along a row, each slope less one."""
        row = empty(self._row_shape(x))
        do(np.subtract, self.params[0].value.reshape(-1, 1), 1, out=row)
        return row.reshape(-1)
