"""Matrix products, cut up to suit the threads and the BLAS.

With AVX-512, OpenBLAS multiplies small row-major matrices where they lie, without first copying
them into its own order. That is about 1.5 times as fast, so large products are cut up.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..arrays import Array, empty
from ..tape import do
from ..threads import blas_libraries, parallel, shares, spans
from .channels import constant
from .copying import contiguous

SMALL_PRODUCT = 10**6  # The most multiply-adds that OpenBLAS takes as small.
_PANEL = 64  # Columns that its small kernel holds in registers, for 6 rows.
_DEEPEST = 2048  # A longer inner axis is cut, or too few rows would fit a small product.
_CACHED = 1 << 17  # Elements of the panels that one call goes over again and again.


@cache
def favours_small_products() -> bool:
    kinds = {library.get("architecture") for library in blas_libraries().info()}
    return not kinds.isdisjoint(("SkylakeX", "Cooperlake", "SapphireRapids"))


def gemm(left: Array, right: Array, out: Array | None = None) -> Array:
    """(..., M, K) times (..., K, N), on the free threads."""
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    result = empty((*left.shape[:-1], columns)) if out is None else out
    # With an inner axis of 1, matmul would not call BLAS.
    multiply = partial(do, np.multiply if inner == 1 else np.matmul)
    pieces = shares(max(rows, columns), result.size * inner // 12 + left.size + right.size)
    if len(pieces) == 1:
        multiply(left, right, out=result)
    elif result.ndim > 2 and len(result) == len(left) == len(right) >= 4 * len(pieces):
        parallel(
            lambda s: multiply(left[s], right[s], out=result[s]), spans(len(left), len(pieces))
        )
    elif rows > columns:
        parallel(lambda s: multiply(left[..., s, :], right, out=result[..., s, :]), pieces)
    else:
        parallel(lambda s: multiply(left, right[..., s], out=result[..., s]), pieces)
    return result


def summed_products(left: Array, right: Array) -> Array:
    """`gemm` for a weight gradient, where the inner axis is long and the result may be small."""
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    step = SMALL_PRODUCT // (rows * columns)
    if inner <= step or step < 96 or not favours_small_products():
        return gemm(left, right)
    count = -(-inner // step)
    step = inner // count
    lefts = left[..., : count * step].reshape(*left.shape[:-1], count, step).swapaxes(-2, -3)
    rights = right[..., : count * step, :].reshape(*right.shape[:-2], count, step, columns)
    terms = empty((*left.shape[:-2], count + (count * step < inner), rows, columns))
    gemm(lefts, rights, terms[..., :count, :, :])
    if count * step < inner:
        gemm(left[..., count * step :], right[..., count * step :, :], terms[..., count, :, :])
    return summed(terms)


def summed(terms: Array) -> Array:
    """The sum of each stack of matrices."""
    *leading, count, rows, columns = terms.shape
    total = empty((*leading, rows * columns))
    do(np.matmul, constant(1, count), terms.reshape(*leading, count, -1), out=total)
    return total.reshape(*leading, rows, columns)


def apply_small(matrix: Array, source: Array, out: Array) -> Array:
    """A matrix of a few rows and columns, times each of some very wide ones."""
    step = SMALL_PRODUCT // max(matrix.size, 32) // _PANEL * _PANEL or 1
    for start in range(0, source.shape[-1], step):
        do(np.matmul, matrix, source[..., start : start + step], out=out[..., start : start + step])
    return out


class _Piece(NamedTuple):
    inner: slice
    columns: slice
    panels: Array  # (..., panels, inner, columns of one panel)


class Panels:
    """The right-hand side (..., K, N) of many products, stored as narrow contiguous panels."""

    def __init__(
        self,
        matrix: Array,
        arrange: Callable[[Array], Array] | None = None,
        *,
        worthwhile: bool = True,
    ) -> None:
        """`arrange` makes the stored array from a view of the matrix, and may add leading axes."""
        self.inner, self.columns = matrix.shape[-2:]
        self._matrix: Array | None = None
        self._groups: list[list[_Piece]] = []  # By their columns.

        def store(group: list[_Piece]) -> list[_Piece]:
            return [p._replace(panels=(arrange or contiguous)(p.panels)) for p in group]

        if not (worthwhile and favours_small_products() and self.inner > 1):
            self._matrix = arrange(matrix) if arrange else matrix
        elif len(groups := list(_cut(matrix))) > 2:
            self._groups = parallel(store, groups)
        else:
            self._groups = list(map(store, groups))

    def times(self, left: Array, out: Array | None = None) -> Array:
        """`left @ self` on the free threads, where each row of `left` is contiguous."""
        if self._matrix is not None:
            return gemm(left, self._matrix, out)
        result = empty((*left.shape[:-1], self.columns)) if out is None else out
        rows = left.shape[-2]
        threads = len(shares(max(rows, len(self._groups)), result.size * left.shape[-1] // 16))
        if threads == 1:
            _multiply(left, self._groups, result)
        elif len(self._groups) >= threads and rows < self.columns:
            parallel(lambda group: _multiply(left, [group], result), self._groups)
        else:
            parallel(
                lambda s: _multiply(left[..., s, :], self._groups, result[..., s, :]),
                spans(rows, min(rows, threads)),
            )
        return result


def _cut(matrix: Array) -> Iterator[list[_Piece]]:
    depth, columns = matrix.shape[-2:]
    inners = spans(depth, -(-depth // _DEEPEST))
    width = _PANEL * max(1, 128 // depth)
    most = max(1, _CACHED // (inners[0].stop * width))
    start = 0
    while start < columns:
        if columns - start <= 1.5 * width:
            width = columns - start
        count = min(most, (columns - start) // width)
        span = slice(start, start + count * width)
        blocks = matrix[..., span].reshape(*matrix.shape[:-1], count, width).swapaxes(-2, -3)
        yield [_Piece(inner, span, blocks[..., inner, :]) for inner in inners]
        start = span.stop


def _multiply(left: Array, groups: list[list[_Piece]], out: Array) -> None:
    for first, *others in groups:
        target = out[..., first.columns]
        _multiply_piece(left[..., first.inner], first.panels, target)
        for piece in others:
            term = _multiply_piece(left[..., piece.inner], piece.panels, empty(target.shape))
            do(np.add, target, term, out=target)


def _multiply_piece(left: Array, panels: Array, out: Array) -> Array:
    count, inner, width = panels.shape[-3:]
    rows = left.shape[-2]
    step = max(1, SMALL_PRODUCT // (inner * width))
    step = rows if rows <= step else step - step % 6 or step
    whole = rows - rows % step
    for span, size in ((slice(whole), step), (slice(whole, rows), rows - whole)):
        if size:
            blocks = left[..., span, :].reshape(*left.shape[:-2], -1, 1, size, inner)
            results = out[..., span, :].reshape(*out.shape[:-2], -1, size, count, width)
            do(np.matmul, blocks, panels[..., None, :, :, :], out=results.swapaxes(-2, -3))
    return out
