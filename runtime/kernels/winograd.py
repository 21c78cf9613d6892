"""Winograd's convolution, for two spatial axes and stride 1.

The image is cut into overlapping tiles. A tile of t = m + kernel - 1 inputs on each axis is
evaluated at t points, multiplied point by point with the weights, and interpolated to m outputs.
Every transform is a matrix product over a strided view, so no tile is ever gathered.
"""

from collections.abc import Sequence
from functools import cache, lru_cache, reduce
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Shape, constant_array, empty
from ..tape import do, put
from ..threads import parallel, shares, spans
from .channels import as_rows, blocks, repeated
from .convolution import (
    CALL,
    MOVE,
    MULTIPLY_ADD,
    RUN,
    Finish,
    Kernel,
    Learning,
    Problem,
    added,
    product_cost,
)
from .copying import contiguous
from .gemm import apply_small, gemm, small_products
from .panels import Panels
from .sums import summed, summed_products
from .windows import Box, Window, extents, overlap, strided

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # And infinity. More would cost too much precision.
_CHUNK = 400_000  # Elements of the transformed tiles that are worked on at once.
_FILTER_BLOCK = 150_000  # Weights that are transformed at once.
_FILTERS = 512  # In one product of the transform back.
_DEPTHWISE_ROW = 512  # Shorter than most, as the weights are repeated for every point.
_FEWEST_ROWS = 256  # Tiles in a chunk, so that reading large weights is worth it.


class Transform(NamedTuple):
    """The matrices of one axis."""

    inputs: Array  # (t, t)
    weights: Array  # (t, kernel)
    outputs: Array  # (m, t)


@cache
def transform(m: int, kernel: int, mirrored: bool = False) -> Transform:
    """Mirrored, it convolves with the reversed kernel, given the same transformed weights."""
    t = m + kernel - 1

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(_POINTS[: t - 1], terms, increasing=True), np.eye(terms)[-1]])

    order = slice(None, None, -1 if mirrored else 1)
    matrices = np.linalg.inv(evaluation(t)).T[:, order], evaluation(kernel), evaluation(m).T[order]
    return Transform(*(constant_array(matrix.round(12)) for matrix in matrices))


def tiles_for(window: Window) -> list[Shape]:
    """The sizes of output tile that could serve."""
    if window.stride != (1, 1) or window.dilation != (1, 1) or window.taps == 1:
        return []
    heights, widths = (
        [1] if kernel == 1 else [m for m in range(2, 7) if m + kernel - 2 <= len(_POINTS)]
        for kernel in window.kernel
    )
    return [(height, width) for height in heights for width in widths]


class Winograd(Kernel):
    """Transformed arrays are (t, t, tile rows, tile columns, N * channels)."""

    def __init__(self, problem: Problem, tile: Shape) -> None:
        super().__init__(problem)
        self.tile = tile
        self.span = tuple(m + k - 1 for m, k in zip(tile, self.window.kernel, strict=True))
        self.points = prod(self.span)

    @property
    def rows(self) -> int:
        return prod(self._grid(self.window.out)) * self.problem.batch

    def cost(self) -> float:
        problem = self.problem
        cost = self._sweep_cost(self.window.out, 1)
        if products := problem.trains + problem.propagates:
            cost += self._backward_cost(products)
        transformed = problem.weights // self.window.taps * self.points
        transforms = 3 if problem.trains else self.rearranges
        return cost + transforms * MOVE * (2.7 * transformed + 1.7 * problem.weights)

    def pack(self, weights: Array) -> list[Any]:
        """For each pass."""
        filters = weights.reshape(self.groups, self.group_outputs, self.group_channels, -1)
        by_tap = np.moveaxis(filters, -1, 0)
        passes = [by_tap.swapaxes(2, 3), by_tap][: 1 + self.problem.propagates]
        return passes if self.rearranges else list(map(self._transformed, passes))

    @property
    def rearranges(self) -> bool:
        """Transformed, weights take much more memory, and a batch repays transforming them anew."""
        problem = self.problem
        return problem.trains or (problem.batch >= 8 and problem.weights >= 400_000)

    @property
    def packing(self) -> object:
        return super().packing, self.tile, self.rearranges

    def _sweep_cost(self, sizes: Shape, products: int) -> float:
        rows = prod(self._grid(sizes)) * self.problem.batch
        channels = self.problem.outputs + products * self.problem.channels
        moved = rows * channels * (self.points + self.span[0] * self.tile[1])
        return products * self.points * self._product_cost(rows) + 1.3 * MOVE * moved + 30 * CALL

    def _backward_cost(self, products: int) -> float:
        return self._sweep_cost(self.window.size, products)

    def _product_cost(self, rows: int) -> float:
        return self.groups * product_cost(rows, self.group_channels, self.group_outputs)

    def _transformed(self, packed: Any) -> Any:
        """Panels of (points, groups, channels in, channels out)."""
        return packed if isinstance(packed, Panels) else Panels(packed, self._transform_filters)

    def _transform_filters(self, filters: Array) -> Array:
        """From (taps, ..., rows, columns) to (points, ..., rows, columns)."""
        taps, *leading, rows, columns = filters.shape
        mixer, result = self._weight_transform(), empty((self.points, *filters.shape[1:]))
        most = min(_FILTER_BLOCK, -(-filters.size // len(shares(rows, 4 * filters.size))))
        step = max(1, most // (taps * columns))

        def transform_rows(index: tuple[int | slice, ...]) -> None:
            block = put(empty(filters[index].shape), filters[index]).reshape(taps, -1)
            apply_small(mixer, block, result[index].reshape(self.points, -1))

        if filters.size <= most:
            transform_rows(())
        else:
            runs = spans(rows, -(-rows // step))
            indices = [(slice(None), *sheet, run) for sheet in np.ndindex(*leading) for run in runs]
            parallel(transform_rows, indices)
        return result

    def forward(self, x: Array, packed: list[Any], finish: Finish) -> Array:
        y = empty((*self.window.out, x.shape[2], self.problem.outputs))
        axes = self._transforms(mirrored=False)
        weights = self._transformed(packed[0])

        def convolve(share: Sequence[Box]) -> None:
            for box in share:
                tiles = self._evaluate(x, box, self.window.pad, [axis.inputs for axis in axes])
                self._interpolate(self._multiply(tiles, weights), y, box, axes, finish)

        parallel(convolve, self._chunks(self.window.out, x.shape[2]))
        return y

    def backward(
        self, dy: Array, packed: list[Any] | None, learning: Learning | None
    ) -> Array | None:
        """dx is the mirrored convolution of dy, and dw is its gradient if x comes from above."""
        window = self.window
        x = learning and learning.x
        dx = None if packed is None else empty((*window.size, dy.shape[2], self.problem.channels))
        axes = self._transforms(mirrored=True)
        weights = None if packed is None else self._transformed(packed[1])
        pad = tuple(k - 1 - p for k, p in zip(window.kernel, window.pad, strict=True))

        def differentiate(share: Sequence[Box]) -> Array | None:
            dw = None
            for box in share:
                tiles = self._evaluate(dy, box, pad, [axis.inputs for axis in axes])
                if x is not None:
                    pixels = self._evaluate(x, box, (0, 0), [axis.outputs.T for axis in axes])
                    dw = added(dw, self._weight_gradient(tiles, pixels))
                    del pixels
                if dx is not None and weights is not None:
                    self._interpolate(self._multiply(tiles, weights), dx, box, axes, None)
            return dw

        dw = reduce(added, parallel(differentiate, self._chunks(window.size, dy.shape[2])))
        if learning and dw is not None:
            self._store(dw, learning.dw)
        return dx

    def _store(self, gradient: Array, dw: Array) -> None:
        """From the gradient of the transformed weights to that of the weights."""
        by_filter = gradient.reshape(self.points, -1).T
        filters, mixer = dw.reshape(len(by_filter), -1), self._weight_transform()
        parallel(
            lambda share: small_products(by_filter[share], mixer[None], filters[share], _FILTERS),
            shares(len(filters), gradient.size),
        )

    def _transforms(self, *, mirrored: bool) -> list[Transform]:
        return [
            transform(m, k, mirrored) for m, k in zip(self.tile, self.window.kernel, strict=True)
        ]

    def _weight_transform(self) -> Array:
        return _weight_transform(self.tile, self.window.kernel)

    def _grid(self, sizes: Shape) -> Shape:
        return tuple(-(-size // m) for size, m in zip(sizes, self.tile, strict=True))

    def _chunks(self, sizes: Shape, batch: int) -> Sequence[Sequence[Box]]:
        width = self.points * (self.problem.channels + self.problem.outputs)
        narrow = min(self.group_channels, self.group_outputs)
        rows = max(_CHUNK // width, min(_FEWEST_ROWS, 2 * narrow))
        return self.chunks(self._grid(sizes), batch, rows)

    def _by_group(self, tiles: Array, channels: int) -> Array:
        """(points, groups, tiles * N, channels of a group)"""
        return tiles.reshape(self.points, -1, self.groups, channels).swapaxes(1, 2)

    def _evaluate(self, image: Array, box: Box, pad: Shape, matrices: list[Array]) -> Array:
        """Transform the tiles of a box, each as large as the matrices are wide."""
        (down, across), (m, n) = matrices, self.tile
        rows, columns = extents(box)
        pixel = image[0, 0].size
        left = box[1].start * n - pad[1]
        width = (columns - 1) * n + across.shape[1]
        inner, source = overlap(slice(left, left + width), image.shape[1])
        step = pixel * image.itemsize
        line = image.shape[1] * step
        tiles = empty((*self.span, rows, columns, pixel))

        def evaluate(share: slice) -> None:
            half = empty((len(down), share.stop - share.start, width * pixel))
            inside = half[..., inner.start * pixel : inner.stop * pixel]
            put(half[..., : inner.start * pixel], 0)
            put(half[..., inner.stop * pixel :], 0)
            top = (box[0].start + share.start) * m - pad[0]
            for run, used, first in _runs(top, half.shape[1], m, down.shape[1], len(image)):
                shape = run.stop - run.start, used.stop - used.start, inside.shape[2]
                offset = first * line + source.start * step if inside.size else 0
                lines = strided(image, shape, (m * line, line, image.itemsize), offset)
                apply_small(down[:, used], lines, inside[:, run].swapaxes(0, 1))
            windows = strided(
                half,
                (*half.shape[:2], columns, across.shape[1], pixel),
                (*half.strides[:2], n * step, step, half.itemsize),
            )
            apply_small(across, windows, tiles[:, :, share].transpose(0, 2, 3, 1, 4))

        parallel(evaluate, blocks(tiles.swapaxes(0, 2), arrays=2))
        return tiles

    def _multiply(self, tiles: Array, weights: Panels) -> Array:
        channels, outputs = weights.inner, weights.columns
        result = empty((*tiles.shape[:4], tiles.shape[4] // channels * outputs))
        weights.times(self._by_group(tiles, channels), self._by_group(result, outputs))
        return result

    def _weight_gradient(self, diffs: Array, pixels: Array) -> Array:
        """(points, groups, K / groups, C / groups)"""
        rows = self._by_group(diffs, self.group_outputs).swapaxes(2, 3)
        return summed_products(rows, self._by_group(pixels, self.group_channels))

    def _interpolate(
        self, tiles: Array, image: Array, box: Box, axes: list[Transform], finish: Finish | None
    ) -> None:
        (down, across), (m, n) = (axis.outputs for axis in axes), self.tile
        t, _, _, columns, pixel = tiles.shape
        targets = image[box[0].start * m : box[0].stop * m, box[1].start * n : box[1].stop * n]

        def interpolate(share: slice) -> None:
            half = empty((t, share.stop - share.start, columns, n, pixel))
            apply_small(across, tiles[:, :, share].transpose(0, 2, 3, 1, 4), half)
            target = targets[share.start * m : share.stop * m]
            lines = target.reshape(len(target), -1)
            half = half.reshape(*half.shape[:2], -1)[..., : lines.shape[1]]
            whole, rest = divmod(len(lines), m)
            results = lines[: whole * m].reshape(whole, m, lines.shape[1])
            apply_small(down, half[:, :whole].swapaxes(0, 1), results)
            if rest:
                apply_small(down[:rest], half[:, whole], lines[-rest:])
            if finish:
                finish(target)

        parallel(interpolate, blocks(tiles.swapaxes(0, 2), arrays=2))


class UnpaddedWinograd(Winograd):
    """On a small image without padding, the output has far fewer tiles than the input.

    So the backward pass keeps the forward pass's tiles, and sums where their inputs overlap.
    """

    def _backward_cost(self, products: int) -> float:
        rows, columns = self._grid(self.window.out)
        (height, width), (t, u) = self.window.size, self.span
        summing = t * rows * width * (u * columns + height) * MULTIPLY_ADD
        moving = 4 * MOVE * self.points * rows * columns
        pixel = self.problem.batch * self.problem.channels
        return self._sweep_cost(self.window.out, products) + pixel * (summing + moving)

    def backward(
        self, dy: Array, packed: list[Any] | None, learning: Learning | None
    ) -> Array | None:
        window, axes = self.window, self._transforms(mirrored=False)
        box = tuple(slice(0, count) for count in self._grid(window.out))
        diffs = self._evaluate(dy, box, (0, 0), [axis.outputs.T for axis in axes])
        dx = None
        if learning:
            pixels = self._evaluate(learning.x, box, window.pad, [axis.inputs for axis in axes])
            self._store(self._weight_gradient(diffs, pixels), learning.dw)
            del pixels
        if packed is not None:
            down, across = map(
                _overlap_sum, self.tile, window.kernel, window.pad, window.size, extents(box)
            )
            tiles = self._multiply(diffs, self._transformed(packed[1])).swapaxes(1, 2)
            tiles = contiguous(tiles).reshape(down.shape[1], across.shape[1], -1)
            half = apply_small(across, tiles, empty((len(tiles), len(across), tiles.shape[2])))
            dx = empty((*window.size, dy.shape[2], self.problem.channels))
            apply_small(down, half.reshape(len(half), -1), dx.reshape(len(dx), -1))
        return dx


class DepthwiseWinograd(Winograd):
    """With one filter for each channel, the products at each point are element by element."""

    def pack(self, weights: Array) -> list[Any]:
        """(points, 1, C) for both passes."""
        return [gemm(self._weight_transform(), weights.reshape(len(weights), -1).T)[:, None]] * 2

    def _product_cost(self, rows: int) -> float:
        return rows * (MOVE * self.groups + RUN)

    def _transformed(self, packed: Any) -> Any:
        return packed

    def _multiply(self, tiles: Array, weights: Any) -> Array:
        length = as_rows(tiles[0, 0].reshape(-1, self.groups), _DEPTHWISE_ROW).shape[1]
        rows = tiles.reshape(self.points, -1, length)
        do(np.multiply, rows, repeated(weights, length), out=rows)
        return tiles

    def _weight_gradient(self, diffs: Array, pixels: Array) -> Array:
        shape = self.points, -1, diffs.shape[-1]
        sums = empty((self.points, shape[2]))
        do(np.einsum, "ptc,ptc->pc", diffs.reshape(shape), pixels.reshape(shape), out=sums)
        return summed(sums.reshape(self.points, -1, 1, self.groups))


@lru_cache(4096)
def _runs(top: int, rows: int, m: int, span: int, height: int) -> list[tuple[slice, slice, int]]:
    """Runs of tile rows that use the same part of a tile, with that part and its first line."""
    runs = []
    parts = [overlap(slice(top + i * m, top + i * m + span), height) for i in range(rows)]
    for used, group in groupby(range(rows), lambda row: parts[row][0]):
        first, *others = group
        line = parts[first][1].start if used.stop > used.start else 0
        runs.append((slice(first, first + 1 + len(others)), used, line))
    return runs


@cache
def _weight_transform(tile: Shape, kernel: Shape) -> Array:
    """(points, taps)"""
    return constant_array(
        np.kron(*(transform(*axis).weights for axis in zip(tile, kernel, strict=True)))
    )


@lru_cache(256)
def _overlap_sum(m: int, kernel: int, pad: int, size: int, tiles: int) -> Array:
    """(size, t * tiles): the transpose of the input transform along a whole axis."""
    inputs = transform(m, kernel).inputs
    t = len(inputs)
    matrix = np.zeros((max(pad + size, tiles * m + t), t, tiles), np.float32)
    for tile in range(tiles):
        matrix[tile * m : tile * m + t, :, tile] = inputs.T
    return constant_array(matrix[pad : pad + size].reshape(size, -1))
