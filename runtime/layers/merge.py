"""Layers that make one blob of several."""

from itertools import accumulate, pairwise

import numpy as np

from protolint.layers import elementwise, joining

from ..arrays import empty, frozen, spatial_axis
from ..kernels.channels import constant, in_blocks
from ..kernels.copying import copy_into
from ..tape import do
from ..threads import parallel, shares
from .base import Array, Context, Diffs, Layer, Layout

_OPERATIONS = {"SUM": np.add, "PROD": np.multiply, "MAX": np.maximum}


class Eltwise(Layer):
    type = "Eltwise"
    spec: elementwise.Eltwise
    layout = Layout.ANY
    per_sample = recycles = repeats = True
    reads_tops = False

    def setup(self) -> None:
        self.reads_bottoms = self.spec.operation != "SUM"

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return [self.merge(bottoms, rectify=False)]

    def merge(self, bottoms: list[Array], *, rectify: bool) -> Array:
        operation = _OPERATIONS[self.spec.operation]
        flat = [bottom.reshape(-1) for bottom in bottoms]
        spare = [array for array in flat[:2] if array.flags.writeable]
        y = spare[0] if spare else empty(flat[0].shape)

        def combine(block: slice) -> None:
            total, *others = self._weighted([array[block] for array in flat])
            for other in others:
                total = do(operation, total, other, out=y[block])
            if rectify:
                do(np.maximum, total, constant(0, len(total)), out=total)

        in_blocks(combine, y)
        return y

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        dy = frozen(diffs[0])
        if self.spec.operation == "SUM":
            return self._weighted([dy] * len(self.bottom_shapes))
        if self.spec.operation == "MAX":
            winnings = [empty(dy.shape) for _ in bottoms]
            do(_give_to_winners, dy, bottoms, winnings)
            return winnings
        gradients = []
        for index in range(len(bottoms)):
            gradient, out = dy, empty(dy.shape)
            for other in bottoms[:index] + bottoms[index + 1 :]:
                gradient = do(np.multiply, gradient, other, out=out)
            gradients.append(gradient)
        return gradients

    def _weighted(self, arrays: list[Array]) -> list[Array]:
        if self.spec.operation != "SUM":
            return arrays
        return [
            array if coeff == 1 else do(np.multiply, array, coeff, out=empty(array.shape))
            for array, coeff in zip(arrays, self.spec.coeffs, strict=True)
        ]


def _give_to_winners(diff: Array, bottoms: list[Array], gradients: list[Array]) -> None:
    """As in Caffe, the second bottom wins a tie with the first, and later ones lose theirs."""
    best, masks = bottoms[0], [bottoms[0] > bottoms[1]]
    masks.append(~masks[0])
    for previous, bottom in pairwise(bottoms[1:]):
        best = np.maximum(best, previous)
        won = bottom > best
        masks = [*(mask > won for mask in masks), won]
    for mask, gradient in zip(masks, gradients, strict=True):
        np.multiply(diff, mask, out=gradient)


class Concat(Layer):
    type = "Concat"
    spec: joining.Concat
    recycles = repeats = True
    reads_bottoms = reads_tops = False

    def arrange(self) -> None:
        rank = len(self.top_shapes[0])
        axis = self.spec.axis % rank
        self.per_sample = axis > 0
        self.layout = Layout.SPATIAL if rank == 4 else Layout.PLAIN
        self._axis = spatial_axis(axis, rank)
        ends = accumulate((shape[axis] for shape in self.bottom_shapes), initial=0)
        self._places = [(slice(None),) * self._axis + (slice(*pair),) for pair in pairwise(ends)]

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        if len(bottoms) == 1:
            return bottoms
        shape = list(bottoms[0].shape)
        shape[self._axis] = self._places[-1][-1].stop
        y = empty(shape)
        pairs = list(zip(self._places, bottoms, strict=True))

        def join(rows: slice) -> None:
            for place, bottom in pairs:
                copy_into(y[place][rows], bottom[rows])

        parallel(join, shares(len(y), 2 * y.size) if self._axis else [slice(None)])
        return [y]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        return [diffs[0][place] for place in self._places]
