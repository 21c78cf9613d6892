"""Winograd's transforms of an image's tiles, an axis at a time.

Each is a matrix product over a strided view, so no tile is ever gathered. A `pixel` is N * channels
numbers, and transformed tiles are (points down, points across, tile rows, tile columns, pixel).
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Shape, constant_array, empty
from ..tape import do, put
from ..threads import aligned_spans, parallel, shares, spans
from .channels import blocks
from .gemm import apply_small
from .windows import Box, extents, overlap, strided, window_runs

# Infinity comes last. The bias is added at the first, which must therefore be 1.
POINTS = (1, 0, -1, 0.5, -2, 2, -0.5)
_FILTER_BLOCK = 150_000  # Weights that are transformed at once.


class Transform(NamedTuple):
    """The matrices of one axis, for tiles of m outputs and t = m + kernel - 1 inputs."""

    inputs: Array  # (t, t)
    weights: Array  # (t, kernel)
    outputs: Array  # (m, t)


@cache
def transform(m: int, kernel: int, mirrored: bool = False) -> Transform:
    """Mirrored, it convolves with the reversed kernel, given the same transformed weights."""
    t = m + kernel - 1

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(POINTS[: t - 1], terms, increasing=True), np.eye(terms)[-1]])

    order = slice(None, None, -1 if mirrored else 1)
    matrices = np.linalg.inv(evaluation(t)).T[:, order], evaluation(kernel), evaluation(m).T[order]
    return Transform(*(constant_array(matrix.round(12)) for matrix in matrices))


class Evaluation:
    """The tiles of a box, each as large as the matrices are wide, transformed down the image."""

    def __init__(
        self, image: Array, box: Box, tile: Shape, pad: Shape, matrices: Sequence[Array]
    ) -> None:
        (down, self._across), (m, n), (rows, columns) = matrices, tile, extents(box)
        pixel, number = image[0, 0].size, image.itemsize
        step, line = pixel * number, image.shape[1] * pixel * number
        left, width = box[1].start * n - pad[1], (columns - 1) * n + self._across.shape[1]
        inner, source = overlap(slice(left, left + width), image.shape[1])
        half = empty((len(down), rows, width * pixel))
        inside = half[..., inner.start * pixel : inner.stop * pixel]
        runs = window_runs(box[0].start * m - pad[0], rows, m, down.shape[1], len(image))

        def evaluate(share: slice) -> None:
            if share.start == 0:
                put(half[..., : inner.start * pixel], 0)
            if share.stop == inside.shape[2]:
                put(half[..., inner.stop * pixel :], 0)
            for run, used, first in runs:
                offset = first * line + source.start * step if inside.size else 0
                shape = (*extents((run, used)), inside.shape[2])
                lines = strided(image, shape, (m * line, line, number), offset)
                apply_small(down[:, used], lines[..., share], inside[:, run, share].swapaxes(0, 1))

        parallel(evaluate, _columns(inside))
        self.memory = half.reshape(len(half), -1)  # A band's rows are free once it has its tiles.
        self._windows = strided(
            half,
            (len(down), rows, columns, self._across.shape[1], pixel),
            (*half.strides[:2], n * step, step, number),
        )

    def tiles(self, band: slice) -> Array:
        """Transform some of the points down across the image too."""
        windows = self._windows[band]
        tiles = empty((len(windows), len(self._across), *windows.shape[1:3], windows.shape[4]))
        _apply(self._across, windows, np.moveaxis(tiles, 1, 3))
        return tiles


class Interpolation:
    """Makes a box of an image from its tiles, which come a band of points at a time."""

    def __init__(
        self, image: Array, box: Box, matrices: Sequence[Array], spent: Evaluation
    ) -> None:
        """If it can, it writes each band where `spent` had it, which is still in the cache."""
        self._down, self._across = matrices
        (m, t), n = self._down.shape, len(self._across)
        self._target = image[box[0].start * m : box[0].stop * m, box[1].start * n : box[1].stop * n]
        shape = *extents(box), n, image[0, 0].size
        memory = spent.memory if spent.memory.shape[1] >= prod(shape) else empty((t, prod(shape)))
        self._half = memory[:, : prod(shape)].reshape(t, *shape)

    def take(self, band: slice, tiles: Array) -> None:
        _apply(self._across, np.moveaxis(tiles, 1, 3), self._half[band])

    def write(self, finish: Callable[[Array], None] | None = None) -> None:
        """`finish` edits each block of the image's lines while it is in the cache."""
        down, lines = self._down, self._target.reshape(len(self._target), -1)
        half = self._half.reshape(*self._half.shape[:2], -1)
        whole, rest = divmod(len(lines), len(down))
        results = lines[: len(lines) - rest].reshape(whole, len(down), lines.shape[1])

        def interpolate(run: slice) -> None:
            apply_small(down, half[:, :whole, run].swapaxes(0, 1), results[..., run])
            if rest:
                apply_small(down[:rest], half[:, whole, run], lines[-rest:, run])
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

    def transform_block(index: tuple[int | slice, ...]) -> None:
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
