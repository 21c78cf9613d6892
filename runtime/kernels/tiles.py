"""Winograd's transforms of an image's tiles, an axis at a time.

Each is a matrix product over a strided view, so no tile is ever gathered. A `pixel` is N * channels
numbers, and transformed tiles are (points down, points across, tile rows, tile columns, pixel).
If the last column of tiles is short, the columns come before the rows, so that it can be left off.
"""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from operator import attrgetter

from ..arrays import Array, Shape, empty
from ..tape import put
from ..threads import aligned_spans, parallel, shares, spans
from .channels import blocks
from .gemm import apply_small
from .transforms import transform
from .windows import extents, overlap, strided, window_runs

Index = tuple[int | slice, ...]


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
        overhang = across.points - across.m if pad else 0
        width = across.outputs.stop - across.outputs.start + overhang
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
