"""Winograd's convolution, for two spatial axes and stride 1.

The image is cut into overlapping tiles. A tile of t = m + kernel - 1 inputs on each axis is
evaluated at t points, multiplied point by point with the weights, and interpolated to m outputs.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import inf, prod
from typing import Any

import numpy as np

from ..arrays import Array, Shape, empty
from ..tape import do, put
from ..threads import for_each, parallel, shares
from .channels import Epilogue, as_rows, repeated
from .convolution import (
    CALL,
    MOVE,
    MULTIPLY_ADD,
    RUN,
    Kernel,
    Learning,
    Problem,
    added,
    product_cost,
)
from .copying import add_into, contiguous
from .gemm import apply_small, gemm, slowness, small_products
from .panels import Panels
from .sums import summed, summed_products
from .tiles import Axis, Evaluation, Interpolation
from .transforms import POINTS, filter_transform, overlap_sum, transformed_filters
from .windows import Box, Window, extents

_CHUNK = 400_000  # Elements of the transformed tiles of one box.
_BAND = 300_000  # Those of them that are worked on at once.
_MOST_WEIGHTS = 10_000_000  # Transformed, unless the output takes more memory anyway.
_FILTERS = 512  # In one product of the transform back.
_DEPTHWISE_ROW = 512  # Shorter than most, as the weights are repeated for every point.
_SHORT_TILES = 33 * CALL  # What the calls for the short tiles of an axis cost.
_FEWEST_ROWS = 128  # Tiles in a chunk, so that reading large weights is worth it.


def tiles_for(window: Window) -> list[Shape]:
    """The sizes of output tile that could serve."""
    if window.stride != (1, 1) or window.dilation != (1, 1) or window.taps == 1:
        return []

    def lengths(kernel: int, *sizes: int) -> list[int]:
        """The shortest for each number of tiles, forward and backward."""
        possible = [1] if kernel == 1 else range(len(POINTS) - kernel + 1, 1, -1)
        return sorted({tuple(-(-size // m) for size in sizes): m for m in possible}.values())

    heights, widths = map(lengths, window.kernel, window.out, window.size)
    return [(height, width) for height in heights for width in widths]


class Winograd(Kernel):
    """A band of points goes through the transform across, the products and the transform back."""

    shortens_tiles = True

    def __init__(self, problem: Problem, tile: Shape) -> None:
        super().__init__(problem)
        self.tile = tile
        self.span = tuple(m + k - 1 for m, k in zip(tile, self.window.kernel, strict=True))
        self.points = prod(self.span)
        # Whether the weights' gradient is found as (C, K), because BLAS favours that width.
        self._flips = slowness(self.group_outputs) < slowness(self.group_channels)

    @property
    def rows(self) -> int:
        return prod(self._grid(self.window.out)) * self.problem.batch

    def cost(self) -> float:
        problem = self.problem
        transformed = problem.weights // self.window.taps * self.points
        if transformed > max(_MOST_WEIGHTS, problem.positions * problem.outputs):
            return inf
        cost = self._sweep_cost(self.window.out, 1)
        if products := problem.trains + problem.propagates:
            cost += self._backward_cost(products)
        transforms = 3 if problem.trains else self.rearranges
        return cost + transforms * MOVE * (2.7 * transformed + 0.5 * problem.weights)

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
        problem, covered = self.problem, self._covered(sizes)
        overlaps = (n * (k - 1) for n, k in zip(self._grid(sizes), self.window.kernel, strict=True))
        down, across = (size + more for size, more in zip(covered, overlaps, strict=True))
        rows = down * across * problem.batch / self.points
        channels = problem.outputs + products * problem.channels
        moved = problem.batch * channels * down * (across + covered[1])
        short = sum(size % m > 0 for size, m in zip(covered, self.tile, strict=True))
        calls = 30 * CALL + short * _SHORT_TILES
        return products * self.points * self._product_cost(rows) + 1.3 * MOVE * moved + calls

    def _covered(self, sizes: Shape) -> Shape:
        """The outputs that are computed: whole tiles, unless a short last one saves enough."""
        (rows, columns), (t, u) = self._grid(sizes), self.span
        if not self.shortens_tiles:
            return rows * self.tile[0], columns * self.tile[1]
        row = self._product_cost(self.problem.batch) - self._product_cost(0)
        row += MOVE * self.problem.batch * (self.problem.channels + self.problem.outputs)
        return tuple(
            size if -size % m * across * row > _SHORT_TILES else size + -size % m
            for size, m, across in zip(sizes, self.tile, (columns * u, rows * t), strict=True)
        )

    def _backward_cost(self, products: int) -> float:
        return self._sweep_cost(self.window.size, products)

    def _product_cost(self, rows: float) -> float:
        return self.groups * product_cost(rows, self.group_channels, self.group_outputs)

    def _transformed(self, packed: Any) -> Any:
        """Panels of (points down, points across, groups, channels in, channels out)."""
        if isinstance(packed, Panels):
            return packed
        return Panels(
            packed, lambda x: transformed_filters(self._mixer, x).reshape(*self.span, *x.shape[1:])
        )

    def forward(self, x: Array, packed: list[Any], finish: Epilogue) -> Array:
        y = empty((*self.window.out, x.shape[2], self.problem.outputs))
        weights = self._transformed(packed[0])

        def convolve(box: Box) -> None:
            axes = self._axes(box, self.window.out, mirrored=False)
            source = Evaluation(x, axes, self.window.pad)
            result = Interpolation(y, axes, source)

            def multiply(band: slice) -> None:
                tiles = self._multiply(source.tiles(band), weights, band, axes[1])
                if band.start == 0:  # What is added at the point 1 reaches every output once.
                    finish.add_bias(tiles[0, 0])
                result.take(band, tiles)

            self._in_bands(multiply, axes, x.shape[2])
            result.write(finish.activate if finish.rectifies else None)

        for_each(convolve, self._chunks(self.window.out, x.shape[2]))
        return y

    def backward(
        self, dy: Array, packed: list[Any] | None, learning: Learning | None
    ) -> Array | None:
        """dx is the mirrored convolution of dy, and dw is its gradient if x comes from above."""
        window, batch = self.window, dy.shape[2]
        dx = None if packed is None else empty((*window.size, batch, self.problem.channels))
        weights: Any = packed and self._transformed(packed[1])
        pad = tuple(k - 1 - p for k, p in zip(window.kernel, window.pad, strict=True))

        def differentiate(box: Box, dw: Array | None, adds: bool) -> None:
            axes = self._axes(box, window.size, mirrored=True)
            diffs = Evaluation(dy, axes, pad)
            pixels = learning and Evaluation(learning.x, axes, None)
            result = None if dx is None else Interpolation(dx, axes, pixels or diffs)
            lacks_points = any(axis.tiles_at(axis.points - 1) == 0 for axis in axes)
            if dw is not None and lacks_points and not adds:
                put(dw, 0)

            def multiply(band: slice) -> None:
                tiles = diffs.tiles(band)
                if pixels and dw is not None:
                    self._learn(tiles, pixels.tiles(band), dw, band, axes[1], adds=adds)
                if result:
                    result.take(band, self._multiply(tiles, weights, band, axes[1]))

            self._in_bands(multiply, axes, batch)
            if result:
                result.write()

        def take_share(share: Sequence[Box]) -> Array | None:
            dw = self._blank_gradient() if learning else None
            for index, box in enumerate(share):
                differentiate(box, dw, adds=index > 0)
            return dw

        dw = reduce(added, parallel(take_share, self._chunks(window.size, batch)))
        if learning and dw is not None:
            self._store(dw, learning.dw)
        return dx

    def _blank_gradient(self) -> Array:
        """Room for the gradient of the transformed weights."""
        sides = self.group_outputs, self.group_channels
        return empty((*self.span, self.groups, *(sides[::-1] if self._flips else sides)))

    def _store(self, gradient: Array, dw: Array) -> None:
        """From the gradient of the transformed weights to that of the weights."""
        by_filter = np.moveaxis(gradient.reshape(-1, *gradient.shape[2:]), 0, -1)
        if self._flips:
            by_group = dw.reshape(self.groups, self.group_outputs, self.group_channels, -1)
            gemm(by_filter, self._mixer, by_group.swapaxes(1, 2))
            return
        by_filter, filters = by_filter.reshape(-1, self.points), dw.reshape(-1, self.window.taps)
        parallel(
            lambda run: small_products(by_filter[run], self._mixer[None], filters[run], _FILTERS),
            shares(len(filters), gradient.size),
        )

    def _axes(self, box: Box, sizes: Shape, *, mirrored: bool) -> list[Axis]:
        return [
            Axis(slice(tiles.start * m, min(tiles.stop * m, size)), m, kernel, mirrored)
            for tiles, size, m, kernel in zip(
                box, self._covered(sizes), self.tile, self.window.kernel, strict=True
            )
        ]

    @property
    def _mixer(self) -> Array:
        return filter_transform(self.tile, self.window.kernel)

    def _grid(self, sizes: Shape) -> Shape:
        return tuple(-(-size // m) for size, m in zip(sizes, self.tile, strict=True))

    def _chunks(self, sizes: Shape, batch: int) -> Sequence[Sequence[Box]]:
        width = self.points * (self.problem.channels + self.problem.outputs)
        narrow = min(self.group_channels, self.group_outputs)
        rows = max(_CHUNK // width, min(_FEWEST_ROWS, 2 * narrow))
        return self.chunks(self._grid(sizes), batch, rows)

    def _in_bands(self, work: Callable[[slice], None], axes: list[Axis], batch: int) -> None:
        """Each free thread takes as many of the points down, and all share any that are left."""
        problem, (down, across) = self.problem, axes
        rows = down.count * across.count * batch
        moved = self.points * rows * (problem.channels + problem.outputs)
        threads = len(shares(rows * down.points, moved * max(1, self.group_channels // 32)))
        hands, left = down.bands(threads, rounds=-(-moved // (_BAND * threads)))
        for_each(work, hands)
        for band in left:
            work(band)

    def _by_group(self, tiles: Array, channels: int) -> Array:
        """From (points..., the grid of tiles, pixel) to (points..., groups, rows, channels)."""
        return tiles.reshape(*tiles.shape[:-3], -1, self.groups, channels).swapaxes(-2, -3)

    def _multiply(self, tiles: Array, weights: Panels, band: slice, across: Axis) -> Array:
        channels, outputs = weights.inner, weights.columns
        result = empty((*tiles.shape[:4], tiles.shape[4] // channels * outputs))
        for points, part in across.parts(band):
            weights[points].times(
                self._by_group(tiles[part], channels), self._by_group(result[part], outputs)
            )
        return result

    def _learn(
        self, diffs: Array, pixels: Array, dw: Array, band: slice, across: Axis, *, adds: bool
    ) -> None:
        for points, part in across.parts(band):
            term = empty(dw[points].shape) if adds else dw[points]
            self._weight_gradient(diffs[part], pixels[part], term)
            if adds:
                add_into(dw[points], dw[points], term)
            del term

    def _weight_gradient(self, diffs: Array, pixels: Array, out: Array) -> None:
        sides = (
            self._by_group(diffs, self.group_outputs),
            self._by_group(pixels, self.group_channels),
        )
        left, right = sides[::-1] if self._flips else sides
        summed_products(left.mT, right, out)


class UnpaddedWinograd(Winograd):
    """On a small image without padding, the output has far fewer tiles than the input.

    So the backward pass keeps the forward pass's tiles, and sums where their inputs overlap.
    """

    shortens_tiles = False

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
        window, whole = self.window, slice(0, self.span[0])
        box = tuple(slice(0, count) for count in self._grid(window.out))
        axes = self._axes(box, window.out, mirrored=False)
        diffs = Evaluation(dy, axes, None).tiles(whole)
        dx = None
        if learning:
            pixels = Evaluation(learning.x, axes, window.pad).tiles(whole)
            self._learn(diffs, pixels, dw := self._blank_gradient(), whole, axes[1], adds=False)
            self._store(dw, learning.dw)
            del pixels, dw
        if packed is not None:
            down, across = map(
                overlap_sum, self.tile, window.kernel, window.pad, window.size, extents(box)
            )
            tiles = self._multiply(diffs, self._transformed(packed[1]), whole, axes[1])
            tiles = contiguous(tiles.swapaxes(1, 2)).reshape(down.shape[1], across.shape[1], -1)
            half = apply_small(across, tiles, empty((len(tiles), len(across), tiles.shape[2])))
            dx = empty((*window.size, dy.shape[2], self.problem.channels))
            apply_small(down, half.reshape(len(half), -1), dx.reshape(len(dx), -1))
        return dx


class DepthwiseWinograd(Winograd):
    """With one filter for each channel, the products at each point are element by element."""

    shortens_tiles = False  # Its calls are too brief to be split.

    def pack(self, weights: Array) -> list[Any]:
        """(points down, points across, 1, C) for both passes."""
        points = gemm(self._mixer, weights.reshape(len(weights), -1).T)
        return [points.reshape(*self.span, 1, -1)] * 2

    def _product_cost(self, rows: float) -> float:
        return rows * (MOVE * self.groups + RUN)

    def _transformed(self, packed: Any) -> Any:
        return packed

    def _multiply(self, tiles: Array, weights: Any, band: slice, across: Axis) -> Array:
        length = as_rows(tiles[0, 0].reshape(-1, self.groups), _DEPTHWISE_ROW).shape[1]
        rows = tiles.reshape(*tiles.shape[:2], -1, length)
        do(np.multiply, rows, repeated(weights[band], length), out=rows)
        return tiles

    def _weight_gradient(self, diffs: Array, pixels: Array, out: Array) -> None:
        *points, _, _, pixel = diffs.shape
        sums = empty((*points, pixel))
        sides = (tiles.reshape(*points, -1, pixel) for tiles in (diffs, pixels))
        do(np.einsum, "...tc,...tc->...c", *sides, out=sums)
        summed(sums.reshape(*points, -1, 1, self.groups), out.reshape(*points, 1, -1))
