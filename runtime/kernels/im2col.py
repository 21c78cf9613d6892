"""Convolution as a matrix product with the unfolded input, a chunk at a time."""

from collections.abc import Sequence
from functools import reduce
from math import inf, prod
from typing import Any, cast

import numpy as np

from ..arrays import Array, empty
from ..tape import do
from ..threads import for_each, parallel, shares
from .channels import Epilogue
from .convolution import (
    MOVE,
    RUN,
    Kernel,
    Learning,
    Operands,
    added,
    product_cost,
)
from .copying import contiguous, copy_into, zeros
from .gemm import gemm
from .products import is_thin, thin_product
from .sums import summed_products
from .windows import Box, Window, clear_outside, extents, overlap, padded, strided

_CHUNK = 600_000  # Elements of the columns and the output that are worked on at once.
_FEWEST_ROWS = 384  # In a chunk, so that reading large weights is worth it.


class _Unfolded(Kernel):
    """A row of the columns is one output position of one item; R is the number of rows."""

    def _columns(self, source: Array, box: Box) -> Array:
        """(groups, R, weights of one output)"""
        raise NotImplementedError

    def _multiply(self, columns: Array, packed: Any, y: Array) -> None:
        raise NotImplementedError

    def _fold(self, dx: Array, dy: Array, packed: Any, box: Box) -> None:
        """Add the gradient that comes from one box, whose `dy` is (groups, R, K / groups)."""
        raise NotImplementedError

    def _weight_gradient(self, dy: Array, columns: Array, dw: Array | None) -> Array:
        """(groups, K / groups, weights of one output). It may be written to `dw`."""
        return summed_products(dy.swapaxes(1, 2), columns)

    def _store(self, gradient: Array, dw: Array) -> None:
        copy_into(dw.reshape(gradient.shape), gradient)

    def _batch(self, source: Array) -> int:
        return int(source.shape[-2])

    def _blank_gradient(self, batch: int) -> Array:
        return zeros((*self.window.size, batch, self.problem.channels))

    def forward(self, x: Array, packed: Any, finish: Epilogue) -> Array:
        y = empty((*self.window.out, self._batch(x), self.problem.outputs))

        def convolve(box: Box) -> None:
            self._multiply(self._columns(x, box), packed, _by_group(y[box], self.groups))
            finish(y[box])

        for_each(convolve, _chunks(self, y.shape[-2]))
        return y

    def backward(self, dy: Array, packed: Any, learning: Learning | None) -> Array | None:
        work = _chunks(self, dy.shape[-2])

        def differentiate(share: Sequence[Box]) -> tuple[Array | None, Array | None]:
            dx = None if packed is None else self._blank_gradient(dy.shape[-2])
            dw = None
            for box in share:
                rows = _by_group(dy[box], self.groups)
                if learning:
                    out = learning.dw if box is work[0][0] else None
                    columns = self._columns(learning.x, box)
                    dw = added(dw, self._weight_gradient(rows, columns, out))
                    del columns
                if dx is not None:
                    self._fold(dx, rows, packed, box)
            return dx, dw

        results = parallel(differentiate, work)
        dx, dw = (reduce(added, addends) for addends in zip(*results, strict=True))
        if learning and not np.may_share_memory(dw, learning.dw):
            self._store(dw, learning.dw)
        return cast(Array | None, dx)

    def _pass_cost(self, run: float) -> float:
        """Of a product, and of one pass over the columns in runs of this length."""
        depth, rows = self.group_channels * self.window.taps, self.problem.positions
        product = product_cost(rows, depth, self.group_outputs)
        return self.groups * (rows * depth * (MOVE + RUN / run) + product)


class Im2col(_Unfolded):
    """The general kernel. Columns are ordered (taps, channels), so a pixel is copied as one run."""

    def cost(self) -> float:
        problem = self.problem
        forward = self._pass_cost(self.group_channels)
        backward = problem.trains * (forward + 12 * MOVE * problem.weights)
        return 0.85 * forward + backward + problem.propagates * self._fold_cost()

    def _fold_cost(self) -> float:
        return self._pass_cost(min(32, self.problem.batch * self.problem.channels / 4))

    def pack(self, weights: Array) -> Operands:
        shape = self.groups, self.group_outputs, self.group_channels, -1
        by_tap = contiguous(weights.reshape(shape).swapaxes(2, 3))  # (groups, K, taps, C)
        forward = by_tap.reshape(*shape[:2], -1).swapaxes(1, 2)
        return Operands(forward, by_tap.transpose(2, 0, 1, 3), self)

    def _store(self, gradient: Array, dw: Array) -> None:
        by_tap = gradient.reshape(len(dw), -1, self.group_channels)
        copy_into(dw.reshape(*dw.shape[:2], -1), by_tap.swapaxes(1, 2))

    def _columns(self, source: Array, box: Box) -> Array:
        rank = len(box)
        windows = self.window.slide(padded(source, self.window.seen(box)), box)
        windows = windows.reshape(*windows.shape[:-1], self.groups, self.group_channels)
        taps = range(rank, 2 * rank)
        windows = windows.transpose(-2, *range(rank), -3, *taps, -1)
        columns = empty(windows.shape)
        copy_into(columns, windows)
        return columns.reshape(self.groups, -1, self.window.taps * self.group_channels)

    def _multiply(self, columns: Array, packed: Operands, y: Array) -> None:
        packed.forward(columns, y)

    def _fold(self, dx: Array, dy: Array, packed: Operands, box: Box) -> None:
        taps, by_group = self.window.taps, (self.groups, self.group_channels)
        columns = empty((taps, *extents(box), *dx.shape[-2:]))
        packed.backward(dy, columns.reshape(taps, -1, *by_group).swapaxes(1, 2))
        parallel(
            lambda items: add_taps(self.window, dx[..., items, :], columns[..., items, :], box),
            shares(dx.shape[-2], 2 * columns.size),
        )


class Pointwise(Kernel):
    """A 1x1 kernel without padding: the input is its own columns."""

    def cost(self) -> float:
        wide = self.groups == 1 or self.group_channels >= 4
        return 0 if wide and self.window.taps == 1 and not any(self.window.pad) else inf

    def pack(self, weights: Array) -> Operands:
        matrices = weights.reshape(self.groups, self.group_outputs, -1)
        return Operands(matrices.swapaxes(1, 2), matrices, self)

    def arrange(self, x: Array) -> Array:
        return contiguous(self._sampled(x))

    def forward(self, x: Array, packed: Operands, finish: Epilogue) -> Array:
        y = empty((*x.shape[:-1], self.problem.outputs))

        def convolve(box: Box) -> None:
            packed.forward(_by_group(x[box], self.groups), _by_group(y[box], self.groups))
            finish(y[box])

        for_each(convolve, _chunks(self, x.shape[-2]))
        return y

    def backward(
        self, dy: Array, packed: Operands | None, learning: Learning | None
    ) -> Array | None:
        rows = _by_group(dy, self.groups)
        if learning:
            columns = _by_group(learning.x, self.groups)
            dw = learning.dw.reshape(self.groups, self.group_outputs, -1)
            summed_products(rows.swapaxes(1, 2), columns, dw)
        if packed is None:
            return None
        dx = sampled = empty((*dy.shape[:-1], self.problem.channels))
        packed.backward(rows, _by_group(sampled, self.groups))
        if self.window.size != self.window.out:
            dx = zeros((*self.window.size, *sampled.shape[-2:]))
            copy_into(self._sampled(dx), sampled)
        return dx

    def _sampled(self, x: Array) -> Array:
        return x[tuple(slice(None, None, stride) for stride in self.window.stride)]


class Planar(_Unfolded):
    """Columns are ordered (channels, taps), as the weights are, and built a plane at a time.

    It suits few channels, whose pixels are too short to copy one by one, and large weights, which
    it never rearranges.
    """

    def cost(self) -> float:
        problem = self.problem
        run = problem.batch * self.window.out[-1]
        fold_run = run if self.window.stride[-1] == 1 else max(problem.batch, 8)
        inputs = problem.batch * problem.channels * prod(self.window.size)
        transposing = 5 * MOVE * inputs * (1 + problem.trains + problem.propagates)
        passes = (1 + problem.trains) * self._pass_cost(run)
        return passes + problem.propagates * self._pass_cost(min(32, fold_run / 2)) + transposing

    def pack(self, weights: Array) -> Array:
        return weights.reshape(self.groups, self.group_outputs, -1)

    def _multiply(self, columns: Array, packed: Array, y: Array) -> None:
        multiply = thin_product if is_thin(y.shape[1], packed.shape[2], y.shape[2]) else gemm
        multiply(columns, packed.swapaxes(1, 2), y)

    def _weight_gradient(self, dy: Array, columns: Array, dw: Array | None) -> Array:
        if self.problem.weights > _CHUNK:
            return summed_products(
                dy.swapaxes(1, 2), columns, None if dw is None else self.pack(dw)
            )
        return summed_products(columns.swapaxes(1, 2), dy).swapaxes(1, 2)  # Both are row-major.

    def _batch(self, source: Array) -> int:
        return int(source.shape[-1])

    def arrange(self, x: Array) -> Array:
        return as_planes(self.window, x)

    def _columns(self, source: Array, box: Box) -> Array:
        window, rank = self.window, len(box) - 1
        channel, *steps, phase, pixel, _ = source.strides
        *rows, width = extents(box)
        run = width * source.shape[-1]
        columns = empty((len(source), *window.kernel, *rows, run))
        stride, dilation = window.stride[-1], window.dilation[-1]
        corner = box[-1].start * pixel
        corner += sum(box[i].start * window.stride[i] * steps[i] for i in range(rank))
        strides = (
            channel,
            *(steps[i] * window.dilation[i] for i in range(rank)),
            dilation * pixel,
            *(steps[i] * window.stride[i] for i in range(rank)),
            source.itemsize,
        )
        # Taps that lie `stride` apart read the same phase.
        for tap in range(min(stride, window.kernel[-1])):
            target = columns[(slice(None),) * (1 + rank) + (slice(tap, None, stride),)]
            offset = corner + tap * dilation % stride * phase + tap * dilation // stride * pixel
            copy_into(target, strided(source, target.shape, strides, offset))
        return columns.reshape(self.groups, self.group_channels * window.taps, -1).swapaxes(1, 2)

    def _blank_gradient(self, batch: int) -> Array:
        planes = zeros((self.problem.channels, *self.window.size, batch))
        return planes.transpose(*range(1, planes.ndim), 0)

    def _fold(self, dx: Array, dy: Array, packed: Array, box: Box) -> None:
        columns = gemm(packed.mT, contiguous(dy.mT))
        columns = columns.reshape(dx.shape[-1], self.window.taps, *extents(box), dx.shape[-2])
        columns = columns.transpose(*range(1, columns.ndim), 0)
        parallel(
            lambda planes: add_taps(self.window, dx[..., planes], columns[..., planes], box),
            shares(dx.shape[-1], 3 * columns.size),
        )


def as_planes(window: Window, x: Array) -> Array:
    """(C, padded axes..., stride, last padded axis / stride, N): a tap's row is one run."""
    *seen, last = window.seen(window.whole)
    stride = window.stride[-1]
    width = -(-(last.stop - last.start) // stride)
    planes = empty((x.shape[-1], *extents(tuple(seen)), stride, width, x.shape[-2]))
    x = x.transpose(-1, *range(x.ndim - 1))
    for phase in range(stride):
        skipped, first = divmod(last.start + phase, stride)
        pixels = x[..., first::stride, :]
        box = (slice(0, len(x)), *seen, slice(skipped, skipped + width))
        inner, source = zip(*map(overlap, box, pixels.shape), strict=True)
        plane = planes[..., phase, :, :]
        copy_into(plane[inner], pixels[source])
        clear_outside(plane, inner)
    return planes


def add_taps(window: Window, dx: Array, columns: Array, box: Box) -> None:
    for column, (outputs, inputs) in zip(columns, window.reaches(box), strict=True):
        target = dx[inputs]
        do(np.add, target, column[outputs], out=target)


def _chunks(kernel: Kernel, batch: int) -> Sequence[Sequence[Box]]:
    problem = kernel.problem
    width = problem.channels * kernel.window.taps + problem.outputs
    rows = max(_CHUNK // width, min(_FEWEST_ROWS, 2 * kernel.group_outputs))
    return kernel.chunks(kernel.window.out, batch, rows)


def _by_group(array: Array, groups: int) -> Array:
    """(groups, R, channels / groups)"""
    return array.reshape(-1, groups, array.shape[-1] // groups).swapaxes(0, 1)
