"""Plain NumPy expressions, run on the free threads in blocks that stay in the cache."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ..arrays import Array, empty
from ..threads import parallel, shares

R = TypeVar("R")

_BLOCK = 1 << 16  # Elements. Smaller blocks spend their time waiting for the interpreter's lock.
_MULTIPLY_ADDS_PER_ELEMENT = 30  # What a GEMM does in the time of one element of a simple pass.


def blockwise(function: Callable[..., R], *arrays: Array) -> list[R]:
    """Call `function` on matching runs of the arrays' rows. The first array sets their length."""
    first = arrays[0]
    if first.size <= _BLOCK:
        return [function(*arrays)]
    step = max(1, _BLOCK * len(first) // first.size)

    def run(share: slice) -> list[R]:
        starts = range(share.start, share.stop, step)
        return [function(*(a[i : min(i + step, share.stop)] for a in arrays)) for i in starts]

    return [result for run_ in parallel(run, shares(len(first), first.size)) for result in run_]


def product(a: Array, b: Array) -> Array:
    """`a @ b` for matrices, with the rows of `a` shared among the free threads."""
    out = empty((len(a), b.shape[1]))
    rows = shares(len(a), a.size * b.shape[1] // _MULTIPLY_ADDS_PER_ELEMENT)
    parallel(lambda share: np.matmul(a[share], b, out=out[share]), rows)
    return out


def row_sums(matrix: Array) -> Array:
    """Several times as fast as `sum`, above all for short rows."""
    sums: Array = matrix @ np.ones(matrix.shape[1], np.float32)
    return sums


def column_sums(matrix: Array) -> Array:
    return row_sums(matrix.T)


def add_rows(target: Array, indices: Array, rows: Array) -> None:
    """`target[indices] += rows` for matrices, where an index may repeat."""
    width = target.shape[1]
    if width >= 256:  # Rows this long cost more than a step of a Python loop.
        for index, row in zip(indices.tolist(), rows, strict=True):
            target[index] += row
    else:
        positions = indices[:, None] * width + np.arange(width)
        np.add.at(target.reshape(-1), positions.ravel(), rows.ravel())
