"""Products with a matrix of weights, which is the right-hand side."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from ..arrays import Array, constant_array, empty
from ..tape import do
from ..threads import parallel, shares, spans
from .copying import contiguous
from .gemm import (
    CACHED,
    PANEL,
    favours_small_products,
    gemm,
    small_products,
)

_DEEPEST = 1952  # A longer inner axis is cut, so that eight rows fit a small product.
WORTH_PANELS = 48  # Rows of a product that repay rearranging weights which change.
_IDENTITY = constant_array(np.eye(16))


class _Piece(NamedTuple):
    inner: slice
    before: int  # How many panels lie to its left.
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
        self.inner: int = matrix.shape[-2]
        self.columns: int = matrix.shape[-1]
        self._width = PANEL * max(1, 128 // self.inner)
        self._matrix: Array | None = None
        self._pieces: list[_Piece] = []
        if not (worthwhile and favours_small_products() and self.inner > 1):
            self._matrix = arrange(matrix) if arrange else matrix
        elif lazy:
            self._pieces = list(self._cut(matrix))
        else:
            store, pieces = arrange or row_major, list(self._cut(matrix))
            # A few pieces are each shared between the threads.
            each = parallel if len(pieces) > 3 else map
            self._pieces = list(each(lambda p: p._replace(panels=store(p.panels)), pieces))

    def __getitem__(self, sheets: tuple[int | slice, ...]) -> "Panels":
        """Some of a stack's matrices."""
        part = copy(self)
        part._matrix = None if self._matrix is None else self._matrix[sheets]
        part._pieces = [piece._replace(panels=piece.panels[sheets]) for piece in self._pieces]
        return part

    def times(self, left: Array, out: Array | None = None) -> Array:
        """`left @ self` on the free threads."""
        if self._matrix is not None:
            return gemm(left, self._matrix, out)
        result = empty((*left.shape[:-1], self.columns)) if out is None else out
        rows, last = left.shape[-2], self._pieces[-1]
        count = last.before + last.panels.shape[-3]
        threads = len(shares(max(rows, count), result.size * left.shape[-1] // 16))
        whole, stack = slice(None), self._pieces[0].panels
        if threads == 1:
            jobs = [(whole, whole, slice(0, count))]
        elif stack.ndim - 1 == left.ndim > 2 and len(left) == len(stack) >= 4 * threads:
            jobs = [(sheets, whole, slice(0, count)) for sheets in spans(len(left), threads)]
        elif rows < self.columns and self._deals_panels(count, threads, rows):
            jobs = [(whole, whole, panels) for panels in spans(count, threads)]
        else:
            jobs = [(whole, span, slice(0, count)) for span in spans(rows, min(rows, threads))]
        parallel(lambda job: self._times(left, result, *job), jobs)
        return result

    def _deals_panels(self, count: int, threads: int, rows: int) -> bool:
        """The last two may overlap. With more panels than threads, the last thread gets both."""
        if count <= threads:
            return self.columns == threads * self._width
        return count % threads == 0 or count > rows // 12

    def _cut(self, matrix: Array) -> Iterator[_Piece]:
        before = 0
        for start, count, width in panel_runs(self.columns, self._width):
            blocks = as_panels(matrix[..., start : start + count * width], width)
            for inner in spans(self.inner, -(-self.inner // _DEEPEST)):
                yield _Piece(inner, before, start, blocks[..., inner, :])
            before += count

    def _times(self, left: Array, out: Array, sheets: slice, rows: slice, wanted: slice) -> None:
        """One thread's part: of the first axis, of the rows, and of the panels."""
        left, out = left[sheets][..., rows, :], out[sheets][..., rows, :]
        room = 2 * CACHED if left.shape[-2] <= 16 else CACHED  # So few rows leave more of it.
        most = max(1, room // (self._pieces[0].inner.stop * self._width))
        for first in range(wanted.start, wanted.stop, most):
            for inner, before, start, panels in self._pieces:
                low, high = (max(0, i - before) for i in (first, min(first + most, wanted.stop)))
                group = panels[sheets][..., low:high, :, :]
                if group.size:
                    start += low * self._width
                    target = out[..., start : start + group.shape[-3] * group.shape[-1]]
                    term = empty(target.shape) if inner.start else target
                    small_products(left[..., inner], _packed(group), term)
                    if inner.start:
                        do(np.add, target, term, out=target)


def as_panels(matrix: Array, width: int) -> Array:
    """A view (..., panels, K, width)."""
    return matrix.reshape(*matrix.shape[:-1], -1, width).swapaxes(-2, -3)


def panel_runs(columns: int, width: int) -> list[tuple[int, int, int]]:
    """The first column, number and width of each run of panels.

    BLAS is quicker on whole vectors than on fewer columns, so the last may overlap the one before.
    """
    odd = columns % PANEL
    last = next(size for size in (0, 16, 32, PANEL) if size >= odd)
    if odd < last < columns and not 32 < odd <= 40:
        return [*panel_runs(columns - odd, width), (columns - last, 1, last)]
    if 48 < columns < PANEL:
        return [(0, 1, 32), (columns - 32, 1, 32)]
    count, rest = divmod(columns, width)
    if count and 0 < rest <= width // 2:
        count, rest = count - 1, rest + width
    return [run for run in ((0, count, width), (count * width, 1, rest)) if run[1] * run[2]]


def _packed(panels: Array) -> Array:
    return panels if panels[(0,) * (panels.ndim - 2)].flags.c_contiguous else row_major(panels)


def row_major(matrices: Array) -> Array:
    """`contiguous`. A product with the identity transposes twice as fast, but makes NaN of inf."""
    *leading, rows, columns = matrices.shape
    if matrices.flags.c_contiguous or matrices.strides[-2] != matrices.itemsize or rows < 16:
        return contiguous(matrices)
    result = empty(matrices.shape)
    runs = [slice(rows - rows % 16)]
    if rows % 16:
        runs.append(slice(-16, None))  # It overlaps the block before.
    for run in runs:
        blocks = (x[..., run, :].reshape(*leading, -1, 16, columns) for x in (matrices, result))
        gemm(_IDENTITY.T, *blocks)
    return result
