"""RNN and LSTM. Caffe unrolls them into a net; here only the recurrence runs step by step."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from protolint.layers import recurrent as specs

from ..arrays import empty
from ..kernels import lstm
from ..kernels.blocks import blockwise
from ..kernels.channels import column_sums
from ..kernels.copying import contiguous
from ..kernels.gemm import Panels, favours_small_products, gemm
from ..threads import free_threads, parallel, spans
from .base import Array, Context, Diffs, Layer, Param

_STEP_WORTH_A_THREAD = 1 << 20  # Multiply-adds. Threads with less mostly wait for each other.
_WORTH_PACKING = 192  # Rows that repay cutting a matrix into panels.
_LARGE_WEIGHTS = 1 << 21  # So many leave the cache: threads then share them out, not the streams.


class Trace(NamedTuple):
    """A forward pass. Each array ends in (time, streams, features)."""

    cont: Array
    gates: Array
    recalled: Array  # The hidden state that each step reads: zero where a sequence starts.
    states: Array  # The hidden state, then an LSTM's cells. Time 0 has the initial ones.

    def of(self, streams: slice) -> "Trace":
        return Trace(*(array[..., streams, :] for array in self))


def _rows(sequence: Array) -> Array:
    return sequence.reshape(sequence.shape[0] * sequence.shape[1], -1)


def _product(rows: Array, matrix: Array) -> Array:
    return Panels(matrix, worthwhile=len(rows) >= _WORTH_PACKING).times(rows)


def _step_product(matrix: Array, steps: int, streams: int) -> Callable[[Array], Array]:
    """Multiplies a step's few rows by the matrix, which `gemm` would repack at every step."""
    if favours_small_products() and steps > 2 and streams > 1:
        return Panels(matrix).times
    left = contiguous(matrix.T)  # BLAS is up to twice as fast with the large matrix on the left.
    return lambda rows: gemm(left, rows.T).T


def _learn(weights: Param, x: Array, diff: Array, context: Context) -> None:
    """Accumulate the weights' gradient, given that of `x @ weights.T`."""
    if weights.learns:
        context.accumulate(weights, gemm(diff.T, x.reshape(len(diff), -1)))


class Recurrent(Layer):
    spec: specs.Recurrent

    def step(self, trace: Trace, time: int) -> None:
        """From the gates' inputs at `time`, write the states at `time + 1`."""
        raise NotImplementedError

    def slopes(self, trace: Trace) -> list[Array]:
        """What `step_back` needs, for all steps at once. The first has the gates' shape."""
        raise NotImplementedError

    def step_back(
        self, gates: Array, slopes: list[Array], hidden_diff: Array, cell_diff: Array
    ) -> Array:
        """Turn `slopes[0]` into the gradient of the gates' inputs; return the earlier cells'."""
        raise NotImplementedError

    def setup(self) -> None:
        self._carried = np.zeros(0, np.float32)

    @property
    def _recurrent_weights(self) -> Param:
        return self.params[3 if self.spec.has_static_input else 2]

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        steps, streams, size = self.top_shapes[0]
        gates = _product(_rows(bottoms[0]), self.params[0].value.T).reshape(steps, streams, -1)
        constant = self.params[1].value
        if self.spec.has_static_input:
            constant = constant + gemm(bottoms[2].reshape(streams, -1), self.params[2].value.T)
        blockwise(lambda block: np.add(block, constant, out=block), gates)
        states = empty((self.spec.states, steps + 1, streams, size))
        if self.spec.expose_hidden:
            states[:, :1] = bottoms[-self.spec.states :]
        else:
            states[:, 0] = self._carried if self._carried.shape == states[:, 0].shape else 0
        whole = Trace(bottoms[1][..., None], gates, empty((steps, streams, size)), states)
        recall = _step_product(self._recurrent_weights.value.T, steps, streams)

        def run(share: slice) -> None:
            trace = whole.of(share)
            for time, inputs in enumerate(trace.gates):
                np.multiply(trace.states[0, time], trace.cont[time], out=trace.recalled[time])
                inputs += recall(trace.recalled[time])
                self.step(trace, time)

        self._over_streams(run)
        self._carried = states[:, -1].copy()
        context.saved = whole
        return [states[0, 1:], *self._carried][: len(self.top_shapes)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        """As in Caffe, no gradient passes through the exposed states."""
        whole: Trace = context.saved
        slopes = self.slopes(whole)
        gate_diffs = slopes[0]
        pass_back = _step_product(self._recurrent_weights.value, *self.top_shapes[0][:2])

        def run(share: slice) -> None:
            trace = whole.of(share)
            later = cell_diff = np.zeros_like(trace.recalled[0])
            for time in reversed(range(len(gate_diffs))):
                own, hidden_diff = [s[time, share] for s in slopes], diffs[0][time, share] + later
                cell_diff = self.step_back(trace.gates[time], own, hidden_diff, cell_diff)
                if time:
                    later = pass_back(own[0]) * trace.cont[time]

        self._over_streams(run)
        rows = _rows(gate_diffs)
        context.accumulate(self.params[1], column_sums(rows))
        _learn(self._recurrent_weights, whole.recalled, rows, context)
        # Each input has the index of its weights: x is 0, and the static one is 2.
        inputs = {0: rows, 2: gate_diffs.sum(0)} if self.spec.has_static_input else {0: rows}
        gradients: list[Array | None] = [None] * len(bottoms)
        for index, diff in inputs.items():
            _learn(self.params[index], bottoms[index], diff, context)
            if self.node.propagate_down[index]:
                gradients[index] = _product(diff, self.params[index].value)
        return gradients

    def _over_streams(self, run: Callable[[slice], None]) -> None:
        streams, weights = self.top_shapes[0][1], self._recurrent_weights.count
        count = min(free_threads(), streams, streams * weights // _STEP_WORTH_A_THREAD)
        parallel(run, spans(streams, max(count, 1) if weights < _LARGE_WEIGHTS else 1))


class LSTM(Recurrent):
    type = "LSTM"
    reads_tops = False

    def step(self, trace: Trace, time: int) -> None:
        hidden, cells = trace.states
        lstm.step(
            trace.gates[time], trace.cont[time], cells[time], cells[time + 1], hidden[time + 1]
        )

    def slopes(self, trace: Trace) -> list[Array]:
        cells = trace.states[1]
        slopes = [empty(trace.gates.shape), empty(trace.recalled.shape)]
        blockwise(lstm.slopes, *map(_rows, (trace.gates, cells[:-1], cells[1:], *slopes)))
        return slopes

    def step_back(
        self, gates: Array, slopes: list[Array], hidden_diff: Array, cell_diff: Array
    ) -> Array:
        return lstm.step_back(gates, slopes[0], slopes[1], hidden_diff, cell_diff)


class RNN(Recurrent):
    type = "RNN"

    def step(self, trace: Trace, time: int) -> None:
        np.tanh(trace.gates[time], out=trace.states[0, time + 1])

    def slopes(self, trace: Trace) -> list[Array]:
        return [1 - np.square(trace.states[0, 1:])]

    def step_back(
        self, gates: Array, slopes: list[Array], hidden_diff: Array, cell_diff: Array
    ) -> Array:
        slopes[0] *= hidden_diff
        return cell_diff

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        hidden, *exposed = super().forward(bottoms, context)
        weights, bias = self.params[-2:]
        output = _product(_rows(hidden), weights.value.T)
        output += bias.value
        return [np.tanh(output, out=output), *exposed]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        weights, bias = self.params[-2:]
        hidden = context.saved.states[0, 1:]
        rows = _rows(diffs[0] * (1 - tops[0] ** 2))
        context.accumulate(bias, column_sums(rows))
        _learn(weights, hidden, rows, context)
        hidden_diff = _product(rows, weights.value).reshape(hidden.shape)
        return super().backward([hidden_diff], bottoms, tops, context)


class LSTMUnit(Layer):
    type = "LSTMUnit"

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        before, gates, cont = (bottom[0] for bottom in bottoms)
        cell, hidden, context.saved = empty(before.shape), empty(before.shape), gates.copy()
        lstm.step(context.saved, cont[:, None], before, cell, hidden)
        return [cell, hidden]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        gates, gate_diff, through = (
            context.saved,
            empty(context.saved.shape),
            empty(tops[0][0].shape),
        )
        before, cell, cell_diff, hidden_diff = (blob[0] for blob in (bottoms[0], tops[0], *diffs))
        lstm.slopes(gates, before, cell, gate_diff, through)
        before_diff = lstm.step_back(gates, gate_diff, through, hidden_diff, cell_diff)
        return [before_diff, gate_diff, None]
