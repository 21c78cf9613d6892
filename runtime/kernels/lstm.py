"""One step of an LSTM, without its weights. Every array is (streams, cells) but `gates`.

That is (streams, 4 * cells): input, forget and output gates, then the candidate.
"""

from functools import cache

import numpy as np

from ..arrays import Array


@cache
def _gate_rows(cells: int) -> tuple[Array, Array, Array]:
    """For each column, the half-range, middle and lower end of its sigmoid or tanh."""
    half = np.repeat(np.array([0.5, 0.5, 0.5, 1], np.float32), cells)
    return half, 1 - half, 1 - 2 * half


def _split(gates: Array) -> Array:
    return gates.reshape(len(gates), 4, -1).transpose(1, 0, 2)


def step(gates: Array, cont: Array, before: Array, cell: Array, hidden: Array) -> None:
    """Write `cell` and `hidden`, and turn the gates' inputs into their activations."""
    half, middle, _ = _gate_rows(cell.shape[1])
    # sigmoid(x) = tanh(x / 2) / 2 + 1 / 2, so one call serves all four gates.
    gates *= half
    np.tanh(gates, out=gates)
    gates *= half
    gates += middle
    admit, keep, show, candidate = _split(gates)
    keep *= cont
    np.multiply(keep, before, out=cell)
    cell += admit * candidate
    np.multiply(show, np.tanh(cell), out=hidden)


def step_back(
    gates: Array, before: Array, cell: Array, cell_diff: Array, hidden_diff: Array, out: Array
) -> Array:
    """Write the gradient of the gates' inputs to `out`, and return that of `before`."""
    admit, keep, show, candidate = _split(gates)
    admit_diff, keep_diff, show_diff, candidate_diff = _split(out)
    squashed = np.tanh(cell)
    np.multiply(hidden_diff, squashed, out=show_diff)
    total: Array = hidden_diff - show_diff * squashed
    total *= show
    total += cell_diff
    np.multiply(total, candidate, out=admit_diff)
    np.multiply(total, before, out=keep_diff)
    np.multiply(total, admit, out=candidate_diff)
    # Both functions have the slope (y - lower end) * (1 - y).
    out *= gates - _gate_rows(cell.shape[1])[2]
    out *= 1 - gates
    return np.multiply(total, keep, out=total)
