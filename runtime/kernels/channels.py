"""Arithmetic with one number for each channel, on arrays whose last axis is the channels.

NumPy is slow on short rows, so arrays are seen as rows of many positions, and the numbers are
repeated to that length.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import TypeVar

import numpy as np

from ..arrays import Array, constant_array, empty, reuse
from ..tape import do, put
from ..threads import BLOCK, aligned_spans, parallel, shares, spans

T = TypeVar("T")

_ROW = 2048  # Elements in a row, if the positions divide that way.


def _most_repeats(channels: int, wanted: int = _ROW) -> int:
    return 4 * -(-wanted // channels)


@lru_cache(1024)
def _row_length(positions: int, channels: int, wanted: int = _ROW) -> int:
    most = _most_repeats(channels, wanted)
    divisors = 1 + np.flatnonzero(positions % np.arange(1, min(positions, most) + 1) == 0)
    return channels * int(next(iter(divisors[4 * divisors >= most]), divisors[-1]))


def as_rows(array: Array, wanted: int = _ROW) -> Array:
    channels = array.shape[-1]
    return array.reshape(-1, _row_length(array.size // channels, channels, wanted))


def repeated(numbers: Array, length: int) -> Array:
    """The last axis, over and over."""
    *leading, channels = numbers.shape
    if length == channels:
        return numbers
    rows = put(empty((*leading, length // channels, channels)), numbers[..., None, :])
    return rows.reshape(*leading, length)


@cache
def _constant(value: float, bits: int) -> Array:
    return constant_array(np.full(1 << bits, value))


def constant(value: float, length: int) -> Array:
    """`maximum(x, constant(0, n))` is several times as fast as `maximum(x, 0)`."""
    return _constant(value, length.bit_length())[:length]


def blocks(rows: Array, arrays: int = 3) -> list[slice]:
    """Runs of rows, as many for each free thread, of which so many arrays fit the cache at once.

    With no `arrays` to keep there, each thread gets one run.
    """
    threads = len(shares(len(rows), rows.size))
    rounds = max(1, -(-arrays * rows.size // (4 * BLOCK * threads)))
    cut = spans if rows.ndim > 1 else aligned_spans
    return cut(len(rows), max(1, min(len(rows), rounds * threads)))


def in_blocks(function: Callable[[slice], T], rows: Array, arrays: int = 3) -> list[T]:
    return parallel(function, blocks(rows, arrays))


def column_sums(rows: Array, weights: Array | None = None, out: Array | None = None) -> Array:
    out = empty(rows.shape[1:]) if out is None else out
    if weights is None:
        do(np.matmul, constant(1, len(rows)), rows, out=out)
    else:
        do(np.einsum, "ij,ij->j", rows, weights, out=out)
    return out


def channel_sums(array: Array, weights: Array | None = None) -> Array:
    """For each channel, the sum of `array`, or of `array * weights`."""
    sums: Array = masked_sums(array, None, weights)[1][0]
    return sums


def masked_sums(array: Array, signs: Array | None, *factors: Array | None) -> tuple[Array, Array]:
    """The array, masked `where_positive`, and its `channel_sums` with each factor, in one pass."""
    masked = array if signs is None else reuse(array)
    rows, results = as_rows(array), as_rows(masked)
    gates = None if signs is None else as_rows(signs)
    arrays = len({id(other) for other in (array, signs, *factors) if other is not None})
    pieces = blocks(rows, arrays if signs is not None or len(factors) > 1 else 0)
    sums = empty((len(factors), len(pieces), rows.shape[1]))

    def measure(index: int) -> None:
        block = pieces[index]
        if gates is not None:
            where_positive(rows[block], gates[block], results[block])
        for factor, out in zip(factors, sums[:, index], strict=True):
            column_sums(results[block], None if factor is None else as_rows(factor)[block], out)

    parallel(measure, range(len(pieces)))
    terms = sums.reshape(
        len(factors), len(pieces) * rows.shape[1] // array.shape[-1], array.shape[-1]
    )
    totals = empty((len(factors), array.shape[-1]))
    do(np.matmul, constant(1, terms.shape[1]), terms, out=totals)
    return masked, totals


def combination(first: Array, second: Array, numbers: Array) -> Array:
    """`(first + second * numbers[1] + numbers[2]) * numbers[0]`, over `first` if writeable."""
    out = reuse(first)
    firsts, seconds, results = as_rows(first), as_rows(second), as_rows(out)
    gains, slopes, shifts = repeated(numbers, firsts.shape[1])

    def combine(block: slice) -> None:
        result = results[block]
        term = empty(result.shape) if out is first else result
        do(np.multiply, seconds[block], slopes, out=term)
        do(np.add, term, shifts, out=term)
        do(np.add, result, term if out is first else firsts[block], out=result)
        do(np.multiply, result, gains, out=result)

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
        (operation, repeated(numbers, rows.shape[1]))
        for operation, numbers in ((np.multiply, scale), (np.add, shift))
        if numbers is not None
    ]
    if rectify:
        steps.append((np.maximum, constant(0, rows.shape[1])))

    def run(block: slice) -> None:
        source, result = rows[block], results[block]
        for operation, row in steps:
            source = do(operation, source, row, out=result)

    in_blocks(run, rows, arrays=2)
    return out


class Epilogue:
    """Adds a bias and perhaps applies a ReLU, in place, on a box of a (spatial..., N, C) array."""

    def __init__(self, bias: Array | None = None, rectifies: bool = False) -> None:
        self._channels = 1 if bias is None else len(bias)
        self._bias = None if bias is None else repeated(bias, len(bias) * _most_repeats(len(bias)))
        self.rectifies = rectifies

    def __call__(self, box: Array) -> None:
        self.add_bias(box)
        self.activate(box)

    def add_bias(self, box: Array) -> None:
        if self._bias is not None:
            rows, bias = _lines(box, self._channels), self._bias
            if rows.shape[1] > len(bias):  # The lines of a box with gaps cannot be cut up.
                bias = repeated(bias[: self._channels], rows.shape[1])
            do(np.add, rows, bias[: rows.shape[1]], out=rows)

    def activate(self, box: Array) -> None:
        if self.rectifies:
            rows = _lines(box, 1)
            do(np.maximum, rows, constant(0, rows.shape[1]), out=rows)


def _lines(box: Array, channels: int) -> Array:
    """With a third axis, NumPy could not tell that it may work in place, and would copy."""
    return (
        as_rows(box.reshape(-1, channels)) if box.flags.c_contiguous else box.reshape(len(box), -1)
    )


def where_positive(diff: Array, signs: Array, out: Array) -> Array:
    """`diff` where `signs` is positive, and 0 elsewhere: the gradient of a ReLU."""
    do(np.multiply, diff, do(np.greater, signs, 0, out=empty(signs.shape, bool)), out=out)
    return out
