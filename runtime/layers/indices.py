"""Blobs that hold labels or indices. Caffe trusts them, and reads or writes out of bounds."""

import numpy as np

from ..arrays import empty
from ..kernels.channels import in_blocks
from ..tape import do
from .base import Array, Layer


def checked_indices(
    layer: Layer, values: Array, count: int, noun: str, things: str, ignored: int | None = None
) -> Array:
    """The values as flat integers, truncated as in Caffe: each below `count`, or `ignored`."""
    values = values.reshape(-1)
    if values.size and -1 < values.min() <= values.max() < count:
        return values.astype(np.intp)
    whole = np.trunc(values)
    fits = (whole >= 0) & (whole < count)
    if ignored is not None:
        fits |= whole == ignored
    if not fits.all():
        raise layer.error(
            f"got the {noun} {values[fits.argmin()]:g}, "
            f"but its {count} {things} are numbered from 0 to {count - 1}"
        )
    indices: Array = whole.astype(np.intp)
    return indices


def flat_positions(matrix: Array, columns: Array) -> Array:
    """The flat index of one column in each row."""
    positions: Array = np.arange(0, matrix.size, matrix.shape[1]) + columns
    return positions


def take_rows(array: Array, indices: Array) -> Array:
    """`array[indices]`, for indices that are known to fit."""
    rows = empty((len(indices), *array.shape[1:]))
    # In its default mode `take` would check them again, through a buffer.
    in_blocks(lambda run: do(np.take, array, indices[run], 0, rows[run], "clip"), rows, arrays=0)
    return rows
