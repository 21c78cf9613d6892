"""The steps of an LSTM. Every array is (streams, cells) but `gates`.

That is (streams, 4 * cells): input, forget and output gates, then the candidate.
"""

from functools import cache

import numpy as np

from ..arrays import Array, constant_array, empty
from ..tape import do


@cache
def _gate_rows(cells: int) -> Array:
    """For each column, the half-range, middle and lower end of its sigmoid or tanh."""
    half = np.repeat([0.5, 0.5, 0.5, 1], cells)
    return constant_array(np.array([half, 1 - half, 1 - 2 * half]))


def _split(gates: Array) -> Array:
    return gates.reshape(len(gates), 4, -1).transpose(1, 0, 2)


def step(gates: Array, cont: Array, before: Array, cell: Array, hidden: Array) -> None:
    """Write `cell` and `hidden`, and turn the gates' inputs into their activations."""
    half, middle, _ = _gate_rows(cell.shape[1])
    # sigmoid(x) = tanh(x / 2) / 2 + 1 / 2, so one call serves all four gates.
    do(np.multiply, gates, half, out=gates)
    do(np.tanh, gates, out=gates)
    do(np.multiply, gates, half, out=gates)
    do(np.add, gates, middle, out=gates)
    admit, keep, show, candidate = _split(gates)
    do(np.multiply, keep, cont, out=keep)
    do(np.multiply, keep, before, out=cell)
    do(np.add, cell, do(np.multiply, admit, candidate, out=hidden), out=cell)
    do(np.multiply, show, do(np.tanh, cell, out=hidden), out=hidden)


def slopes(gates: Array, before: Array, cell: Array, out: Array, through: Array) -> None:
    """The part of the gradient that waits for no later step, so it takes the rows of many.

    `out` gets the slope of the hidden state in the output gate's input, and of the cell in the
    other three. `through` gets the slope of the hidden state in the cell.
    """
    # Both functions have the slope (y - lower end) * (1 - y).
    np.subtract(gates, _gate_rows(cell.shape[1])[2], out=out)
    out *= 1 - gates
    admit, _, show, candidate = _split(gates)
    squashed = np.tanh(cell)
    for slope, factor in zip(_split(out), (candidate, before, squashed, admit), strict=True):
        slope *= factor
    np.multiply(show, 1 - np.square(squashed), out=through)


def step_back(
    gates: Array, out: Array, through: Array, hidden_diff: Array, cell_diff: Array
) -> Array:
    """Turn `slopes` into the gradient of the gates' inputs, and return that of the cell before."""
    total = empty(through.shape)
    do(np.add, do(np.multiply, hidden_diff, through, out=total), cell_diff, out=total)
    slope = _split(out)
    for gate, factor in (slope[:2], total), (slope[2], hidden_diff), (slope[3], total):
        do(np.multiply, gate, factor, out=gate)
    do(np.multiply, total, _split(gates)[1], out=total)
    return total
