"""Helpers for layers that are written as plain NumPy expressions on matrices."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ..arrays import Array, empty
from ..tape import do
from ..threads import parallel
from .channels import blocks, constant, in_blocks

T = TypeVar("T")


def blockwise(function: Callable[..., T], *arrays: Array) -> list[T]:
    """Call `function` on matching runs of the arrays' rows, so that its temporaries stay cached."""
    return in_blocks(lambda rows: do(function, *(array[rows] for array in arrays)), arrays[0])


def block_totals(function: Callable[..., float], *arrays: Array) -> Array:
    """`blockwise`, with what each call returns in an array, where a tape can write it again."""
    pieces = blocks(arrays[0])
    totals = empty((len(pieces),), np.float64)

    def store(total: Array, *parts: Array) -> None:
        total[...] = function(*parts)

    parallel(
        lambda i: do(store, totals[i, ...], *(array[pieces[i]] for array in arrays)),
        range(len(pieces)),
    )
    return totals


def row_sums(matrix: Array) -> Array:
    """Several times as fast as `sum`, above all for short rows."""
    sums: Array = np.matmul(matrix, constant(1, matrix.shape[1]))
    return sums


def add_rows(target: Array, indices: Array, rows: Array) -> None:
    """`target[indices] += rows` for matrices, where an index may repeat."""
    width = target.shape[1]
    if width >= 512:  # Rows this long cost more than a step of a Python loop.
        for index, row in zip(indices.tolist(), rows, strict=True):
            target[index] += row
    else:
        if width % 2 == 0:  # `at` is as quick for a pair as for one number.
            target, rows, width = target.view(np.complex64), rows.view(np.complex64), width // 2
        positions = indices[:, None] * width + np.arange(width)
        np.add.at(target.reshape(-1), positions.ravel(), rows.ravel())
