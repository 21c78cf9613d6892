"""Reduction and MVN, which sum over the last axes of a blob."""

from math import prod

import numpy as np

from protolint.layers import normalization, reshaping

from ..arrays import empty, reuse
from ..kernels.blocks import blockwise, row_sums
from .activation import sign
from .base import Array, Context, Diffs, Layer, Layout


class Reduction(Layer):
    type = "Reduction"
    spec: reshaping.Reduction
    reads_tops = False

    def arrange(self) -> None:
        self.per_sample = len(self.top_shapes[0]) > 0
        self.layout = Layout.PLAIN if self.per_sample else Layout.ANY
        self.reads_bottoms = self.spec.backward_reads_bottom
        self._length = prod(self.bottom_shapes[0][self.spec.axis :])
        self._factor = self.spec.coeff / (self._length if self.spec.operation == "MEAN" else 1)

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        rows = bottoms[0].reshape(-1, self._length)
        if self.spec.operation == "SUMSQ":
            return [self._factor * np.vecdot(rows, rows)]
        if self.spec.operation == "ASUM":
            rows = np.abs(rows, out=empty(rows.shape))
        return [self._factor * row_sums(rows)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        factors = self._factor * diffs[0].reshape(-1, 1)
        gradient = empty((len(factors), self._length))
        if self.spec.operation == "SUMSQ":
            np.multiply(bottoms[0].reshape(gradient.shape), 2 * factors, out=gradient)
        elif self.spec.operation == "ASUM":
            np.multiply(sign(bottoms[0].reshape(gradient.shape)), factors, out=gradient)
        else:
            gradient[...] = factors
        return [gradient]


class MVN(Layer):
    type = "MVN"
    spec: normalization.MVN
    per_sample = recycles = True
    reads_bottoms = False

    def arrange(self) -> None:
        self._length = prod(self.top_shapes[0][1 if self.spec.across_channels else 2 :])

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        def normalize(block: Array, out: Array, deviations: Array) -> None:
            np.subtract(block, self._means(block), out=out)
            if self.spec.normalize_variance:
                deviations[...] = np.sqrt(self._means(out * out)) + self.spec.eps
                out *= 1 / deviations

        rows = bottoms[0].reshape(-1, self._length)
        top, context.saved = reuse(rows), np.ones((len(rows), 1), np.float32)
        blockwise(normalize, rows, top, context.saved)
        return [top]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        def differentiate(diff: Array, top: Array, deviations: Array, out: Array) -> None:
            explained = self._means(diff)
            if self.spec.normalize_variance:
                explained = explained + top * self._means(top * diff)
            np.multiply(diff - explained, 1 / deviations, out=out)

        rows = diffs[0].reshape(-1, self._length)
        gradient = reuse(rows)
        blockwise(differentiate, rows, tops[0].reshape(rows.shape), context.saved, gradient)
        return [gradient]

    def _means(self, rows: Array) -> Array:
        return row_sums(rows)[:, None] / self._length
