"""The steps of an LSTM. Every array is (streams, cells) but those of all four gates.

Those are (4, streams, cells): input, forget and output gates, then the candidate.
"""

import numpy as np

from ..arrays import Array, constant_array, empty
from ..tape import do

_HALF, _ONE = (constant_array(np.asarray(value)) for value in (0.5, 1))


def by_gate(rows: Array, gates: int) -> Array:
    """A view (gates, ..., cells) of Caffe's (..., gates * cells)."""
    return np.moveaxis(rows.reshape(*rows.shape[:-1], gates, -1), -2, 0)


def step(gates: Array, cont: Array, before: Array, cell: Array, hidden: Array) -> None:
    """Write `cell` and `hidden`, and turn the gates' inputs into their activations."""
    admit, keep, show, candidate = gates
    sigmoids = gates[:3]
    # sigmoid(x) = tanh(x / 2) / 2 + 1 / 2, so one call serves all four gates.
    do(np.multiply, sigmoids, _HALF, out=sigmoids)
    do(np.tanh, gates, out=gates)
    do(np.multiply, sigmoids, _HALF, out=sigmoids)
    do(np.add, sigmoids, _HALF, out=sigmoids)
    do(np.multiply, keep, cont, out=keep)
    do(np.multiply, keep, before, out=cell)
    do(np.add, cell, do(np.multiply, admit, candidate, out=hidden), out=cell)
    do(np.multiply, show, do(np.tanh, cell, out=hidden), out=hidden)


def slopes(gates: Array, before: Array, cell: Array, out: Array) -> None:
    """The part of the gradient that waits for no later step, so it takes the rows of many.

    `out` gets the slope of the hidden state in the output gate's input, and of the cell in the
    other three; and in a fifth place, the slope of the hidden state in the cell.
    """
    admit, _, show, candidate = gates
    do(np.multiply, do(np.subtract, _ONE, gates[:3], out=out[:3]), gates[:3], out=out[:3])
    squashed = do(np.tanh, cell, out=out[4])
    for slope, factor in zip(out[:3], (candidate, before, squashed), strict=True):
        do(np.multiply, slope, factor, out=slope)
    do(np.multiply, tanh_slope(candidate, out[3]), admit, out=out[3])
    do(np.multiply, tanh_slope(squashed, out[4]), show, out=out[4])


def tanh_slope(values: Array, out: Array) -> Array:
    do(np.subtract, _ONE, do(np.square, values, out=out), out=out)
    return out


def step_back(
    gates: Array, slope: Array, hidden_diff: Array, cell_diff: Array, out: Array
) -> Array:
    """Write the gradient of the gates' inputs, and return that of the cell before."""
    total = empty(cell_diff.shape)
    do(np.add, do(np.multiply, hidden_diff, slope[4], out=total), cell_diff, out=total)
    for gate, factor in (slice(2), total), (2, hidden_diff), (3, total):
        do(np.multiply, slope[gate], factor, out=out[gate])
    do(np.multiply, total, gates[1], out=total)
    return total
