"""Matrix products, cut up to suit the threads and the BLAS.

With AVX-512, OpenBLAS multiplies small row-major matrices where they lie, without first copying
them into its own order. That is about 1.5 times as fast, so large products are cut up.
"""

from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from ..arrays import Array, empty
from ..tape import do
from ..threads import blas_libraries, parallel, shares, spans

SMALL_PRODUCT = 10**6  # The most multiply-adds that OpenBLAS takes as small.
PANEL = 64  # Columns that its small kernel holds in registers, for 6 rows.
_PAIR = 32  # It is about half as fast on a width that does not fill pairs of vectors.
CACHED = 1 << 17  # Elements of the panels that one call goes over again and again.
_WIDE = 512  # Columns from which each row is a stream of its own to the prefetcher.
WIDE_ROWS = 60  # Rows of a wide matrix that one product may read or write in the memory.


@cache
def favours_small_products() -> bool:
    kinds = {library.get("architecture") for library in blas_libraries().info()}
    return not kinds.isdisjoint(("SkylakeX", "Cooperlake", "SapphireRapids"))


def gemm(left: Array, right: Array, out: Array | None = None) -> Array:
    """(..., M, K) times (..., K, N), on the free threads."""
    return shared(_multiply, left, right, out)


def _multiply(left: Array, right: Array, out: Array) -> None:
    # With an inner axis of 1, matmul would not call BLAS.
    do(np.multiply if left.shape[-1] == 1 else np.matmul, left, right, out=out)


def shared(
    multiply: Callable[[Array, Array, Array], object], left: Array, right: Array, out: Array | None
) -> Array:
    """Cut a product into one for each free thread."""
    rows, columns = left.shape[-2], right.shape[-1]
    result = empty((*left.shape[:-1], columns)) if out is None else out
    pieces = shares(max(rows, columns), effort(left, right, result.size))
    if len(pieces) == 1:
        multiply(left, right, result)
    elif left.ndim == right.ndim > 2 and len(left) == len(right) >= 4 * len(pieces):
        parallel(lambda s: multiply(left[s], right[s], result[s]), spans(len(left), len(pieces)))
    elif rows > columns:
        parallel(lambda s: multiply(left[..., s, :], right, result[..., s, :]), pieces)
    else:
        parallel(lambda s: multiply(left, right[..., s], result[..., s]), pieces)
    return result


def effort(left: Array, right: Array, results: int) -> int:
    """The elements of a simple pass that take as long as this product."""
    inner: int = left.shape[-1]
    return results * inner // 12 + (left.size + right.size) // 3


def slowness(columns: int) -> float:
    """How much longer a multiply-add takes in a product of this width than in the best."""
    filled = max(-(-columns // _PAIR), 1.2) * _PAIR
    return filled / columns if favours_small_products() else 1


def apply_small(matrix: Array, source: Array, out: Array) -> Array:
    """A matrix of a few rows and columns, times each of some very wide ones."""
    step = SMALL_PRODUCT // max(matrix.size, 32) // PANEL * PANEL or 1
    count, rest = divmod(source.shape[-1], step)
    if count:
        sources, results = (
            array[..., : count * step].reshape(*array.shape[:-1], count, step).swapaxes(-2, -3)
            for array in (source, out)
        )
        _multiply(matrix, sources, results)
    if rest:
        _multiply(matrix, source[..., -rest:], out[..., -rest:])
    return out


@lru_cache(4096)
def _rows_at_once(rows: int, most: int) -> int:
    """A divisor, which saves a call for the rest, or else a multiple of the kernel's six rows."""
    if rows <= most:
        return rows
    divisors = [n for n in range(most, most // 2, -1) if rows % n == 0 and n >= 6]
    return divisors[0] if divisors else most - most % 6 or most


def small_products(left: Array, panels: Array, out: Array, tallest: int | None = None) -> None:
    """(..., M, K) times (..., panels, K, width), in products that count as small."""
    count, inner, width = panels.shape[-3:]
    rows = left.shape[-2]
    step = max(1, min(tallest or rows, SMALL_PRODUCT // (inner * width)))
    if out.strides[-2] > _WIDE * out.itemsize:
        step = min(step, WIDE_ROWS)
    step = _rows_at_once(rows, step)
    whole = rows - rows % step
    runs = [slice(None)]
    if whole < rows and panels.ndim - 1 == left.ndim > 2 and len(panels) == len(left):
        # The last rows should find the panels still in the cache.
        runs = spans(len(panels), min(len(panels), -(-panels.size // CACHED)))
    for run in runs:
        for span, size in ((slice(whole), step), (slice(whole, rows), rows - whole)):
            if size:
                lefts, results = left[run][..., span, :], out[run][..., span, :]
                blocks = lefts.reshape(*lefts.shape[:-2], -1, 1, size, inner)
                results = results.reshape(*results.shape[:-2], -1, size, count, width)
                do(np.matmul, blocks, panels[run][..., None, :, :, :], out=results.swapaxes(-2, -3))
