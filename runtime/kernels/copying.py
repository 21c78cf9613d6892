"""Copies between arrays whose axes lie in different orders."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ..arrays import Array, empty
from ..tape import do, put
from ..threads import parallel, shares, spans

_BLOCK = 1 << 16  # Elements that stay in the cache while they are read across their grain.
_SHORT = 10


def copy_into(target: Array, source: Array) -> None:
    """`target[...] = source`, on the free threads and in blocks if it is a transposition."""
    if target.size <= _BLOCK:
        put(target, source)
        return
    axes = [axis for axis, size in enumerate(target.shape) if size > 1]
    written, read = (min(axes, key=lambda axis: abs(a.strides[axis])) for a in (target, source))
    inner = {written, read}
    # Cut the longest axis, and an innermost one only if nothing else is long enough.
    axis = max(axes, key=lambda axis: target.shape[axis] / (16 if axis in inner else 1))
    # NumPy's loop runs along the target's innermost axis. If that is short, step along it here.
    lanes: list[tuple[slice, ...]] = [()]
    if written != read and target.shape[written] < _SHORT and written != axis:
        before = (slice(None),) * ((written or axis) - 1)
        lanes = [(*before, slice(lane, lane + 1)) for lane in range(target.shape[written])]
    target, source = target.swapaxes(axis, 0), source.swapaxes(axis, 0)
    step = len(target) if len(inner) == 1 else max(1, _BLOCK * len(target) // target.size)

    def copy(rows: slice) -> None:
        for start in range(rows.start, rows.stop, step):
            block = slice(start, min(start + step, rows.stop))
            for lane in lanes:
                put(target[block, *lane], source[block, *lane])

    parallel(copy, shares(len(target), target.size))


def put_runs(target: Array, source: Array) -> None:
    """`put`. As single elements of raw bytes, short runs are copied twice as fast."""
    if target.strides[-1] == source.strides[-1] == target.itemsize and target.shape[-1] > 1:
        raw = np.dtype((np.void, target.shape[-1] * target.itemsize))
        target, source = target.view(raw), source.view(raw)
    put(target, source)


def zeros(shape: Sequence[int]) -> Array:
    flat = empty((prod(shape),))
    parallel(lambda share: put(flat[share], 0), shares(len(flat), len(flat)))
    return flat.reshape(shape)


def add_into(out: Array, first: Array, second: Array) -> Array:
    """`np.add` on the free threads."""
    pieces = len(shares(max(out.shape, default=1), 2 * out.size))
    if pieces == 1:
        do(np.add, first, second, out=out)
        return out
    # The outermost axis that is long enough to be cut evenly.
    axis = max(range(out.ndim), key=lambda i: (min(out.shape[i], 4 * pieces), out.strides[i]))
    a, b, c = (array.swapaxes(0, axis) for array in (first, second, out))
    parallel(lambda s: do(np.add, a[s], b[s], out=c[s]), spans(len(c), pieces))
    return out


def contiguous(array: Array) -> Array:
    if array.flags.c_contiguous:
        return array
    copy = empty(array.shape)
    copy_into(copy, array)
    return copy
