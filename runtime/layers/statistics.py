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
    recycles = repeats = True
    reads_tops = False

    def arrange(self) -> None:
        self.per_sample = len(self.top_shapes[0]) > 0
        self.layout = Layout.PLAIN if self.per_sample else Layout.ANY
        self.reads_bottoms = self.spec.backward_reads_bottom
        self._length = prod(self.bottom_shapes[0][self.spec.axis :])
        self._factor = self.spec.coeff / (self._length if self.spec.operation == "MEAN" else 1)

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        rows = bottoms[0].reshape(-1, self._length)
        blockwise(self._reduce, rows, top := empty((len(rows),)))
        return [top]

    def _reduce(self, rows: Array, out: Array) -> None:
        if self.spec.operation == "SUMSQ":
            sums = np.vecdot(rows, rows)
        else:
            sums = row_sums(abs(rows) if self.spec.operation == "ASUM" else rows)
        np.multiply(sums, self._factor, out=out)

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        gradient = empty((diffs[0].size, self._length))
        rows = (bottom.reshape(gradient.shape) for bottom in bottoms)
        blockwise(self._spread, gradient, diffs[0].reshape(-1, 1), *rows)
        return [gradient]

    def _spread(self, out: Array, diffs: Array, *rows: Array) -> None:
        factors = self._factor * diffs
        if self.spec.operation == "SUMSQ":
            np.multiply(rows[0], 2 * factors, out=out)
        elif self.spec.operation == "ASUM":
            np.multiply(sign(rows[0]), factors, out=out)
        else:
            out[...] = factors


class MVN(Layer):
    type = "MVN"
    spec: normalization.MVN
    per_sample = recycles = repeats = True
    reads_bottoms = False

    def arrange(self) -> None:
        self._length = prod(self.top_shapes[0][1 if self.spec.across_channels else 2 :])

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        def normalize(block: Array, out: Array, deviations: Array) -> None:
            np.subtract(block, self._means(block), out=out)
            if self.spec.normalize_variance:
                deviations[...] = np.sqrt(self._means(out, out)) + self.spec.eps
                out *= 1 / deviations

        rows = bottoms[0].reshape(-1, self._length)
        top, context.saved = reuse(rows), empty((len(rows), 1))
        blockwise(normalize, rows, top, context.saved)
        return [top]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        def differentiate(diff: Array, top: Array, deviations: Array, out: Array) -> None:
            explained = self._means(diff)
            if self.spec.normalize_variance:
                explained = explained + top * self._means(top, diff)
            np.subtract(diff, explained, out=out)
            if self.spec.normalize_variance:
                out *= 1 / deviations

        rows = diffs[0].reshape(-1, self._length)
        gradient = reuse(rows)
        blockwise(differentiate, rows, tops[0].reshape(rows.shape), context.saved, gradient)
        return [gradient]

    def _means(self, rows: Array, factors: Array | None = None) -> Array:
        sums: Array = row_sums(rows) if factors is None else np.vecdot(rows, factors)
        return sums[:, None] / self._length
