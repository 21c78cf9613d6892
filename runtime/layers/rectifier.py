"""ReLU and Dropout: layers that pass some values and stop the others."""

import numpy as np

from protolint.layers import activation as specs

from ..arrays import empty, reuse
from ..kernels.channels import constant, in_blocks, where_positive
from .base import Array, Context, Diffs, Layer, Layout


class ReLU(Layer):
    type = "ReLU"
    spec: specs.ReLU
    layout = Layout.ANY
    per_sample = recycles = True

    def setup(self) -> None:
        # The top has the bottom's signs, unless the slope is negative.
        self.reads_bottoms = self.spec.negative_slope < 0
        self.reads_tops = not self.reads_bottoms

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        x, slope = bottoms[0].reshape(-1), self.spec.negative_slope
        y = reuse(x)
        choose = np.maximum if slope <= 1 else np.minimum

        def rectify(block: slice) -> None:
            part = x[block]
            if slope:
                choose(part, np.multiply(part, slope, out=empty(part.shape)), out=y[block])
            else:
                np.maximum(part, constant(0, len(part)), out=y[block])

        in_blocks(rectify, x)
        return [y]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        dy, signs, slope = (
            diffs[0].reshape(-1),
            (bottoms or tops)[0].reshape(-1),
            self.spec.negative_slope,
        )
        dx = reuse(dy)

        def differentiate(block: slice) -> None:
            if not slope:
                where_positive(dy[block], signs[block], dx[block])
                return
            passed = where_positive(dy[block], signs[block], empty(dy[block].shape))
            leaked = np.subtract(dy[block], passed, out=dx[block])
            leaked *= slope
            leaked += passed

        in_blocks(differentiate, dy)
        return [dx]


class Dropout(Layer):
    type = "Dropout"
    spec: specs.Dropout
    layout = Layout.ANY
    per_sample = recycles = True
    reads_bottoms = reads_tops = False

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        x = bottoms[0]
        if not self.spec.active:
            return [x]
        draws = context.random().bit_generator.random_raw(-(-x.size // 2)).view(np.uint32)
        threshold = np.uint32(min(self.spec.ratio * 2**32, 2**32 - 1))
        context.saved = np.greater(draws[: x.size], threshold, out=empty((x.size,), bool))
        return [self._masked(x, context.saved)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        return [self._masked(diffs[0], context.saved) if self.spec.active else diffs[0]]

    def _masked(self, array: Array, kept: Array) -> Array:
        result = np.multiply(array, kept.reshape(array.shape), out=reuse(array))
        result *= 1 / np.float32(1 - self.spec.ratio)
        return result
