"""MAX pooling of (H, W, N, C), an axis at a time, in bands of rows."""

from dataclasses import replace
from functools import lru_cache
from operator import setitem
from typing import NamedTuple

import numpy as np

from ..arrays import Array, constant_array, empty
from ..tape import do, put
from ..threads import parallel, shares, spans
from .windows import Window

LOWEST = float(np.finfo(np.float32).min)  # The maximum of a window that lies outside the input.
_BAND = 250_000  # Elements of the input that are pooled at once.


class _Axis:
    """Pools along the first axis of its arrays. Masks are (taps, ...), true for the maximum."""

    def __init__(self, window: Window, axis: int) -> None:
        self.taps = [
            window.reach(axis, tap, window.whole[axis]) for tap in range(window.kernel[axis])
        ]
        self._stride = window.stride[axis]
        # The first `stride` taps all reach different inputs.
        unreached = np.ones(window.size[axis], bool)
        for _, inputs in self.taps[: self._stride]:
            unreached[inputs] = False
        self._gaps = constant_array(np.flatnonzero(unreached), np.intp)

    def pool(self, x: Array, y: Array, won: Array | None) -> None:
        (covered, inputs), *others = self.taps
        best: Array | None = x[inputs]  # The maxima so far, until they are in `y`.
        if not others or others[0][0] != covered:
            put(y[covered], x[inputs])
            best = None
        put(y[: covered.start], LOWEST)
        put(y[covered.stop :], LOWEST)
        for tap, (outputs, inputs) in enumerate(others, 1):
            values, target = x[inputs], y[outputs]
            best = target if best is None else best
            if won is not None:
                put(won[tap, : outputs.start], False)
                put(won[tap, outputs.stop :], False)
                do(np.greater, values, best, out=won[tap, outputs])
            do(np.maximum, best, values, out=target)
            best = None
        if won is not None:
            _keep_last(won)

    def spread(self, dy: Array, dx: Array, won: Array) -> None:
        if len(self._gaps):
            do(setitem, dx, self._gaps, 0)
        spare = _like(dy) if len(self.taps) > self._stride else dy
        for tap, (outputs, inputs) in enumerate(self.taps):
            target = dx[inputs]
            if tap < self._stride:
                do(np.multiply, dy[outputs], won[tap, outputs], out=target)
            else:
                term = do(np.multiply, dy[outputs], won[tap, outputs], out=spare[outputs])
                do(np.add, target, term, out=target)


class _Band(NamedTuple):
    outputs: slice
    inputs: slice  # Neighbouring bands overlap as their windows do.
    shared: int  # How many of those rows the band before has too.
    down: _Axis
    across: _Axis


class Winners(NamedTuple):
    """Which tap gave each maximum of one band."""

    band: _Band
    across: Array  # (kernel width, W', rows of inputs that it did not take over, N, C)
    down: Array  # (kernel height, rows of outputs, W', N, C)


def max_pool(window: Window, x: Array) -> Array:
    y = empty((*window.out, *x.shape[2:]))

    def pool(band: _Band) -> None:
        """Rows go first, as that leaves less for the pass with the shorter runs."""
        result = y[band.outputs]
        half = empty((len(result), *x.shape[1:]))
        band.down.pool(x[band.inputs], half, None)
        band.across.pool(half.swapaxes(0, 1), result.swapaxes(0, 1), None)

    parallel(pool, _bands_for(window, x))
    return y


def max_pool_with_winners(window: Window, x: Array) -> tuple[Array, list[list[Winners]]]:
    """Each thread takes a chain of bands, in which a band takes over the rows that it shares."""
    y = empty((*window.out, *x.shape[2:]))

    def pool(chain: list[_Band]) -> list[Winners]:
        """Columns go first, so that the first maximum in row-major order wins a tie."""
        winners: list[Winners] = []
        half = y[:0]
        for band in chain:
            source, result, taken = x[band.inputs], y[band.outputs], band.shared if winners else 0
            before, half = half[len(half) - taken :], empty((len(source), *y.shape[1:]))
            put(half[:taken], before)
            del before
            across = empty((window.kernel[1], *half[taken:].shape), bool).swapaxes(1, 2)
            down = empty((window.kernel[0], *result.shape), bool)
            band.across.pool(source[taken:].swapaxes(0, 1), half[taken:].swapaxes(0, 1), across)
            band.down.pool(half, result, down)
            winners.append(Winners(band, across, down))
        return winners

    bands = _bands_for(window, x)
    return y, parallel(pool, [bands[share] for share in shares(len(bands), x.size)])


def max_pool_gradient(window: Window, dy: Array, chains: list[list[Winners]]) -> Array:
    dx = empty((*window.size, *dy.shape[2:]))

    def spread(chain: list[Winners]) -> Array:
        """Returns what the chain owes to the rows that it shares with the one before."""
        owed = dy[:0]
        for band, across, down in reversed(chain):
            target = dx[band.inputs]
            half = empty((len(target), *dy.shape[1:]))
            band.down.spread(dy[band.outputs], half, down)
            if len(owed):
                do(np.add, half[-len(owed) :], owed, out=half[-len(owed) :])
            owed, own = half[: band.shared], half[band.shared :]
            masks = across[:, :, across.shape[2] - len(own) :]
            band.across.spread(own.swapaxes(0, 1), target[band.shared :].swapaxes(0, 1), masks)
        rows = empty((len(owed), *dx.shape[1:]))
        if len(rows):
            band.across.spread(owed.swapaxes(0, 1), rows.swapaxes(0, 1), across[:, :, : len(owed)])
        return rows

    for chain, rows in zip(chains, parallel(spread, chains), strict=True):
        if len(rows):
            target = dx[chain[0].band.inputs][: len(rows)]
            do(np.add, target, rows, out=target)
    return dx


def winner_positions(window: Window, chains: list[list[Winners]]) -> Array:
    """Each maximum's index in its plane, or -1 if the window is empty."""

    def picked(source: Array, axis: _Axis, masks: Array) -> Array:
        positions = np.full(masks.shape[1:], -1)
        for mask, (outputs, inputs) in zip(masks, axis.taps, strict=True):
            np.copyto(positions[outputs], source[inputs], where=mask[outputs])
        return positions

    plane = np.arange(window.size[0] * window.size[1]).reshape(*window.size, 1, 1)
    winners = [band for chain in chains for band in chain]
    half = np.empty((window.size[0], *winners[0].down.shape[2:]), np.intp)
    for band, across, _ in winners:
        rows = slice(band.inputs.stop - across.shape[2], band.inputs.stop)
        half[rows] = picked(plane[rows].swapaxes(0, 1), band.across, across).swapaxes(0, 1)
    return np.concatenate([picked(half[band.inputs], band.down, won) for band, _, won in winners])


def _bands_for(window: Window, x: Array) -> list[_Band]:
    threads = len(shares(window.out[0], x.size))
    count = max(1, round(x.size / (_BAND * threads))) * threads
    return _bands(window, min(count, window.out[0]))


@lru_cache(1024)
def _bands(window: Window, count: int) -> list[_Band]:
    across, bands, covered = _Axis(window, 1), [], 0
    for outputs in spans(window.out[0], count):
        seen = window.seen((outputs, window.whole[1]))[0]
        is_last = outputs.stop == window.out[0]
        stop = (
            window.size[0]
            if is_last
            else max(seen.stop, seen.start + (outputs.stop - outputs.start) * window.stride[0])
        )
        inputs = slice(*(min(max(end, 0), window.size[0]) for end in (seen.start, stop)))
        rows = replace(
            window,
            size=(inputs.stop - inputs.start, window.size[1]),
            out=(outputs.stop - outputs.start, window.out[1]),
            pad=(inputs.start - seen.start, window.pad[1]),
        )
        bands.append(_Band(outputs, inputs, covered - inputs.start, _Axis(rows, 0), across))
        covered = inputs.stop
    return bands


def _keep_last(won: Array) -> None:
    """From the taps that beat all before them, to the one that nothing beat."""
    if len(won) == 1:
        put(won[0], True)
        return
    taken = won[-1]
    for tap in range(len(won) - 2, 0, -1):
        do(np.greater, won[tap], taken, out=won[tap])
        taken = do(np.logical_or, taken, won[tap], out=won[0])
    do(np.logical_not, taken, out=won[0])


def _like(array: Array) -> Array:
    """New memory with the first two axes in the same order as the array's."""
    if array.strides[0] >= array.strides[1]:
        return empty(array.shape)
    return empty(array.swapaxes(0, 1).shape).swapaxes(0, 1)
