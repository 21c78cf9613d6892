"""Copies between arrays whose axes lie in different orders."""

import numpy as np

from ..arrays import Array, empty
from ..threads import parallel, shares

_BLOCK = 1 << 16  # Elements that stay in the cache while they are read across their grain.


def copy_into(target: Array, source: Array) -> None:
    """`target[...] = source`, on the free threads and in blocks if it is a transposition."""
    if target.size <= _BLOCK:
        target[...] = source
        return
    axes = [axis for axis, size in enumerate(target.shape) if size > 1]
    inner = {min(axes, key=lambda axis: abs(array.strides[axis])) for array in (target, source)}
    # Cut the longest axis, and an innermost one only if nothing else is long enough.
    axis = max(axes, key=lambda axis: target.shape[axis] / (16 if axis in inner else 1))
    target, source = np.moveaxis(target, axis, 0), np.moveaxis(source, axis, 0)
    step = len(target) if len(inner) == 1 else max(1, _BLOCK * len(target) // target.size)

    def copy(rows: slice) -> None:
        for start in range(rows.start, rows.stop, step):
            block = slice(start, min(start + step, rows.stop))
            target[block] = source[block]

    parallel(copy, shares(len(target), target.size))


def contiguous(array: Array) -> Array:
    if array.flags.c_contiguous:
        return array
    copy = empty(array.shape)
    copy_into(copy, array)
    return copy
