"""The fully connected layer."""

from math import prod

import numpy as np

from protolint.layers import dense as specs

from ..kernels.channels import column_sums
from ..kernels.copying import contiguous
from ..kernels.gemm import Panels, gemm
from ..tape import do
from ..threads import free_threads, parallel
from .base import Array, Context, Diffs, Layer

_SHARED_WEIGHTS = 1 << 16  # With more, threads split the weights rather than the batch.
_BRIEF_PRODUCTS = range(1 << 21, 1 << 27)  # Multiply-adds.
_FEW_ROWS = 128  # Up to here, it pays to rearrange the batch and leave the weights as they are.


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
        if (
            1 < len(x) <= min(_FEW_ROWS, len(weights) // 6)
            and weights.size > 1 << 16
            and not self.spec.transpose
        ):
            y = contiguous(Panels(x.T).times(weights).T)  # The weights are read where they lie.
        else:
            y = gemm(x, weights.T)
        if self.spec.bias_term:
            do(np.add, y, self.params[1].value, out=y)
        return [y]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        x, dy = bottoms[0].reshape(-1, self._inputs), diffs[0].reshape(-1, self.spec.num_output)
        weights, *biases = self.params
        left, right = (x.T, dy) if self.spec.transpose else (dy.T, x)
        for bias in biases:
            context.accumulate(bias, column_sums(dy))
        if weights.learns and self.per_sample:
            context.accumulate(weights, gemm(left, right))

        def learn() -> None:
            if weights.learns and not self.per_sample:
                _add_product(left, right, *do(weights.open_gradient))

        def propagate() -> Array | None:
            return gemm(dy, self._matrix(weights.value)) if self.node.propagate_down[0] else None

        # Two threads meet less often if each takes one whole product.
        if free_threads() == 2 and weights.count * len(x) in _BRIEF_PRODUCTS:
            return parallel(lambda job: job(), [propagate, learn])[:1]
        learn()
        return [propagate()]

    def _matrix(self, weights: Array) -> Array:
        """(outputs, inputs)"""
        return weights.T if self.spec.transpose else weights


def _add_product(left: Array, right: Array, target: Array, overwrite: bool) -> None:
    """Without a second array as large as the weights."""
    is_thin = len(right) <= min(_FEW_ROWS, len(left) // 6)
    panels, left = Panels(right, worthwhile=is_thin), contiguous(left) if is_thin else left
    if overwrite:
        panels.times(left, target)
        return
    step = max(64, (1 << 20) // target.shape[1])
    for start in range(0, len(target), step):
        rows = target[start : start + step]
        do(np.add, rows, panels.times(left[start : start + step]), out=rows)
