"""Sums over sliding windows, as products with a band matrix."""

from bisect import bisect_left, bisect_right
from functools import lru_cache

import numpy as np

from ..arrays import Array, constant_array, empty
from ..threads import parallel, shares
from .gemm import apply_small, small_products


class Band:
    """A matrix in blocks of rows, each without the columns that are all zero there."""

    def __init__(self, starts: Array, stops: Array, gains: Array, width: int, block: int) -> None:
        """Row i holds `gains[i]` from column `starts[i]` up to `stops[i]`. Both never fall."""
        self.shape = len(starts), width
        self._blocks = []
        self._transposed_blocks = []
        columns = np.arange(width)

        def dense(rows: slice, span: slice) -> Array:
            inside = (starts[rows, None] <= columns[span]) & (columns[span] < stops[rows, None])
            return constant_array(inside * gains[rows, None])

        for first in range(0, len(starts), block):
            rows = slice(first, first + block)
            span = slice(starts[rows][0], stops[rows][-1])
            self._blocks.append((rows, span, dense(rows, span)))
        for first in range(0, width, block):
            span = slice(first, first + block)
            rows = slice(bisect_right(stops, first), bisect_left(starts, span.stop))
            self._transposed_blocks.append((span, rows, dense(rows, span).T))

    def apply(self, array: Array, *, transposed: bool = False) -> Array:
        """The matrix, or its transpose, times each matrix of an (A, B, C) array."""
        out = empty((len(array), self.shape[transposed], array.shape[2]))

        def multiply(share: slice) -> None:
            for rows, span, matrix in self._transposed_blocks if transposed else self._blocks:
                apply_small(matrix, array[:, span, share], out[:, rows, share])

        parallel(multiply, shares(array.shape[2], array.size))
        return out

    def apply_to_rows(self, rows: Array) -> Array:
        """Each row times the matrix."""
        out = empty((len(rows), self.shape[1]))
        for span, inputs, matrix in self._transposed_blocks:
            small_products(rows[:, inputs], matrix.T[None], out[:, span])
        return out


@lru_cache(256)
def window_means(
    size: int, out: int, kernel: int, stride: int, pad: int, block: int = 8, gain: float = 1
) -> Band:
    """As in Caffe, the padding counts toward a window's size, and what lies past it does not."""
    starts = np.arange(out) * stride - pad
    stops = np.minimum(starts + kernel, size + pad)
    gains = gain / np.maximum(stops - starts, 1)
    return Band(starts.clip(0, size), stops.clip(0, size), gains, size, block)


def apply_spatially(down: Band, across: Band, x: Array, *, transposed: bool = False) -> Array:
    """Apply a band to each spatial axis of (H, W, N, C)."""
    height, width, *pixel = x.shape
    if transposed:
        half = across.apply(x.reshape(height, width, -1), transposed=True)
        result = down.apply(half.reshape(1, height, -1), transposed=True)
    else:
        half = down.apply(x.reshape(1, height, -1))
        result = across.apply(half.reshape(down.shape[0], width, -1))
    return result.reshape(down.shape[transposed], across.shape[transposed], *pixel)
