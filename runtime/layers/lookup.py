"""Layers whose top is read out of their weights."""

import numpy as np

from protolint.layers import dense

from ..arrays import empty
from ..kernels.blocks import add_rows
from ..kernels.channels import affine, column_sums
from ..tape import do
from .base import Array, Context, Diffs, Layer
from .indices import checked_indices, take_rows


class Embed(Layer):
    type = "Embed"
    spec: dense.Embed
    reads_bottoms = reads_tops = False
    recycles = repeats = True

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        table, *biases = (param.value for param in self.params)
        indices = context.saved = empty((bottoms[0].size,), np.intp)
        do(self._check, bottoms[0], indices)
        top = take_rows(table, indices)
        return [affine(top, None, biases[0]) if biases else top]

    def _check(self, bottom: Array, indices: Array) -> None:
        indices[...] = checked_indices(self, bottom, self.params[0].shape[0], "index", "rows")

    def _learn(self, indices: Array, rows: Array) -> None:
        """Straight into the gradient, as a batch touches few rows."""
        add_rows(self.params[0].gradient, indices, rows)

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        rows = diffs[0].reshape(-1, self.spec.num_output)
        if self.params[0].learns:
            do(self._learn, context.saved, rows)
        if self.spec.bias_term:
            context.accumulate(self.params[1], column_sums(rows))
        return [None]


class Parameter(Layer):
    type = "Parameter"
    reads_bottoms = reads_tops = False

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return [self.params[0].value]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        context.accumulate(self.params[0], diffs[0])
        return []
