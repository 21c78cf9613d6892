"""ReLU and Dropout: layers that pass some values and stop the others."""

import numpy as np

from protolint.layers import activation as specs

from ..arrays import empty, reuse
from ..kernels.channels import constant, in_blocks, where_positive
from ..tape import do
from .base import Array, Context, Diffs, Layer, Layout


class ReLU(Layer):
    type = "ReLU"
    spec: specs.ReLU
    layout = Layout.ANY
    per_sample = recycles = repeats = True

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
                do(choose, part, do(np.multiply, part, slope, out=empty(part.shape)), out=y[block])
            else:
                do(np.maximum, part, constant(0, len(part)), out=y[block])

        in_blocks(rectify, x)
        return [y]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        return [rectified_gradient(diffs[0], (bottoms or tops)[0], self.spec.negative_slope)]


def rectified_gradient(diff: Array, signs: Array, slope: float = 0) -> Array:
    dy, signs = diff.reshape(-1), signs.reshape(-1)
    dx = reuse(dy)

    def differentiate(block: slice) -> None:
        if not slope:
            where_positive(dy[block], signs[block], dx[block])
            return
        passed = where_positive(dy[block], signs[block], empty(dy[block].shape))
        leaked = do(np.subtract, dy[block], passed, out=dx[block])
        do(np.multiply, leaked, slope, out=leaked)
        do(np.add, leaked, passed, out=leaked)

    in_blocks(differentiate, dy)
    return dx.reshape(diff.shape)


class Dropout(Layer):
    type = "Dropout"
    spec: specs.Dropout
    layout = Layout.ANY
    per_sample = recycles = repeats = True
    reads_bottoms = reads_tops = False

    def setup(self) -> None:
        dropout, kept = self.node.message.dropout_param, np.float32(1 - self.spec.ratio)
        # Two forks have a say: SegNet may drop in TEST too, and Faster R-CNN may scale there.
        self._drops = self.spec.active or getattr(dropout, "sample_weights_test", False)
        if getattr(dropout, "scale_train", True):
            self._gain = 1 / kept if self._drops and kept else 1
        else:
            self._gain = 1 if self._drops else kept

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        x = bottoms[0]
        if not self._drops:
            return [self._masked(x, None)]
        context.saved = empty((x.size,), bool)
        do(self._draw, context, context.saved)
        return [self._masked(x, context.saved)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        return [self._masked(diffs[0], context.saved)]

    def _draw(self, context: Context, kept: Array) -> None:
        draws = context.random().bit_generator.random_raw(-(-kept.size // 2)).view(np.uint32)
        threshold = np.uint32(min(self.spec.ratio * 2**32, 2**32 - 1))
        np.greater(draws[: kept.size], threshold, out=kept)

    def _masked(self, array: Array, kept: Array | None) -> Array:
        if kept is not None:
            array = do(np.multiply, array, kept.reshape(array.shape), out=reuse(array))
        return array if self._gain == 1 else do(np.multiply, array, self._gain, out=reuse(array))
