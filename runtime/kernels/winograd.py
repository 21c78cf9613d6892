"""Winograd's convolution, for two spatial axes and stride 1.

The image is cut into overlapping tiles. A tile of t = m + kernel - 1 inputs on each axis is
evaluated at t points, multiplied point by point with the weights, and interpolated to m outputs.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import inf, prod
from typing import Any

import numpy as np

from ..arrays import Array, Shape, constant_array, empty
from ..tape import do
from ..threads import for_each, parallel, shares, spans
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
from .tiles import (
    POINTS,
    Evaluation,
    Interpolation,
    filter_transform,
    overlap_sum,
    transform,
    transformed_filters,
)
from .windows import Box, Window, extents

_CHUNK = 400_000  # Elements of the transformed tiles of one box.
_BAND = 300_000  # Those of them that are worked on at once.
_MOST_WEIGHTS = 10_000_000  # Transformed, unless the output takes more memory anyway.
_FILTERS = 512  # In one product of the transform back.
_DEPTHWISE_ROW = 512  # Shorter than most, as the weights are repeated for every point.
_FEWEST_ROWS = 128  # Tiles in a chunk, so that reading large weights is worth it.


def tiles_for(window: Window) -> list[Shape]:
    """The sizes of output tile that could serve."""
    if window.stride != (1, 1) or window.dilation != (1, 1) or window.taps == 1:
        return []
    heights, widths = (
        [1] if kernel == 1 else range(2, len(POINTS) - kernel + 3) for kernel in window.kernel
    )
    return [(height, width) for height in heights for width in widths]


class Winograd(Kernel):
    """A band of points goes through the transform across, the products and the transform back."""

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
        if isinstance(packed, Panels):
            return packed
        return Panels(packed, partial(transformed_filters, self._mixer))

    def forward(self, x: Array, packed: list[Any], finish: Epilogue) -> Array:
        y = empty((*self.window.out, x.shape[2], self.problem.outputs))
        inputs, outputs = self._matrices(mirrored=False)
        weights = self._transformed(packed[0])

        def convolve(box: Box) -> None:
            source = Evaluation(x, box, self.tile, self.window.pad, inputs)
            result = Interpolation(y, box, outputs, source)

            def multiply(band: slice) -> None:
                tiles = self._multiply(source.tiles(band), weights[self._points(band)])
                if band.start == 0:  # What is added at the point 1 reaches every output once.
                    finish.add_bias(tiles[0, 0])
                result.take(band, tiles)

            self._in_bands(multiply, box, x.shape[2])
            result.write(finish.activate if finish.rectifies else None)

        for_each(convolve, self._chunks(self.window.out, x.shape[2]))
        return y

    def backward(
        self, dy: Array, packed: list[Any] | None, learning: Learning | None
    ) -> Array | None:
        """dx is the mirrored convolution of dy, and dw is its gradient if x comes from above."""
        window, batch = self.window, dy.shape[2]
        dx = None if packed is None else empty((*window.size, batch, self.problem.channels))
        inputs, outputs = self._matrices(mirrored=True)
        weights: Any = packed and self._transformed(packed[1])
        pad = tuple(k - 1 - p for k, p in zip(window.kernel, window.pad, strict=True))
        spreading = [constant_array(matrix.T) for matrix in outputs]

        def differentiate(box: Box, dw: Array | None, adds: bool) -> None:
            diffs = Evaluation(dy, box, self.tile, pad, inputs)
            pixels = learning and Evaluation(learning.x, box, self.tile, (0, 0), spreading)
            result = None if dx is None else Interpolation(dx, box, outputs, pixels or diffs)

            def multiply(band: slice) -> None:
                tiles, points = diffs.tiles(band), self._points(band)
                if pixels and dw is not None:
                    term = empty(dw[points].shape) if adds else dw[points]
                    self._weight_gradient(tiles, pixels.tiles(band), term)
                    if adds:
                        add_into(dw[points], dw[points], term)
                    del term
                if result:
                    result.take(band, self._multiply(tiles, weights[points]))

            self._in_bands(multiply, box, batch)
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
        return empty((self.points, self.groups, *(sides[::-1] if self._flips else sides)))

    def _store(self, gradient: Array, dw: Array) -> None:
        """From the gradient of the transformed weights to that of the weights."""
        by_filter = np.moveaxis(gradient, 0, -1)
        if self._flips:
            by_group = dw.reshape(self.groups, self.group_outputs, self.group_channels, -1)
            gemm(by_filter, self._mixer, by_group.swapaxes(1, 2))
            return
        by_filter, filters = by_filter.reshape(-1, self.points), dw.reshape(-1, self.window.taps)
        parallel(
            lambda run: small_products(by_filter[run], self._mixer[None], filters[run], _FILTERS),
            shares(len(filters), gradient.size),
        )

    def _matrices(self, *, mirrored: bool) -> tuple[list[Array], list[Array]]:
        """Those of the inputs and those of the outputs, for each axis."""
        sizes = zip(self.tile, self.window.kernel, strict=True)
        axes = [transform(m, kernel, mirrored) for m, kernel in sizes]
        return [axis.inputs for axis in axes], [axis.outputs for axis in axes]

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

    def _in_bands(self, work: Callable[[slice], None], box: Box, batch: int) -> None:
        """Each free thread takes as many of the points down, and all share any that are left."""
        problem, count, rows = self.problem, self.span[0], prod(extents(box)) * batch
        moved = self.points * rows * (problem.channels + problem.outputs)
        threads = len(shares(rows * count, moved * max(1, self.group_channels // 32)))
        dealt = count - count % threads
        if dealt:
            rounds = min(dealt // threads, -(-moved // (_BAND * threads)))
            bands = spans(dealt, rounds * threads)
            for_each(work, [bands[hand] for hand in spans(len(bands), threads)])
        if dealt < count:
            work(slice(dealt, count))

    def _points(self, band: slice) -> slice:
        return slice(band.start * self.span[1], band.stop * self.span[1])

    def _by_group(self, tiles: Array, channels: int) -> Array:
        """(points, groups, tiles * N, channels of a group)"""
        return tiles.reshape(prod(tiles.shape[:2]), -1, self.groups, channels).swapaxes(1, 2)

    def _multiply(self, tiles: Array, weights: Panels) -> Array:
        channels, outputs = weights.inner, weights.columns
        result = empty((*tiles.shape[:4], tiles.shape[4] // channels * outputs))
        weights.times(self._by_group(tiles, channels), self._by_group(result, outputs))
        return result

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
        window, whole = self.window, slice(None)
        inputs, outputs = self._matrices(mirrored=False)
        box = tuple(slice(0, count) for count in self._grid(window.out))
        diffs = Evaluation(dy, box, self.tile, (0, 0), [side.T for side in outputs]).tiles(whole)
        dx = None
        if learning:
            pixels = Evaluation(learning.x, box, self.tile, window.pad, inputs).tiles(whole)
            self._weight_gradient(diffs, pixels, dw := self._blank_gradient())
            self._store(dw, learning.dw)
            del pixels, dw
        if packed is not None:
            down, across = map(
                overlap_sum, self.tile, window.kernel, window.pad, window.size, extents(box)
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
        return [gemm(self._mixer, weights.reshape(len(weights), -1).T)[:, None]] * 2

    def _product_cost(self, rows: int) -> float:
        return rows * (MOVE * self.groups + RUN)

    def _transformed(self, packed: Any) -> Any:
        return packed

    def _multiply(self, tiles: Array, weights: Any) -> Array:
        length = as_rows(tiles[0, 0].reshape(-1, self.groups), _DEPTHWISE_ROW).shape[1]
        rows = tiles.reshape(len(weights), -1, length)
        do(np.multiply, rows, repeated(weights, length), out=rows)
        return tiles

    def _weight_gradient(self, diffs: Array, pixels: Array, out: Array) -> None:
        shape = len(out), -1, diffs.shape[-1]
        sums = empty((len(out), shape[2]))
        do(np.einsum, "ptc,ptc->pc", diffs.reshape(shape), pixels.reshape(shape), out=sums)
        summed(sums.reshape(len(out), -1, 1, self.groups), out.reshape(len(out), 1, -1))
