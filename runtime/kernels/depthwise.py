"""Convolution in which each channel has one filter of its own, on two spatial axes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from math import inf, prod
from operator import mul

import numpy as np

from ..arrays import Array, empty
from ..tape import do, put
from ..threads import BLOCK, for_each, parallel
from .channels import Epilogue, repeated
from .convolution import MOVE, Kernel, Learning, added
from .copying import contiguous, zeros
from .sums import summed
from .windows import Box, Window, extents, padded, strided, window_runs

_LONG_EDGE = 8192  # Elements at the edge of a box that repay calls of their own.


class Depthwise(Kernel):
    """Multiplies whole rows of pixels by the weights, repeated to the same length."""

    def cost(self) -> float:
        problem = self.problem
        if not problem.is_depthwise or self.window.dilation != (1, 1):
            return inf
        passes = 1 + problem.trains + problem.propagates
        run = problem.batch * problem.channels
        arithmetic = problem.positions * problem.weights * (MOVE + 10 / run)
        return passes * (arithmetic + MOVE * run * prod(self.window.size))

    def pack(self, weights: Array) -> Array:
        """(kernel height, kernel width, C)"""
        return contiguous(weights[:, 0].transpose(1, 2, 0))

    def forward(self, x: Array, packed: Array, finish: Epilogue) -> Array:
        y = empty((*self.window.out, *x.shape[2:]))
        self._correlate(self.window, x, packed, y, finish)
        return y

    def backward(self, dy: Array, packed: Array | None, learning: Learning | None) -> Array | None:
        if learning:
            gradient = self._weight_gradient(dy, learning.x)
            put(learning.dw.reshape(gradient.shape), gradient)
        return None if packed is None else self._input_gradient(dy, packed)

    def _input_gradient(self, dy: Array, weights: Array) -> Array:
        """The inputs at one offset from the stride's grid meet only every stride-th tap."""
        window = self.window
        dx = empty((*window.size, *dy.shape[2:]))
        (down, across), (top, left) = window.stride, window.pad
        for row, column in np.ndindex(down, across):
            target = dx[row::down, column::across]
            taps = weights[(row + top) % down :: down, (column + left) % across :: across]
            if not taps.size or not target.size:
                put(target, 0)
                continue
            kernel = taps.shape[:2]
            pad = kernel[0] - 1 - (row + top) // down, kernel[1] - 1 - (column + left) // across
            mirrored = replace(
                window, size=window.out, out=target.shape[:2], kernel=kernel, stride=(1, 1), pad=pad
            )
            self._correlate(mirrored, dy, taps[::-1, ::-1], target, None)
        return dx

    def _weight_gradient(self, dy: Array, x: Array) -> Array:
        def differentiate(share: Sequence[Box]) -> Array | None:
            total = zeros((*self.window.kernel, dy[0, 0].size))
            for box in share:
                for outputs, taps, windows in _regions(self.window, x, box):
                    term, diffs = empty(windows.shape[2:]), _pixels(dy[box][outputs])
                    do(np.einsum, "hwijc,hwc->ijc", windows, diffs, out=term)
                    do(np.add, total[taps], term, out=total[taps])
            return total

        sums = reduce(added, parallel(differentiate, self._chunks(dy)))
        assert sums is not None
        return summed(sums.reshape(self.window.taps, dy.shape[2], 1, -1))[:, 0].T

    def _correlate(
        self, window: Window, x: Array, weights: Array, y: Array, finish: Epilogue | None
    ) -> None:
        rows = repeated(weights, x[0, 0].size)

        def convolve(box: Box) -> None:
            for outputs, taps, windows in _regions(window, x, box):
                results = _pixels(y[box][outputs])
                if windows.shape[2:4] == (1, 1):
                    do(np.multiply, windows[:, :, 0, 0], rows[taps][0, 0], out=results)
                else:
                    do(np.einsum, "hwijc,ijc->hwc", windows, rows[taps], out=results)
            if finish:
                finish(y[box])

        for_each(convolve, self._chunks(y))

    def _chunks(self, y: Array) -> Sequence[Sequence[Box]]:
        return self.chunks(y.shape[:2], y.shape[2], -(-BLOCK // y.shape[3]))


def _regions(window: Window, x: Array, box: Box) -> Iterator[tuple[Box, Box, Array]]:
    """Parts of a box, each with the taps that lie in the image and a view of what they read."""
    seen = window.seen(box)
    if min(extents(box)) * x[0, 0].size < _LONG_EDGE:
        x, seen = padded(x, seen), tuple(slice(0, size) for size in extents(seen))
    starts, steps = [span.start for span in seen], x.strides[:2]
    strides = (*map(mul, steps, window.stride), *steps, x.itemsize)
    for runs in product(
        *map(window_runs, starts, extents(box), window.stride, window.kernel, x.shape)
    ):
        outputs, taps, corner = zip(*runs, strict=True)
        shape = (*extents(outputs), *extents(taps), x[0, 0].size)
        yield outputs, taps, strided(x, shape, strides, sum(map(mul, corner, steps)))


def _pixels(array: Array) -> Array:
    return array.reshape(*array.shape[:-2], -1)
