"""Matrix products, cut up to suit the threads and the BLAS.

With AVX-512, OpenBLAS multiplies small row-major matrices where they lie, without first copying
them into its own order. That is about 1.5 times as fast, so large products are cut up.
"""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from ..arrays import Array, empty
from ..tape import do, put
from ..threads import blas_libraries, parallel, shares, spans
from .channels import constant
from .copying import contiguous, copy_into

SMALL_PRODUCT = 10**6  # The most multiply-adds that OpenBLAS takes as small.
_PANEL = 64  # Columns that its small kernel holds in registers, for 6 rows.
_PAIR = 32  # It is about half as fast on a width that does not fill pairs of vectors.
_SMALL_RESULT = 1 << 16  # Elements of a result that is cheap to add up from several products.
_RUN = 128  # The inner axis of each of those.
_DEEPEST = 2048  # A longer inner axis is cut, or too few rows would fit a small product.
_CACHED = 1 << 17  # Elements of the panels that one call goes over again and again.
_IN_PLACE = 80_000  # Elements of a right-hand side that needs no panels.
_SHALLOW = 384  # Up to this inner axis, small products beat a large one with a transposed side.
_STREAMS = 60  # Rows of a wide matrix that one product may read or write in the memory.


@cache
def favours_small_products() -> bool:
    kinds = {library.get("architecture") for library in blas_libraries().info()}
    return not kinds.isdisjoint(("SkylakeX", "Cooperlake", "SapphireRapids"))


def gemm(left: Array, right: Array, out: Array | None = None) -> Array:
    """(..., M, K) times (..., K, N), on the free threads."""
    # With an inner axis of 1, matmul would not call BLAS.
    multiply = np.multiply if left.shape[-1] == 1 else np.matmul
    return _shared(lambda a, b, c: do(multiply, a, b, out=c), left, right, out)


def _shared(
    multiply: Callable[[Array, Array, Array], object], left: Array, right: Array, out: Array | None
) -> Array:
    """Cut a product into one for each free thread."""
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    result = empty((*left.shape[:-1], columns)) if out is None else out
    pieces = shares(max(rows, columns), result.size * inner // 12 + left.size + right.size)
    if len(pieces) == 1:
        multiply(left, right, result)
    elif result.ndim > 2 and len(result) == len(left) == len(right) >= 4 * len(pieces):
        parallel(lambda s: multiply(left[s], right[s], result[s]), spans(len(left), len(pieces)))
    elif rows > columns:
        parallel(lambda s: multiply(left[..., s, :], right, result[..., s, :]), pieces)
    else:
        parallel(lambda s: multiply(left, right[..., s], result[..., s]), pieces)
    return result


def widened(columns: int) -> int:
    """The width at which products are soonest done, if columns may be added."""
    wider = -(-columns // _PAIR) * _PAIR
    return wider if favours_small_products() and columns > _PAIR // 2 else columns


def summed_products(left: Array, right: Array, out: Array | None = None) -> Array:
    """`gemm` for a weight gradient: the inner axis runs over the positions of a batch."""
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    is_row_major = right.strides[-1] == right.itemsize
    if inner * rows * columns <= SMALL_PRODUCT or inner == 1 or not favours_small_products():
        return gemm(left, right, out)
    is_small = rows * columns <= _SMALL_RESULT
    if is_row_major and inner * columns <= (_IN_PLACE // (1 + (inner > 3 * _RUN))):
        return _shared(lambda a, b, c: _multiply(a, b[..., None, :, :], c), left, right, out)
    if is_small:
        return _shared(_in_short_runs, left, right, out)
    if inner <= _SHALLOW:
        return _shared(_rearranged, left, right, out)
    return gemm(left, right, out)


def _rearranged(left: Array, right: Array, out: Array) -> None:
    for index in np.ndindex(out.shape[:-2]):
        Panels(right[index], lazy=True).times(contiguous(left[index]), out[index])


def _in_short_runs(left: Array, right: Array, out: Array) -> None:
    for index in np.ndindex(out.shape[:-2]) if out.size > _CACHED // 4 else [()]:
        stacked_products(left[index][..., None, :, :], right[index][..., None, :, :], out[index])


def stacked_products(left: Array, right: Array, out: Array) -> None:
    """The sum of (..., S, M, K) times (..., S, K, N) over S, for a result that is small."""
    for index, (lefts, rights) in enumerate(_runs(left, right, max(1, _CACHED // out.size))):
        term = empty(out.shape) if index else out
        count = prod(lefts.shape[-4:-2])
        products = term[..., None, None, :, :]
        if count > 1:
            products = empty((*lefts.shape[:-1], out.shape[-1]))
        if favours_small_products() and lefts.shape[-1] > 1:
            _multiply(lefts, rights[..., None, :, :], products)
        else:
            gemm(lefts, rights, products)
        if count > 1:
            summed(products.reshape(*out.shape[:-2], count, *out.shape[-2:]), term)
        if index:
            do(np.add, out, term, out=out)


def _runs(left: Array, right: Array, most: int) -> Iterator[tuple[Array, Array]]:
    """Cut the inner axis into runs: (..., sheets, runs, M, length) and its partner, a few at once."""
    *leading, stack, rows, inner = left.shape
    columns = right.shape[-1]
    longest = max(_RUN, SMALL_PRODUCT // (rows * columns)) if favours_small_products() else inner
    count = -(-inner // longest)
    step, longer = divmod(inner, count)
    for start, runs, length in (0, longer, step + 1), (longer * (step + 1), count - longer, step):
        span = slice(start, start + runs * length)
        lefts = left[..., span].reshape(*leading, stack, rows, runs, length).swapaxes(-2, -3)
        rights = right[..., span, :].reshape(*leading, stack, runs, length, columns)
        for part in spans(runs, -(-runs // most)) if runs else ():
            for sheet in spans(stack, -(-stack // max(1, most // runs))):
                yield lefts[..., sheet, part, :, :], rights[..., sheet, part, :, :]


def summed(terms: Array, out: Array | None = None) -> Array:
    """The sum of each stack of matrices."""
    *leading, count, rows, columns = terms.shape
    if out is not None and not out[(0,) * len(leading)].flags.c_contiguous:
        return put(out, summed(terms))
    out = empty((*leading, rows, columns)) if out is None else out
    flat = terms.reshape(*leading, count, -1)
    do(np.matmul, constant(1, count), flat, out=out.reshape(*leading, -1))
    return out


def is_thin(rows: int, inner: int, columns: int) -> bool:
    """Whether the left side and the result are much smaller than the right side."""
    return rows > 1 and 2 * rows * (inner + columns) <= inner * columns >= _IN_PLACE


def thin_product(left: Array, right: Array, out: Array | None = None) -> Array:
    """A few rows times a large matrix, which is read once and where it lies."""
    out = empty((*left.shape[:-1], right.shape[-1])) if out is None else out
    if right.strides[-2] == right.itemsize:
        copy_into(out, Panels(left.mT).times(right.mT).mT)
    elif right.ndim == 2 and favours_small_products():
        _shared(_streamed, left, right, out)
    else:
        gemm(left, right, out)
    return out


def _streamed(left: Array, right: Array, out: Array) -> None:
    for columns in spans(out.shape[1], -(-2 * out.size // _CACHED)):
        total, term = empty((2, *out[:, columns].shape))
        for start in range(0, len(right), _STREAMS):
            rows = slice(start, start + _STREAMS)
            apply_small(left[:, rows], right[rows, columns], term if start else total)
            if start:
                do(np.add, total, term, out=total)
        put(out[:, columns], total)


def apply_small(matrix: Array, source: Array, out: Array) -> Array:
    """A matrix of a few rows and columns, times each of some very wide ones."""
    step = SMALL_PRODUCT // max(matrix.size, 32) // _PANEL * _PANEL or 1
    count, rest = divmod(source.shape[-1], step)
    if count:
        sources, results = (
            array[..., : count * step].reshape(*array.shape[:-1], count, step).swapaxes(-2, -3)
            for array in (source, out)
        )
        do(np.matmul, matrix, sources, out=results)
    if rest:
        do(np.matmul, matrix, source[..., -rest:], out=out[..., -rest:])
    return out


class _Piece(NamedTuple):
    inner: slice
    start: int  # Its first column.
    panels: Array  # (..., panels, inner, columns of one panel)


class Panels:
    """The right-hand side (..., K, N) of many products, stored as narrow contiguous panels."""

    def __init__(
        self,
        matrix: Array,
        arrange: Callable[[Array], Array] | None = None,
        *,
        worthwhile: bool = True,
        lazy: bool = False,
    ) -> None:
        """`arrange` makes the stored array from a view of the matrix, and may add leading axes.

        If `lazy`, each product copies a few panels at a time, which then stay in the cache.
        """
        self.inner, self.columns = matrix.shape[-2:]
        self._width = _PANEL * max(1, 128 // self.inner)
        self._matrix: Array | None = None
        self._pieces: list[_Piece] = []
        if not (worthwhile and favours_small_products() and self.inner > 1):
            self._matrix = arrange(matrix) if arrange else matrix
        elif lazy:
            self._pieces = list(self._cut(matrix))
        else:
            store, pieces = arrange or contiguous, list(self._cut(matrix))
            # A few pieces are each shared between the threads.
            each = parallel if len(pieces) > 3 else map
            self._pieces = list(each(lambda p: p._replace(panels=store(p.panels)), pieces))

    def times(self, left: Array, out: Array | None = None) -> Array:
        """`left @ self` on the free threads, where each row of `left` is contiguous."""
        if self._matrix is not None:
            return gemm(left, self._matrix, out)
        result = empty((*left.shape[:-1], self.columns)) if out is None else out
        rows, count = left.shape[-2], -(-self.columns // self._width)
        threads = len(shares(max(rows, count), result.size * left.shape[-1] // 16))
        whole = slice(None)
        if threads == 1:
            jobs = [(whole, whole, slice(0, count))]
        elif left.ndim > 2 and len(left) == len(self._pieces[0].panels) >= 4 * threads:
            jobs = [(sheets, whole, slice(0, count)) for sheets in spans(len(left), threads)]
        elif rows < self.columns and (count % threads == 0 or count > max(threads, rows // 12)):
            jobs = [(whole, whole, panels) for panels in spans(count, min(count, threads))]
        else:
            jobs = [(whole, span, slice(0, count)) for span in spans(rows, min(rows, threads))]
        parallel(lambda job: self._times(left, result, *job), jobs)
        return result

    def _cut(self, matrix: Array) -> Iterator[_Piece]:
        for start, count, width in _panel_runs(self.columns, self._width):
            columns = matrix[..., start : start + count * width]
            blocks = columns.reshape(*matrix.shape[:-1], count, width).swapaxes(-2, -3)
            for inner in spans(self.inner, -(-self.inner // _DEEPEST)):
                yield _Piece(inner, start, blocks[..., inner, :])

    def _times(self, left: Array, out: Array, sheets: slice, rows: slice, wanted: slice) -> None:
        """One thread's part: of the first axis, of the rows, and of the panels."""
        left, out = left[sheets][..., rows, :], out[sheets][..., rows, :]
        most = max(
            1, _CACHED * (1 + (left.shape[-2] <= 16)) // (self._pieces[0].inner.stop * self._width)
        )
        for first in range(wanted.start, wanted.stop, most):
            for inner, start, panels in self._pieces:
                before = start // self._width
                low, high = (max(0, i - before) for i in (first, min(first + most, wanted.stop)))
                group = panels[sheets][..., low:high, :, :]
                if group.size:
                    start += low * self._width
                    target = out[..., start : start + group.shape[-3] * group.shape[-1]]
                    term = empty(target.shape) if inner.start else target
                    _multiply(left[..., inner], _packed(group), term)
                    if inner.start:
                        do(np.add, target, term, out=target)


def _panel_runs(columns: int, width: int) -> list[tuple[int, int, int]]:
    """The first column, number and width of each run of panels."""
    count, rest = divmod(columns, width)
    if count and 0 < rest <= width // 2:
        count, rest = count - 1, rest + width
    return [run for run in ((0, count, width), (count * width, 1, rest)) if run[1] * run[2]]


def _packed(panels: Array) -> Array:
    return panels if panels[(0,) * (panels.ndim - 2)].flags.c_contiguous else contiguous(panels)


@lru_cache(4096)
def _rows_at_once(rows: int, most: int) -> int:
    """A divisor, which saves a call for the rest, or else a multiple of the kernel's six rows."""
    if rows <= most:
        return rows
    divisors = [n for n in range(most, most // 2, -1) if rows % n == 0 and n >= 6]
    return divisors[0] if divisors else most - most % 6 or most


def in_row_blocks(left: Array, right: Array, out: Array, rows: int) -> None:
    """A tall matrix times a small one, in products of at most so many rows."""
    _multiply(left, right[None], out, rows)


def _multiply(left: Array, panels: Array, out: Array, tallest: int = SMALL_PRODUCT) -> None:
    """(..., M, K) times (..., panels, K, width), in products that count as small."""
    count, inner, width = panels.shape[-3:]
    rows = left.shape[-2]
    step = max(1, min(tallest, SMALL_PRODUCT // (inner * width)))
    step = min(step, _STREAMS) if out.strides[-2] > 2048 else step
    step = _rows_at_once(rows, step)
    whole = rows - rows % step
    runs = [slice(None)]
    if whole < rows and panels.ndim > 3 and len(panels) == len(left):
        # The last rows should find the panels still in the cache.
        runs = spans(len(panels), min(len(panels), -(-panels.size // _CACHED)))
    for run in runs:
        for span, size in ((slice(whole), step), (slice(whole, rows), rows - whole)):
            if size:
                lefts, results = left[run][..., span, :], out[run][..., span, :]
                blocks = lefts.reshape(*lefts.shape[:-2], -1, 1, size, inner)
                results = results.reshape(*results.shape[:-2], -1, size, count, width)
                do(np.matmul, blocks, panels[run][..., None, :, :, :], out=results.swapaxes(-2, -3))
