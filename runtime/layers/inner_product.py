"""The fully connected layer."""

import itertools
from math import prod
from operator import call

from protolint.layers import dense as specs

from ..kernels.channels import affine, column_sums
from ..kernels.copying import add_into
from ..kernels.products import product
from ..kernels.sums import summed_products
from ..tape import do
from ..threads import BLOCK, free_threads, parallel, spans
from .base import Array, Context, Diffs, Layer

_SHARED_WEIGHTS = 1 << 16  # With more, threads split the weights rather than the batch.
_BRIEF_PRODUCTS = range(1 << 21, 1 << 26)  # Multiply-adds.


class InnerProduct(Layer):
    type = "InnerProduct"
    spec: specs.InnerProduct
    reads_tops = False
    recycles = repeats = True

    def arrange(self) -> None:
        bottom = self.bottom_shapes[0]
        self._inputs = prod(bottom[self.spec.axis :])
        few_weights = self._inputs * self.spec.num_output <= _SHARED_WEIGHTS
        self.per_sample = len(self.top_shapes[0]) > 1 and few_weights

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        x, weights = bottoms[0].reshape(-1, self._inputs), self._matrix(self.params[0].value)
        y = product(x, weights.T)
        return [affine(y, None, self.params[1].value) if self.spec.bias_term else y]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        x, dy = bottoms[0].reshape(-1, self._inputs), diffs[0].reshape(-1, self.spec.num_output)
        weights, *biases = self.params
        for bias in biases:
            context.accumulate(bias, column_sums(dy))

        def learn() -> None:
            left, right = (x.T, dy) if self.spec.transpose else (dy.T, x)
            if weights.learns and (self.per_sample or weights.is_cleared):
                room = context.ledger.room(weights)
                context.accumulate(weights, summed_products(left, right, room))
            elif weights.learns:
                _add_product(left, right, do(weights.open_gradient)[0])

        def propagate() -> Array | None:
            return product(dy, self._matrix(weights.value)) if wanted else None

        # Two threads meet less often if each takes one whole product.
        wanted = self.node.propagate_down[0]
        is_brief = weights.count * len(x) in _BRIEF_PRODUCTS
        if free_threads() == 2 and is_brief and wanted and weights.learns:
            return parallel(call, [propagate, learn])[:1]
        learn()
        return [propagate()]

    def _matrix(self, weights: Array) -> Array:
        """(outputs, inputs)"""
        return weights.T if self.spec.transpose else weights


def _add_product(left: Array, right: Array, target: Array) -> None:
    """Without a second array as large as the weights."""
    height = min(len(target), max(64, BLOCK // target.shape[1]))
    boxes = itertools.product(
        spans(len(target), len(target) // height),
        spans(target.shape[1], -(-height * target.shape[1] // BLOCK)),
    )

    def add(box: tuple[slice, ...]) -> None:
        add_into(target[box], target[box], summed_products(left[box[0]], right[:, box[1]]))

    parallel(add, list(boxes))
