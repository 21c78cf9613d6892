"""Convolution in which each channel has one filter of its own, on two spatial axes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import inf, prod

import numpy as np

from ..arrays import Array, empty
from ..tape import do, put
from ..threads import BLOCK, for_each, parallel
from .channels import Epilogue, repeated
from .convolution import MOVE, Kernel, Learning, added
from .copying import contiguous
from .sums import summed
from .windows import Box, Window, padded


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
            return reduce(
                added,
                (
                    do(
                        np.einsum,
                        "hwijc,hwc->ijc",
                        _windows(self.window, x, box),
                        _pixels(dy[box]),
                        out=empty((*self.window.kernel, dy[0, 0].size)),
                    )
                    for box in share
                ),
                None,
            )

        sums = reduce(added, parallel(differentiate, self._chunks(dy)))
        assert sums is not None
        return summed(sums.reshape(self.window.taps, dy.shape[2], 1, -1))[:, 0].T

    def _correlate(
        self, window: Window, x: Array, weights: Array, y: Array, finish: Epilogue | None
    ) -> None:
        rows = repeated(weights, x[0, 0].size)

        def convolve(box: Box) -> None:
            do(np.einsum, "hwijc,ijc->hwc", _windows(window, x, box), rows, out=_pixels(y[box]))
            if finish:
                finish(y[box])

        for_each(convolve, self._chunks(y))

    def _chunks(self, y: Array) -> Sequence[Sequence[Box]]:
        return self.chunks(y.shape[:2], y.shape[2], -(-BLOCK // y.shape[3]))


def _windows(window: Window, x: Array, box: Box) -> Array:
    return _pixels(window.slide(padded(x, window.seen(box)), box))


def _pixels(array: Array) -> Array:
    return array.reshape(*array.shape[:-2], -1)
