"""Matrix products, cut up to suit the threads and the BLAS."""

import numpy as np

from ..arrays import Array, empty
from ..threads import parallel, shares


def gemm(left: Array, right: Array, out: Array | None = None) -> Array:
    """(..., M, K) times (..., K, N), on the free threads."""
    rows, columns = left.shape[-2], right.shape[-1]
    result = empty((*left.shape[:-1], columns)) if out is None else out
    work = result.size * left.shape[-1] // 12 + left.size + right.size
    pieces = shares(max(rows, columns), work)
    if len(pieces) == 1:
        return np.matmul(left, right, out=result)
    if rows > columns:
        parallel(lambda s: np.matmul(left[..., s, :], right, out=result[..., s, :]), pieces)
    else:
        parallel(lambda s: np.matmul(left, right[..., s], out=result[..., s]), pieces)
    return result


SMALL_PRODUCT = 1
