"""Arithmetic with one number for each channel, on arrays whose last axis is the channels.

NumPy is slow on short rows, so arrays are seen as rows of many positions, and the numbers are
repeated to that length.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import TypeVar

import numpy as np

from ..arrays import Array, empty, frozen, reuse
from ..threads import BLOCK, parallel, shares

T = TypeVar("T")

_ROW = 2048  # Elements in a row, if the positions divide that way.


@lru_cache(1024)
def _row_length(positions: int, channels: int) -> int:
    wanted = -(-_ROW // channels)
    divisors = [n for n in range(1, min(positions, 4 * wanted) + 1) if positions % n == 0]
    return channels * next((n for n in divisors if n >= wanted), divisors[-1])


def as_rows(array: Array) -> Array:
    channels = array.shape[-1]
    return array.reshape(-1, _row_length(array.size // channels, channels))


def repeated(numbers: Array, rows: Array) -> Array:
    # NumPy would give up the interpreter's lock for this copy, and then have to wait for it.
    row = numbers.astype(np.float32, copy=False).tobytes() * (rows.shape[-1] // len(numbers))
    return np.frombuffer(row, np.float32)


@cache
def _constant(value: float, bits: int) -> Array:
    return frozen(np.full(1 << bits, value, np.float32))


def constant(value: float, length: int) -> Array:
    """`maximum(x, constant(0, n))` is several times as fast as `maximum(x, 0)`."""
    return _constant(value, length.bit_length())[:length]


def in_blocks(function: Callable[[slice], T], rows: Array, arrays: int = 3) -> list[T]:
    """Call a function on runs of rows, on the free threads; shorter runs for more arrays."""
    step = max(1, 4 * BLOCK * len(rows) // max(1, arrays * rows.size))
    if step >= len(rows):
        return [function(slice(0, len(rows)))]

    def run(share: slice) -> list[T]:
        starts = range(share.start, share.stop, step)
        return [function(slice(start, min(start + step, share.stop))) for start in starts]

    return [result for results in parallel(run, shares(len(rows), rows.size)) for result in results]


def column_sums(rows: Array, weights: Array | None = None) -> Array:
    sums: Array = (
        constant(1, len(rows)) @ rows if weights is None else np.einsum("ij,ij->j", rows, weights)
    )
    return sums


def _by_channel(sums: Sequence[Array], channels: int) -> Array:
    """Add up the `column_sums` of several blocks, in double precision."""
    total: Array = np.add.reduce(np.concatenate(sums).reshape(-1, channels), dtype=np.float64)
    return total


def channel_sums(array: Array, weights: Array | None = None) -> Array:
    """For each channel, the sum of `array`, or of `array * weights`."""
    rows = as_rows(array)
    others = None if weights is None else as_rows(weights)
    sums = parallel(
        lambda share: column_sums(rows[share], None if others is None else others[share]),
        shares(len(rows), rows.size // 4),
    )
    return _by_channel(sums, array.shape[-1])


def paired_sums(array: Array, weights: Array, signs: Array | None = None) -> tuple[Array, Array]:
    """The array, masked `where_positive`, and both its `channel_sums`, in one pass over memory."""
    masked = array if signs is None else reuse(array)
    rows, others, results = as_rows(array), as_rows(weights), as_rows(masked)
    gates = None if signs is None else as_rows(signs)

    def measure(block: slice) -> tuple[Array, Array]:
        if gates is not None:
            where_positive(rows[block], gates[block], results[block])
        return column_sums(results[block]), column_sums(results[block], others[block])

    blocks = in_blocks(measure, rows, arrays=2 + (signs is not None) - (weights is array))
    sums: Array = np.array(blocks).reshape(len(blocks), 2, -1, array.shape[-1])
    return masked, sums.sum((0, 2), dtype=np.float64)


def combination(first: Array, gain: Array, second: Array, other_gain: Array, shift: Array) -> Array:
    """`first * gain + second * other_gain + shift`, written over `first` if it is writeable."""
    out = reuse(first)
    firsts, seconds, results = as_rows(first), as_rows(second), as_rows(out)
    gains, other_gains, shifts = (
        repeated(numbers, firsts) for numbers in (gain, other_gain, shift)
    )

    def combine(block: slice) -> None:
        result = np.multiply(firsts[block], gains, out=results[block])
        result += shifts
        result += np.multiply(seconds[block], other_gains, out=empty(result.shape))

    in_blocks(combine, firsts)
    return out


def affine(
    array: Array,
    scale: Array | None,
    shift: Array | None,
    *,
    rectify: bool = False,
    out: Array | None = None,
) -> Array:
    """`array * scale + shift`, then perhaps a ReLU. By default, written over the array."""
    out = reuse(array) if out is None else out
    rows, results = as_rows(array), as_rows(out)
    steps: list[tuple[np.ufunc, Array]] = [
        (operation, repeated(numbers, rows))
        for operation, numbers in ((np.multiply, scale), (np.add, shift))
        if numbers is not None
    ]
    if rectify:
        steps.append((np.maximum, constant(0, rows.shape[1])))

    def run(block: slice) -> None:
        source, result = rows[block], results[block]
        for operation, row in steps:
            source = operation(source, row, out=result)

    in_blocks(run, rows, arrays=2)
    return out


class Epilogue:
    """Adds a bias and perhaps applies a ReLU, in place, on a box of a (spatial..., N, C) array."""

    def __init__(self, bias: Array | None, rectify: bool) -> None:
        self._bias = bias
        self._rectify = rectify
        self._repeats: dict[int, Array] = {}

    def __call__(self, box: Array) -> None:
        if self._bias is None and not self._rectify:
            return
        channels = box.shape[-1]
        lines = 1 if box.flags.c_contiguous else len(box)
        length = _row_length(box.size // lines // channels, channels)
        rows = box.reshape(lines, -1, length)
        if self._bias is not None:
            if length not in self._repeats:
                self._repeats[length] = repeated(self._bias, rows)
            rows += self._repeats[length]
        if self._rectify:
            np.maximum(rows, constant(0, length), out=rows)


def where_positive(diff: Array, signs: Array, out: Array) -> Array:
    """`diff` where `signs` is positive, and 0 elsewhere: the gradient of a ReLU."""
    return np.multiply(diff, np.greater(signs, 0, out=empty(signs.shape, bool)), out=out)
