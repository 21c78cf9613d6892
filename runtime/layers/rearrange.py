"""Layers that regroup, cut, repeat or pick values without changing any."""

from functools import reduce
from itertools import accumulate
from math import prod

import numpy as np

from protolint.layers import joining as specs

from ..arrays import empty, oriented, spatial_axis
from ..kernels.blocks import add_rows
from ..kernels.copying import add_into, copy_into, zeros
from ..tape import do, put
from .base import Array, Context, Diffs, Layer, Layout
from .indices import checked_indices, take_rows


class Rearrangement(Layer):
    repeats = True
    reads_bottoms = reads_tops = False

    def keeps_batch(self) -> bool:
        return len({shape[:1] for shape in self.bottom_shapes + self.top_shapes}) == 1


class Reshape(Rearrangement):
    type = "Reshape"

    def arrange(self) -> None:
        self.per_sample = self.keeps_batch()

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return bottoms

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        return diffs


class Flatten(Reshape):
    type = "Flatten"


class Split(Rearrangement):
    type = "Split"
    layout = Layout.ANY
    per_sample = True

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return bottoms * len(self.top_shapes)

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        total = empty(diffs[0].shape)
        return [reduce(lambda so_far, diff: add_into(total, so_far, diff), diffs)]


class Silence(Rearrangement):
    type = "Silence"
    layout = Layout.ANY
    strided = True

    def arrange(self) -> None:
        self.per_sample = self.keeps_batch()

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return []

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        return [None] * len(self.bottom_shapes)


class Slice(Rearrangement):
    type = "Slice"
    spec: specs.Slice
    layout = Layout.SPATIAL
    strided = True

    def arrange(self) -> None:
        rank = len(self.bottom_shapes[0])
        axis = self.spec.axis % rank
        self.per_sample = axis > 0
        self._points = list(accumulate(shape[axis] for shape in self.top_shapes[:-1]))
        self._stored_axis = spatial_axis(axis, rank)

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return np.split(bottoms[0], self._points, self._stored_axis)

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        axis, shape = self._stored_axis, list(diffs[0].shape)
        shape[axis] = sum(diff.shape[axis] for diff in diffs)
        return [do(np.concatenate, diffs, axis, out=empty(shape))]


class Crop(Rearrangement):
    type = "Crop"
    spec: specs.Crop
    layout = Layout.SPATIAL
    strided = True

    def arrange(self) -> None:
        offsets = self.spec.offsets(self.bottom_shapes[0])
        # Where the batch is kept whole, this window also fits any part of it.
        self._window = tuple(
            slice(offset, offset + size)
            for offset, size in zip(offsets, self.top_shapes[0], strict=True)
        )
        self.per_sample = self.keeps_batch()

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        context.saved = bottoms[0].shape
        return [self._cut(bottoms[0])]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        gradient = zeros(context.saved)
        copy_into(self._cut(gradient), diffs[0])
        return [gradient, None]

    def _cut(self, array: Array) -> Array:
        return oriented(oriented(array, self.layout)[self._window], self.layout)


class Tile(Rearrangement):
    type = "Tile"
    spec: specs.Tile

    def arrange(self) -> None:
        self.per_sample = self.keeps_batch()

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        runs = bottoms[0].reshape(-1, 1, prod(bottoms[0].shape[self.spec.axis :]))
        return [put(empty((len(runs), self.spec.tiles, runs.shape[2])), runs)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        tiles = self.spec.tiles
        runs = diffs[0].reshape(-1, tiles, prod(diffs[0].shape[self.spec.axis :]) // tiles)
        return [do(np.einsum, "otr->or", runs, out=empty(runs[:, 0].shape))]


class BatchReindex(Rearrangement):
    type = "BatchReindex"
    repeats = False

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        context.saved = checked_indices(self, bottoms[1], len(bottoms[0]), "index", "items")
        return [take_rows(bottoms[0], context.saved)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        count, *item = self.bottom_shapes[0]
        gradient = zeros((count, prod(item)))
        add_rows(gradient, context.saved, diffs[0].reshape(-1, prod(item)))
        return [gradient, None]


class Filter(Rearrangement):
    type = "Filter"
    dynamic = True
    repeats = False

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        context.saved = np.flatnonzero(bottoms[-1])
        return [take_rows(bottom, context.saved) for bottom in bottoms[:-1]]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        gradients = [zeros(shape) for shape in self.bottom_shapes[:-1]]
        for gradient, diff in zip(gradients, diffs, strict=True):
            gradient[context.saved] = diff
        return [*gradients, None]
