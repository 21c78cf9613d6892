"""Windows that slide over the leading axes of a (spatial..., N, C) array."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby, product
from math import prod

import numpy as np

from ..arrays import Array, Shape, empty
from ..tape import put
from ..threads import spans

Box = tuple[slice, ...]  # A range on each spatial axis.


@dataclass(frozen=True)
class Window:
    """Each field has a value for every spatial axis."""

    size: Shape  # Of the input.
    out: Shape
    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape

    @cached_property
    def taps(self) -> int:
        return prod(self.kernel)

    @cached_property
    def whole(self) -> Box:
        return tuple(slice(0, size) for size in self.out)

    def seen(self, box: Box) -> Box:
        """The inputs that a box of outputs reads. It may reach into the padding."""
        return tuple(
            slice(span.start * s - p, (span.stop - 1) * s - p + (k - 1) * d + 1)
            for span, k, s, p, d in zip(
                box, self.kernel, self.stride, self.pad, self.dilation, strict=True
            )
        )

    def reach(self, axis: int, tap: int, span: slice) -> tuple[slice, slice]:
        """The outputs of a span (from its start) whose tap is not padding, and their inputs."""
        stride, offset = self.stride[axis], tap * self.dilation[axis] - self.pad[axis]
        start = max(span.start, -(offset // stride))
        stop = min(span.stop, (self.size[axis] - 1 - offset) // stride + 1)
        if stop <= start:
            return slice(0, 0), slice(0, 0)
        inputs = slice(start * stride + offset, (stop - 1) * stride + offset + 1, stride)
        return slice(start - span.start, stop - span.start), inputs

    def reaches(self, box: Box) -> Iterator[tuple[Box, Box]]:
        """`reach` on all axes, for each tap in row-major order."""
        per_axis = [
            [self.reach(axis, tap, span) for tap in range(self.kernel[axis])]
            for axis, span in enumerate(box)
        ]
        for pairs in product(*per_axis):
            yield tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs)

    def slide(self, region: Array, box: Box) -> Array:
        """A view (outputs..., taps..., N, C) of the contiguous region that a box has `seen`."""
        rank = len(box)
        steps = region.strides[:rank]
        return strided(
            region,
            (*extents(box), *self.kernel, *region.shape[rank:]),
            (
                *(step * stride for step, stride in zip(steps, self.stride, strict=True)),
                *(step * dilation for step, dilation in zip(steps, self.dilation, strict=True)),
                *region.strides[rank:],
            ),
        )


def strided(array: Array, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Array:
    """`as_strided` for a contiguous array: quicker, and checked against its bounds."""
    return np.ndarray(shape, array.dtype, array, offset, strides)


def extents(box: Box) -> Shape:
    return tuple(span.stop - span.start for span in box)


def overlap(span: slice, size: int) -> tuple[slice, slice]:
    """The part of a span that lies in an axis: counted from the span's start, and in the axis."""
    start = max(span.start, 0)
    stop = max(start, min(span.stop, size))
    return slice(start - span.start, stop - span.start), slice(start, stop)


@lru_cache(4096)
def window_runs(
    start: int, count: int, stride: int, length: int, size: int
) -> list[tuple[slice, slice, int]]:
    """Runs of windows with the same part inside an axis, with that part and its first input."""
    runs = []
    starts = range(start, start + count * stride, stride)
    parts = [overlap(slice(first, first + length), size) for first in starts]
    for used, group in groupby(range(count), lambda index: parts[index][0]):
        first, *others = group
        inside = parts[first][1].start if used.stop > used.start else 0
        runs.append((slice(first, first + 1 + len(others)), used, inside))
    return runs


def padded(array: Array, box: Box) -> Array:
    """A box of an array, contiguous, with zeros where it lies outside."""
    inner, source = zip(*map(overlap, box, array.shape), strict=True)
    part = array[source]
    shape = (*extents(box), *array.shape[len(box) :])
    if part.shape == shape and part.flags.c_contiguous:
        return part
    region = empty(shape)
    put(region[inner], part)
    clear_outside(region, inner)
    return region


def clear_outside(region: Array, inner: Box) -> None:
    for axis, span in enumerate(inner):
        if span.start:
            put(region[(*inner[:axis], slice(span.start))], 0)
        if span.stop < region.shape[axis]:
            put(region[(*inner[:axis], slice(span.stop, None))], 0)


def boxes(sizes: Shape, most: int) -> list[Box]:
    """Cut a grid into boxes of about `most` cells, each of them one run in row-major order."""
    inner = prod(sizes[1:])
    if inner > 1.5 * most and len(sizes) > 1:
        rest = boxes(sizes[1:], most)
        return [(slice(row, row + 1), *box) for row in range(sizes[0]) for box in rest]
    count = min(sizes[0], max(1, round(sizes[0] * inner / most)))
    whole = tuple(slice(0, size) for size in sizes[1:])
    return [(rows, *whole) for rows in spans(sizes[0], count)]
