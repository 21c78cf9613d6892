"""Layers whose top is read out of their weights."""

from protolint.layers import dense

from ..kernels.blocks import add_rows
from ..kernels.channels import column_sums
from .base import Array, Context, Diffs, Layer
from .indices import checked_indices, take_rows


class Embed(Layer):
    type = "Embed"
    spec: dense.Embed
    reads_bottoms = reads_tops = False

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        table = self.params[0].value
        indices = context.saved = checked_indices(self, bottoms[0], len(table), "index", "rows")
        top = take_rows(table, indices)
        if self.spec.bias_term:
            top += self.params[1].value
        return [top]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        rows = diffs[0].reshape(-1, self.spec.num_output)
        if self.params[0].learns:  # Straight into the gradient, as a batch touches few rows.
            add_rows(self.params[0].gradient, context.saved, rows)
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
