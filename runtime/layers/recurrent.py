"""RNN and LSTM. Caffe unrolls them into a net; here only the recurrence runs step by step."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from protolint.layers import recurrent as specs

from ..arrays import empty
from ..kernels import lstm
from ..kernels.channels import affine, channel_sums, in_blocks
from ..kernels.copying import contiguous, zeros
from ..kernels.gemm import favours_small_products, gemm
from ..kernels.panels import WORTH_PANELS, Panels
from ..kernels.products import product
from ..kernels.sums import left_side, summed, summed_products
from ..tape import do, put
from ..threads import parallel, shares, spans
from .base import Array, Context, Diffs, Layer, Param

_FEWEST_STREAMS = 4  # For one thread. With fewer, a step takes as long as reading the weights.
_CACHED_WEIGHTS = 1 << 18


class Trace(NamedTuple):
    """A forward pass. Each array ends in (time, streams, features)."""

    cont: Array
    gates: Array  # Each gate has a run of its own, which NumPy goes through faster.
    recalled: Array  # The hidden state that each step reads: zero where a sequence starts.
    states: Array  # The hidden state, then an LSTM's cells. Time 0 has the initial ones.

    def of(self, streams: slice) -> "Trace":
        return Trace(*(array[..., streams, :] for array in self))


def _rows(sequence: Array) -> Array:
    return sequence.reshape(sequence.shape[0] * sequence.shape[1], -1)


def _step_product(matrix: Array, steps: int, streams: int) -> Callable[[Array], Array]:
    """Multiplies a step's few rows by a matrix or a stack, which `gemm` would repack each time."""
    *stack, _, columns = matrix.shape
    if favours_small_products() and steps > 2 and streams > 1:
        panels = Panels(matrix)
        return lambda rows: panels.times(rows, empty((*stack, len(rows), columns)))
    left = contiguous(matrix.mT)  # BLAS is up to twice as fast with the large matrix on the left.
    return lambda rows: gemm(left, rows.T).mT


def _learn(weights: Param, x: Array, diff: Array, context: Context) -> None:
    """Accumulate the weights' gradient, given that of `x @ weights.T`."""
    if weights.learns:
        room = context.ledger.room(weights)
        context.accumulate(weights, summed_products(diff.T, x.reshape(len(diff), -1), room))


class Recurrent(Layer):
    spec: specs.Recurrent
    repeats = True

    def step(self, trace: Trace, time: int) -> None:
        """From the gates' inputs at `time`, write the states at `time + 1`."""
        raise NotImplementedError

    def slopes(self, trace: Trace) -> Array:
        """What `step_back` needs, for all steps at once: (any, time, streams, features)."""
        raise NotImplementedError

    def step_back(
        self, gates: Array, slopes: Array, hidden_diff: Array, cell_diff: Array, out: Array
    ) -> Array:
        """Write the gradient of the gates' inputs, and return that of the earlier cells."""
        raise NotImplementedError

    def setup(self) -> None:
        self._carried = np.zeros(0, np.float32)

    @property
    def _recurrent_weights(self) -> Param:
        return self.params[3 if self.spec.has_static_input else 2]

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        steps, streams, size = self.top_shapes[0]
        states = empty((self.spec.states, steps + 1, streams, size))
        if self.spec.expose_hidden:
            for state, initial in zip(states, bottoms[-self.spec.states :], strict=True):
                put(state[:1], initial)
        else:
            do(self._resume, states[:, 0])
        cont = put(empty((steps, streams, size)), bottoms[1][..., None])
        trace = Trace(cont, self._project(bottoms), empty(cont.shape), states)
        recall = _step_product(self._by_gate(self._recurrent_weights.value.T), steps, streams)

        def recur(own: Trace) -> None:
            for time in range(steps):
                inputs, recalled = own.gates[:, time], own.recalled[time]
                do(np.multiply, own.states[0, time], own.cont[time], out=recalled)
                do(np.add, inputs, recall(recalled), out=inputs)
                self.step(own, time)

        parallel(recur, [trace.of(share) for share in self._shares()])
        do(self._carry, states[:, -1])
        context.saved = trace
        return [states[0, 1:], *states[:, -1]][: len(self.top_shapes)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        """As in Caffe, no gradient passes through the exposed states."""
        trace: Trace = context.saved
        steps, streams, _ = self.top_shapes[0]
        slopes, step_diffs = self.slopes(trace), empty((steps, streams, trace.gates[:, 0, 0].size))
        pass_back = _step_product(self._recurrent_weights.value, steps, streams)

        def unwind(share: slice) -> None:
            hidden_diff = diffs[0][-1, share]
            cell_diff = zeros(hidden_diff.shape)
            for time in reversed(range(steps)):
                gates, slope = trace.gates[:, time, share], slopes[:, time, share]
                out = step_diffs[time, share]
                cell_diff = self.step_back(gates, slope, hidden_diff, cell_diff, self._by_gate(out))
                if time:
                    hidden_diff = pass_back(out)
                    do(np.multiply, hidden_diff, trace.cont[time, share], out=hidden_diff)
                    do(np.add, hidden_diff, diffs[0][time - 1, share], out=hidden_diff)

        parallel(unwind, self._shares())
        gate_diffs = _rows(step_diffs)
        turned = left_side(gate_diffs.T, _rows(trace.recalled)).T
        _learn(self._recurrent_weights, trace.recalled, turned, context)
        _learn(self.params[0], bottoms[0], turned, context)
        del turned
        context.accumulate(self.params[1], channel_sums(gate_diffs))
        gradients: list[Array | None] = [None] * len(bottoms)
        if self.node.propagate_down[0]:
            gradients[0] = product(gate_diffs, self.params[0].value)
        if self.spec.has_static_input:
            static_diff = summed(step_diffs)
            _learn(self.params[2], bottoms[2], static_diff, context)
            gradients[2] = gemm(static_diff, self.params[2].value)
        return gradients

    def _project(self, bottoms: list[Array]) -> Array:
        """What the gates get from all but the hidden state: (gates, time, streams, features)."""
        steps, streams, size = self.top_shapes[0]
        constant = self.params[1].value
        if self.spec.has_static_input:
            static = gemm(bottoms[2].reshape(streams, -1), self.params[2].value.T)
            constant = do(np.add, static, constant, out=static)
        rows, gates = _rows(bottoms[0]), empty((self.spec.gates, steps, streams, size))
        weights = self._by_gate(self.params[0].value.T)
        Panels(weights, worthwhile=len(rows) > WORTH_PANELS).times(
            rows, gates.reshape(-1, len(rows), size)
        )
        constants = self._by_gate(constant).reshape(len(gates), 1, -1, size)
        in_blocks(
            lambda s: do(np.add, gates[:, s], constants, out=gates[:, s]), gates.swapaxes(0, 1), 0
        )
        return gates

    def _by_gate(self, array: Array) -> Array:
        return lstm.by_gate(array, self.spec.gates)

    def _resume(self, states: Array) -> None:
        states[...] = self._carried if self._carried.shape == states.shape else 0

    def _carry(self, states: Array) -> None:
        self._carried = states.copy()

    def _shares(self) -> list[slice]:
        """The streams of each thread. With one share, the threads share each step's product."""
        steps, streams, _ = self.top_shapes[0]
        weights = self._recurrent_weights.count
        fewest = _FEWEST_STREAMS * (1 if weights <= _CACHED_WEIGHTS else 6)
        threads = len(shares(max(1, streams // fewest), steps * streams * weights // 16))
        return spans(streams, threads)


class LSTM(Recurrent):
    type = "LSTM"
    reads_tops = False

    def step(self, trace: Trace, time: int) -> None:
        hidden, cells = trace.states
        gates, cont = trace.gates[:, time], trace.cont[time]
        lstm.step(gates, cont, cells[time], cells[time + 1], hidden[time + 1])

    def slopes(self, trace: Trace) -> Array:
        cells, slopes = trace.states[1], empty((5, *trace.recalled.shape))
        before, after = cells[:-1], cells[1:]
        in_blocks(
            lambda s: lstm.slopes(trace.gates[:, s], before[s], after[s], slopes[:, s]), after, 16
        )
        return slopes

    def step_back(
        self, gates: Array, slopes: Array, hidden_diff: Array, cell_diff: Array, out: Array
    ) -> Array:
        return lstm.step_back(gates, slopes, hidden_diff, cell_diff, out)


class RNN(Recurrent):
    type = "RNN"

    def step(self, trace: Trace, time: int) -> None:
        do(np.tanh, trace.gates[0, time], out=trace.states[0, time + 1])

    def slopes(self, trace: Trace) -> Array:
        return lstm.tanh_slope(trace.states[:1, 1:], empty(trace.gates.shape))

    def step_back(
        self, gates: Array, slopes: Array, hidden_diff: Array, cell_diff: Array, out: Array
    ) -> Array:
        do(np.multiply, slopes, hidden_diff, out=out)
        return cell_diff

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        hidden, *exposed = super().forward(bottoms, context)
        weights, bias = self.params[-2:]
        output = affine(product(_rows(hidden), weights.value.T), None, bias.value)
        return [do(np.tanh, output, out=output), *exposed]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        weights, bias = self.params[-2:]
        hidden = context.saved.states[0, 1:]
        rows = _rows(lstm.tanh_slope(tops[0], empty(hidden.shape)))
        do(np.multiply, rows, _rows(diffs[0]), out=rows)
        context.accumulate(bias, channel_sums(rows))
        _learn(weights, hidden, rows, context)
        hidden_diff = product(rows, weights.value).reshape(hidden.shape)
        return super().backward([hidden_diff], bottoms, tops, context)


class LSTMUnit(Layer):
    type = "LSTMUnit"

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        before, gates, cont = (bottom[0] for bottom in bottoms)
        cell, hidden = empty(before.shape), empty(before.shape)
        context.saved = lstm.by_gate(gates, 4).copy()
        lstm.step(context.saved, cont[:, None], before, cell, hidden)
        return [cell, hidden]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        gates = context.saved
        gate_diff, slopes = empty(bottoms[1][0].shape), empty((5, *gates.shape[1:]))
        before, cell, cell_diff, hidden_diff = (blob[0] for blob in (bottoms[0], tops[0], *diffs))
        lstm.slopes(gates, before, cell, slopes)
        before_diff = lstm.step_back(
            gates, slopes, hidden_diff, cell_diff, lstm.by_gate(gate_diff, 4)
        )
        return [before_diff, gate_diff, None]
