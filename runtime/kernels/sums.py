"""Products that sum over the positions of a batch, as the gradients of weights do."""

from collections.abc import Callable, Iterator
from math import prod

import numpy as np

from ..arrays import Array, empty
from ..tape import do, put
from ..threads import spans
from .channels import constant
from .gemm import CACHED, PANEL, SMALL_PRODUCT, favours_small_products, gemm, shared, small_products
from .panels import Panels, as_panels, panel_runs, row_major

_SMALL_RESULT = 1 << 16  # Elements of a result that is cheap to add up from several products.
_RUN = 128  # The inner axis of each of those.
_HELD = 8192  # Elements of a right-hand side that stay in the fastest cache.
_IN_PLACE = 80_000  # Elements of a right-hand side that needs no panels,
_NARROW = 256  # if it has no more columns than this.
_SHALLOW = 1024  # Up to this inner axis, small products beat a large one with a transposed side.


def summed_products(left: Array, right: Array, out: Array | None = None) -> Array:
    """`gemm`, where the left side is usually a transposed view."""
    method = _method(left, right)
    return shared(method, left, right, out) if method else gemm(left, right, out)


def left_side(left: Array, right: Array) -> Array:
    """In the form that `summed_products` would give it, so that several can share that work."""
    return row_major(left) if _method(left, right) is _with_panels else left


def _method(left: Array, right: Array) -> Callable[[Array, Array, Array], None] | None:
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    is_row_major = right.strides[-1] == right.itemsize
    if inner * rows * columns <= SMALL_PRODUCT or inner == 1 or not favours_small_products():
        return None
    room = _IN_PLACE if inner <= 3 * _RUN else _IN_PLACE // 2
    is_narrow = columns <= _NARROW and (rows <= 2 * _NARROW or inner <= _RUN)
    if is_row_major and is_narrow and inner * columns <= room:
        return _in_place
    if rows * columns <= _SMALL_RESULT:
        return _in_short_runs
    return _with_panels if inner <= _SHALLOW else None


def _in_place(left: Array, right: Array, out: Array) -> None:
    """Narrow panels leave room for tall products, which a transposed left side favours."""
    for start, count, width in panel_runs(right.shape[-1], PANEL * max(1, _RUN // right.shape[-2])):
        columns = slice(start, start + count * width)
        small_products(left, as_panels(right[..., columns], width), out[..., columns])


def _with_panels(left: Array, right: Array, out: Array) -> None:
    for index in np.ndindex(out.shape[:-2]):
        Panels(right[index], lazy=True).times(row_major(left[index]), out[index])


def _in_short_runs(left: Array, right: Array, out: Array) -> None:
    for index in np.ndindex(out.shape[:-2]) if out.size > CACHED // 4 else [()]:
        stacked_products(left[index][..., None, :, :], right[index][..., None, :, :], out[index])


def stacked_products(left: Array, right: Array, out: Array) -> None:
    """The sum of (..., S, M, K) times (..., S, K, N) over S, for a result that is small."""
    for index, (lefts, rights) in enumerate(_runs(left, right, max(1, CACHED // out.size))):
        term = empty(out.shape) if index else out
        count = prod(lefts.shape[-4:-2])
        products = term[..., None, None, :, :]
        if count > 1:
            products = empty((*lefts.shape[:-1], out.shape[-1]))
        if favours_small_products() and lefts.shape[-1] > 1:
            _in_place(lefts, rights, products)
        else:
            gemm(lefts, rights, products)
        if count > 1:
            summed(products.reshape(*out.shape[:-2], count, *out.shape[-2:]), term)
        if index:
            do(np.add, out, term, out=out)


def _runs(left: Array, right: Array, most: int) -> Iterator[tuple[Array, Array]]:
    """Both sides as (..., sheets, runs of the inner axis, matrix), `most` products at a time."""
    *leading, stack, rows, inner = left.shape
    columns = right.shape[-1]
    longest = max(_RUN, _HELD // columns) if favours_small_products() else inner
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
