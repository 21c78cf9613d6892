"""Winograd's transforms of an image's tiles, an axis at a time.

Each is a matrix product over a strided view, so no tile is ever gathered. A `pixel` is N * channels
numbers, and transformed tiles are (points down, points across, tile rows, tile columns, pixel).
If the last column of tiles is short, the columns come before the rows, so that it can be left off.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from math import inf, prod
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Shape, constant_array, empty
from ..tape import do, put
from ..threads import aligned_spans, parallel, shares, spans
from .channels import blocks
from .gemm import apply_small
from .windows import extents, overlap, strided, window_runs

# A smaller tile has the first few, and so uses the same transformed weights.
# The bias is added at the first, which must therefore be 1.
POINTS = (1, inf, 0, -1, 0.5, -2, 2, -0.5)
_FILTER_BLOCK = 150_000  # Weights that are transformed at once.

Index = tuple[int | slice, ...]


class Transform(NamedTuple):
    """The matrices of one axis, for tiles of m outputs and t = m + kernel - 1 inputs."""

    inputs: Array  # (t, t)
    weights: Array  # (t, kernel)
    outputs: Array  # (m, t)
    spreading: Array  # (t, m): the transpose of `outputs`.


@cache
def transform(m: int, kernel: int, mirrored: bool = False) -> Transform:
    """Mirrored, it convolves with the reversed kernel, given the same transformed weights."""
    t = m + kernel - 1

    def evaluation(terms: int) -> Array:
        highest, powers = np.eye(terms)[-1], np.arange(terms)
        return np.array([highest if point == inf else point**powers for point in POINTS[:t]])

    order = slice(None, None, -1 if mirrored else 1)
    inputs, outputs = np.linalg.inv(evaluation(t)).T[:, order], evaluation(m).T[order]
    matrices = inputs, evaluation(kernel), outputs, outputs.T
    return Transform(*(constant_array(matrix.round(12)) for matrix in matrices))


class Axis:
    """A box's tiles along one axis. The last may be short, and then lacks the last points."""

    def __init__(self, outputs: slice, m: int, kernel: int, mirrored: bool) -> None:
        self.outputs, self.m, self.points = outputs, m, m + kernel - 1
        whole, rest = divmod(outputs.stop - outputs.start, m)
        self.count: int = whole + (rest > 0)
        self.is_short = rest > 0
        self.common = (rest or m) + kernel - 1  # The points that every tile has.
        self.runs = [
            (tiles, transform(size, kernel, mirrored))
            for tiles, size in ((slice(0, whole), m), (slice(whole, self.count), rest))
            if tiles.start < tiles.stop
        ]

    def tiles_at(self, point: int) -> int:
        return self.count - (point >= self.common)

    def bands(self, threads: int, rounds: int) -> tuple[list[list[slice]], list[slice]]:
        """For the axis down: about `rounds` runs of points for each thread, and those left over.

        The points of a run have the same tiles, and each thread gets its share of both kinds.
        """
        each, left = divmod(self.points if self.count > 1 else self.common, threads)

        def cut(start: int, stop: int) -> list[slice]:
            pieces = min(stop - start, -(-(stop - start) * rounds // each))
            return [slice(start + s.start, start + s.stop) for s in spans(stop - start, pieces)]

        hands, short = [], max(left, self.common)  # The next point that the short tile lacks.
        for own in spans(short - left, threads):
            count = each - (own.stop - own.start)
            ends = (left + own.start, left + own.stop), (short, short + count)
            hands.append(
                [band for start, stop in ends if start < stop for band in cut(start, stop)]
            )
            short += count
        rest = slice(0, min(left, self.common)), slice(self.common, left)
        return hands if each else [], [band for band in rest if band.start < band.stop]

    def parts(self, band: slice) -> Iterator[tuple[Index, Index]]:
        """For the axis across: runs of points with as many tiles, and those tiles of a band."""
        # Threads can share a stack of matrices only along its first axis.
        down, own = (band, slice(None)) if band.stop - band.start > 1 else (band.start, 0)
        common, others = slice(self.common), slice(self.common, None)
        yield (down, common), (own, common)
        if self.is_short and self.count > 1:
            yield (down, others), (own, others, slice(-1))

    def by_tile(self, tiles: Array) -> Array:
        """For the axis across: a view (points down, tile rows, tile columns, points, pixel)."""
        return tiles.transpose(0, *((3, 2) if self.is_short else (2, 3)), 1, 4)


class Evaluation:
    """The tiles of a box, transformed down the image.

    With a `pad` they are the tiles of inputs. Without, they are those of outputs, spread out.
    """

    def __init__(self, image: Array, axes: Sequence[Axis], pad: Shape | None) -> None:
        self._down, self._across = down, across = axes
        self._matrix = attrgetter("inputs" if pad else "spreading")
        top, left = (axis.outputs.start - p for axis, p in zip(axes, pad or (0, 0), strict=True))
        width = (
            across.outputs.stop - across.outputs.start + (across.points - across.m if pad else 0)
        )
        pixel, number = image[0, 0].size, image.itemsize
        step, line = pixel * number, image.shape[1] * pixel * number
        inner, source = overlap(slice(left, left + width), image.shape[1])
        self._half = half = empty((down.points, down.count, width, pixel))
        inside = half[:, :, inner].reshape(*half.shape[:2], -1)

        def evaluate(share: slice) -> None:
            if share.start == 0:
                put(half[:, :, : inner.start], 0)
            if share.stop == inside.shape[2]:
                put(half[:, :, inner.stop :], 0)
            for tiles, matrices in down.runs:
                matrix, start = self._matrix(matrices), top + tiles.start * down.m
                target, length = inside[: len(matrix), tiles].swapaxes(0, 1), matrix.shape[1]
                for run, used, first in window_runs(start, len(target), down.m, length, len(image)):
                    offset = first * line + source.start * step if inside.size else 0
                    shape = (*extents((run, used)), inside.shape[2])
                    lines = strided(image, shape, (down.m * line, line, number), offset)
                    apply_small(matrix[:, used], lines[..., share], target[run, :, share])

        parallel(evaluate, _columns(inside))
        self.memory = half.reshape(len(half), -1)  # A band's rows are free once it has its tiles.

    def tiles(self, band: slice) -> Array:
        """Transform some of the points down across the image too. They have the same tile rows."""
        half, across, rows = self._half, self._across, self._down.tiles_at(band.start)
        point, row, step, number = half.strides
        grid = (across.count, rows) if across.is_short else (rows, across.count)
        result = empty((band.stop - band.start, across.points, *grid, half.shape[3]))
        for tiles, matrices in across.runs:
            matrix = self._matrix(matrices)
            target = across.by_tile(result)[:, :, tiles, : len(matrix)]
            windows = strided(
                half,
                (*target.shape[:3], matrix.shape[1], half.shape[3]),
                (point, row, across.m * step, step, number),
                band.start * point + tiles.start * across.m * step,
            )
            _apply(matrix, windows, target)
        return result


class Interpolation:
    """Makes a box of an image from its tiles, which come a band of points at a time."""

    def __init__(self, image: Array, axes: Sequence[Axis], spent: Evaluation) -> None:
        """If it can, it writes each band where `spent` had it, which is still in the cache."""
        self._down, self._across = down, across = axes
        self._target = image[down.outputs, across.outputs]
        shape = down.count, across.outputs.stop - across.outputs.start, image[0, 0].size
        size = prod(shape)
        memory = spent.memory if spent.memory.shape[1] >= size else empty((down.points, size))
        self._half = memory[:, :size].reshape(down.points, *shape)

    def take(self, band: slice, points: Array) -> None:
        half, n = self._half[band, : self._down.tiles_at(band.start)], self._across.m
        for tiles, matrices in self._across.runs:
            size, count = matrices.outputs.shape
            source = self._across.by_tile(points)[:, :, tiles, :count]
            target = half[:, :, tiles.start * n : tiles.stop * n]
            _apply(matrices.outputs, source, target.reshape(*source.shape[:3], size, -1))

    def write(self, finish: Callable[[Array], None] | None = None) -> None:
        """`finish` edits each block of the image's lines while it is in the cache."""
        m, lines = self._down.m, self._target.reshape(len(self._target), -1)
        half = self._half.reshape(*self._half.shape[:2], -1)
        whole, rest = divmod(len(lines), m)
        results = lines[: len(lines) - rest].reshape(whole, m, lines.shape[1])
        first, last = (self._down.runs[end][1].outputs for end in (0, -1))

        def interpolate(run: slice) -> None:
            if whole:
                apply_small(first, half[:, :whole, run].swapaxes(0, 1), results[..., run])
            if rest:
                apply_small(last[:rest], half[: last.shape[1], whole, run], lines[-rest:, run])
            if finish:
                finish(lines[:, run])

        pieces = len(blocks(lines.T, arrays=3 if finish else 0))
        parallel(interpolate, aligned_spans(lines.shape[1], pieces))


def _columns(array: Array) -> list[slice]:
    return aligned_spans(array.shape[-1], len(shares(array.shape[-1], 2 * array.size)))


def _apply(matrix: Array, source: Array, out: Array) -> None:
    parallel(lambda run: apply_small(matrix, source[..., run], out[..., run]), _columns(out))


def transformed_filters(mixer: Array, filters: Array) -> Array:
    """From (taps, ..., rows, columns), where the taps lie side by side, to (points, ...)."""
    (points, taps), (*leading, rows, columns) = mixer.shape, filters.shape[1:]
    result = empty((points, *filters.shape[1:]))
    # OpenBLAS reads the filters where they lie, if both sides are transposed. That is slow with
    # many points, so then it only turns a block round, by a product with the identity.
    is_direct = points < 4 * taps
    first = constant_array(mixer.T if is_direct else np.eye(taps)).T

    def transform_block(index: Index) -> None:
        source, target = filters[index], result[index]
        turned = target if is_direct else empty(source.shape)
        do(np.matmul, first, np.moveaxis(source, 0, -2), out=np.moveaxis(turned, 0, -2))
        if not is_direct:
            apply_small(mixer, turned.reshape(taps, -1), target.reshape(points, -1))

    threads = len(shares(rows, 4 * filters.size))
    if filters.size <= _FILTER_BLOCK and threads == 1:
        transform_block(())
    else:
        count = threads * -(-taps * rows * columns // (_FILTER_BLOCK * threads))
        runs = spans(rows, min(rows, count))
        sheets = np.ndindex(*leading)
        parallel(transform_block, [(slice(None), *sheet, run) for sheet in sheets for run in runs])
    return result


@cache
def filter_transform(tile: Shape, kernel: Shape) -> Array:
    """(points, taps)"""
    return constant_array(
        np.kron(*(transform(*axis).weights for axis in zip(tile, kernel, strict=True)))
    )


@lru_cache(256)
def overlap_sum(m: int, kernel: int, pad: int, size: int, tiles: int) -> Array:
    """(size, t * tiles): the transpose of the input transform along a whole axis."""
    inputs = transform(m, kernel).inputs
    t = len(inputs)
    matrix = np.zeros((max(pad + size, tiles * m + t), t, tiles), np.float32)
    for tile in range(tiles):
        matrix[tile * m : tile * m + t, :, tile] = inputs.T
    return constant_array(matrix[pad : pad + size].reshape(size, -1))
