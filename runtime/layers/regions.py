"""Pooling over regions of interest, for Fast R-CNN and R-FCN.

The edges of the cells are worked out in float32 and in the forks' order, as rounding moves them.
"""

from itertools import pairwise, product

import numpy as np

from protolint.layers import rcnn as specs

from ..kernels.copying import zeros
from .base import Array, Context, Diffs
from .images import ImageLayer
from .indices import checked_indices


def _round(values: Array) -> Array:
    """As C does: halves go away from zero."""
    rounded: Array = np.trunc(values + np.copysign(0.5, values.astype(float)))
    return rounded.astype(np.float32)


def _cells(edges: Array, size: int) -> tuple[Array, Array]:
    """Where each cell starts and ends inside the map, given the (regions, cells + 1) edges."""
    starts, ends = np.floor(edges[:, :-1]), np.ceil(edges[:, 1:])
    return starts.clip(0, size).astype(np.intp), ends.clip(0, size).astype(np.intp)


def _steps(lengths: Array, cells: int) -> Array:
    return (lengths / cells)[:, None] * np.arange(cells + 1, dtype=np.float32)


class RegionLayer(ImageLayer):
    per_sample = False

    def regions(self, blob: Array) -> tuple[Array, Array]:
        """Each region's image, and the corners as (2, y or x, regions)."""
        rows = self.blob(self.image(blob)).reshape(-1, self.bottom_shapes[1][1])
        if rows.shape != (self.top_shapes[0][0], 5) or not np.isfinite(rows).all():
            raise self.error("needs five finite numbers for each region: its image and corners")
        images = checked_indices(self, rows[:, 0], self.bottom_shapes[0][0], "image", "images")
        return images, rows[:, [2, 1, 4, 3]].T.reshape(2, 2, -1)


class ROIPooling(RegionLayer):
    type = "ROIPooling"
    spec: specs.ROIPooling
    reads_bottoms = True

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        x = self.image(bottoms[0])
        images, corners = self.regions(bottoms[1])
        first, last = _round(corners * self.spec.spatial_scale)
        spans = []
        for axis, count in enumerate(self.spec.pooled):
            steps = _steps(np.maximum(last[axis] - first[axis] + 1, 1), count)
            starts, ends = _cells(first[axis, :, None].astype(float) + steps, x.shape[axis])
            spans.append(list(map(_slices, starts, ends)))
        context.saved = list(zip(images, *spans, strict=True))
        y = zeros((*self.spec.pooled, len(images), x.shape[3]))
        for region, (image, rows, columns) in enumerate(context.saved):
            if not rows or not columns:
                continue
            # Rows first, over the region's whole width; then columns, for all rows at once.
            left, right = min(columns.values()).start, max(columns.values()).stop
            bands = zeros((len(y), right - left, x.shape[3]))
            for row, span in rows.items():
                x[span, left:right, image].max(0, out=bands[row])
            for column, span in columns.items():
                bands[:, span.start - left : span.stop - left].max(1, out=y[:, column, region])
        return [self.blob(y)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        x, diff = self.image(bottoms[0]), self.image(diffs[0])
        gradient, channels = zeros(x.shape), np.arange(x.shape[3])
        for region, (image, rows, columns) in enumerate(context.saved):
            for row, column in product(rows, columns):
                cell = rows[row], columns[column], image
                best = x[cell].reshape(-1, len(channels)).argmax(0)
                down, across = divmod(best, x[cell].shape[1])
                gradient[cell][down, across, channels] += diff[row, column, region]
        return [self.blob(gradient), None]


def _slices(starts: Array, ends: Array) -> dict[int, slice]:
    """The cells that are not empty, by index."""
    pairs = enumerate(zip(starts.tolist(), ends.tolist(), strict=True))
    return {index: slice(start, end) for index, (start, end) in pairs if start < end}


class PSROIPooling(RegionLayer):
    """A cell's sum is four entries of its channel's table of running sums."""

    type = "PSROIPooling"
    spec: specs.PSROIPooling

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        x, group = self.image(bottoms[0]), self.spec.group_size
        images, corners = self.regions(bottoms[1])
        first = _round(corners[0]) * self.spec.spatial_scale
        lengths = np.maximum((_round(corners[1]) + 1) * self.spec.spatial_scale - first, 0.1)
        (top, bottom), (left, right) = (
            _cells(_steps(lengths[axis], group) + first[axis, :, None], x.shape[axis])
            for axis in (0, 1)
        )
        # From here on, everything broadcasts to (cell's row, cell's column, region, output).
        top, bottom = top.T[:, None, :, None], bottom.T[:, None, :, None]
        left, right = left.T[None, :, :, None], right.T[None, :, :, None]
        channels = np.arange(x.shape[3]).reshape(-1, 1, group, group).transpose(2, 3, 1, 0)
        table = np.zeros((x.shape[0] + 1, x.shape[1] + 1, *x.shape[2:]))
        table[1:, 1:] = x
        _run_sums(table)
        share = 1 / np.maximum((bottom - top) * (right - left), 1)
        terms = [
            ((row, column, images[:, None], channels), share * row_sign * column_sign)
            for row, row_sign in ((bottom, 1), (top, -1))
            for column, column_sign in ((right, 1), (left, -1))
        ]
        context.saved = table.shape, terms
        return [self.blob(np.sum([table[index] * weight for index, weight in terms], 0))]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        shape, terms = context.saved
        table = np.zeros(shape)
        for index, weight in terms:
            np.add.at(table, index, self.image(diffs[0]) * weight)
        _run_sums(table[::-1, ::-1])
        return [self.blob(table[1:, 1:]), None]


def _run_sums(table: Array) -> None:
    """`cumsum` in place over the first two axes, but a whole line at a time."""
    for lines in (table, table.swapaxes(0, 1)):
        for before, line in pairwise(lines):
            line += before
