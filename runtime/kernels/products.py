"""Few rows times weights that are used once, and so are best read where they lie."""

from functools import reduce

import numpy as np

from ..arrays import Array, empty
from ..tape import do, put
from ..threads import parallel, shares, spans
from .copying import add_into, contiguous, copy_into
from .gemm import CACHED, WIDE_ROWS, apply_small, effort, favours_small_products, gemm, shared
from .panels import WORTH_PANELS, Panels
from .sums import stacked_products

_LARGE = 80_000  # Weights.
_SHORT = 128  # A side of the weights that is too short to repay `thin_product`.
_DOT_PRODUCTS = 1200  # The largest result that OpenBLAS finds by dot products, without a copy.


def product(rows: Array, matrix: Array) -> Array:
    """Rows times weights that change before they are used again."""
    inner, columns = matrix.shape
    if len(rows) > 1 and columns <= _SHORT and inner >= 16 * max(len(rows), _SHORT):
        return _deep_product(rows, matrix)
    if inner > _SHORT and is_thin(len(rows), inner, columns):
        return thin_product(rows, matrix)
    is_brief = 1 < len(rows) <= WORTH_PANELS and inner <= _SHORT and columns >= 16 * _SHORT
    if is_brief and matrix.strides[1] == matrix.itemsize and favours_small_products():
        return shared(apply_small, rows, matrix, None)
    lazy = len(rows) <= columns
    return Panels(matrix, worthwhile=len(rows) > WORTH_PANELS, lazy=lazy).times(rows)


def _deep_product(left: Array, right: Array) -> Array:
    """For a small result, each thread takes a run of the inner axis."""
    runs = shares(len(right), effort(left, right, len(left) * right.shape[1]))
    terms = empty((len(runs), right.shape[1], len(left)))

    def multiply(index: int) -> None:
        sides = right[runs[index]].T, left[:, runs[index]].T
        if terms[index].size <= _DOT_PRODUCTS:
            stacked_products(sides[0][None], sides[1][None], terms[index])
        else:
            gemm(*sides, out=terms[index])

    parallel(multiply, range(len(runs)))
    return contiguous(reduce(lambda a, b: add_into(a, a, b), terms).T)


def is_thin(rows: int, inner: int, columns: int) -> bool:
    """Whether the left side and the result are much smaller than the right side."""
    return rows > 1 and 2 * rows * (inner + columns) <= inner * columns >= _LARGE


def thin_product(left: Array, right: Array, out: Array | None = None) -> Array:
    """A few rows times a large matrix, which is read once and where it lies."""
    out = empty((*left.shape[:-1], right.shape[-1])) if out is None else out
    if right.strides[-2] == right.itemsize:
        copy_into(out, Panels(left.mT).times(right.mT, empty(out.mT.shape)).mT)
    elif right.ndim == 2 and len(left) <= WORTH_PANELS and favours_small_products():
        shared(_streamed, left, right, out)
    else:
        Panels(right, lazy=True).times(left, out)
    return out


def _streamed(left: Array, right: Array, out: Array) -> None:
    for columns in spans(out.shape[1], -(-2 * out.size // CACHED)):
        total, term = empty((2, *out[:, columns].shape))
        for start in range(0, len(right), WIDE_ROWS):
            rows = slice(start, start + WIDE_ROWS)
            apply_small(left[:, rows], right[rows, columns], term if start else total)
            if start:
                do(np.add, total, term, out=total)
        put(out[:, columns], total)
