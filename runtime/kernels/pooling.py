"""MAX pooling of (H, W, N, C), an axis at a time."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, empty
from ..threads import parallel, shares
from .windows import Window

LOWEST = np.finfo(np.float32).min  # The maximum of a window that lies outside the input.


class Winners(NamedTuple):
    """For each axis, (taps, ...) masks that tell which tap gave each maximum."""

    across: Array  # (kernel width, W', H, N, C)
    down: Array  # (kernel height, H', W', N, C)


def max_pool(window: Window, x: Array) -> Array:
    """Rows go first, as that leaves less for the pass with the shorter runs."""
    half = empty((window.out[0], *x.shape[1:]))
    y = empty((*window.out, *x.shape[2:]))
    _reduce(window, 0, x, half, None)
    _reduce(window, 1, half.swapaxes(0, 1), y.swapaxes(0, 1), None)
    return y


def max_pool_with_winners(window: Window, x: Array) -> tuple[Array, Winners]:
    """Columns go first, so that a tie is won by the first maximum in row-major order."""
    half = empty((len(x), window.out[1], *x.shape[2:]))
    y = empty((*window.out, *x.shape[2:]))
    winners = Winners(
        empty((window.kernel[1], *half.shape), bool).swapaxes(1, 2),
        empty((window.kernel[0], *y.shape), bool),
    )
    _reduce(window, 1, x.swapaxes(0, 1), half.swapaxes(0, 1), winners.across)
    _reduce(window, 0, half, y, winners.down)
    return y, winners


def max_pool_gradient(window: Window, dy: Array, winners: Winners) -> Array:
    half = empty((window.size[0], *dy.shape[1:]))
    dx = empty((*window.size, *dy.shape[2:]))
    _spread(window, 0, dy, half, winners.down)
    _spread(window, 1, half.swapaxes(0, 1), dx.swapaxes(0, 1), winners.across)
    return dx


def winner_positions(window: Window, winners: Winners) -> Array:
    """Each maximum's index in its plane, or -1 if the window is empty."""
    positions = np.arange(window.size[0] * window.size[1]).reshape(*window.size, 1, 1)
    for axis, masks in ((1, winners.across), (0, winners.down)):
        source = positions.swapaxes(0, 1)
        positions = np.full(masks.shape[1:], -1)
        for mask, (outputs, inputs) in zip(masks, _taps(window, axis), strict=True):
            np.copyto(positions[outputs], source[inputs], where=mask[outputs])
    return positions


def _taps(window: Window, axis: int) -> list[tuple[slice, slice]]:
    return [window.reach(axis, tap, window.whole[axis]) for tap in range(window.kernel[axis])]


def _reduce(window: Window, axis: int, source: Array, result: Array, masks: Array | None) -> None:
    """Pool along the first axis of the arrays."""
    taps = _taps(window, axis)

    def pool(share: slice) -> None:
        x, y = source[:, share], result[:, share]
        won = None if masks is None else masks[:, :, share]
        covered, first = taps[0]
        best = x[first]
        if len(taps) == 1 or taps[1][0] != covered:
            y[covered] = best
            best = y[covered]
        y[: covered.start] = y[covered.stop :] = LOWEST
        for tap, (outputs, inputs) in enumerate(taps[1:], 1):
            if tap > 1 or outputs != covered:
                best = y[outputs]
            if won is not None:
                won[tap, : outputs.start] = won[tap, outputs.stop :] = False
                np.greater(x[inputs], best, out=won[tap, outputs])
            np.maximum(best, x[inputs], out=y[outputs])
        if won is not None:
            _keep_last(won)

    parallel(pool, shares(source.shape[1], result.size * len(taps)))


def _keep_last(won: Array) -> None:
    """From the taps that beat all before them, to the one that nothing beat."""
    if len(won) == 1:
        won[0] = True
        return
    taken = won[-1]
    for tap in range(len(won) - 2, 0, -1):
        np.greater(won[tap], taken, out=won[tap])
        taken = np.logical_or(taken, won[tap], out=won[0])
    np.logical_not(taken, out=won[0])


def _spread(window: Window, axis: int, source: Array, result: Array, masks: Array) -> None:
    """The gradient of `_reduce`. The first `stride` taps reach different inputs."""
    taps, stride = _taps(window, axis), window.stride[axis]
    unwritten = np.ones(len(result), bool)
    for _, inputs in taps[:stride]:
        unwritten[inputs] = False

    def spread(share: slice) -> None:
        dy, dx, won = source[:, share], result[:, share], masks[:, :, share]
        dx[unwritten] = 0
        for tap, (outputs, inputs) in enumerate(taps):
            target = dx[inputs]
            if tap < stride:
                np.multiply(dy[outputs], won[tap, outputs], out=target)
            else:
                target += np.multiply(dy[outputs], won[tap, outputs], out=_like(target))

    parallel(spread, shares(source.shape[1], source.size * len(taps)))


def _like(array: Array) -> Array:
    """New memory with the first two axes in the same order as the array's."""
    if array.strides[0] >= array.strides[1]:
        return empty(array.shape)
    return empty(array.swapaxes(0, 1).shape).swapaxes(0, 1)
