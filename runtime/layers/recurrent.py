"""RNN and LSTM. Caffe unrolls them into a net; here only the recurrence runs step by step."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from operator import call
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

_WORTH_PACKING = 192  # Rows that repay cutting a matrix into panels.
_PHASE = 1 << 25  # The fewest multiply-adds in a run of steps that threads hand to each other.
_MOST_PHASES = 4
_STEP_WORTH_SHARING = 1 << 25  # Multiply-adds, from which the threads share each step instead.

Stage = Callable[[slice], object]  # Work on a run of time steps.


class Trace(NamedTuple):
    """A forward pass. Each array ends in (time, streams, features)."""

    cont: Array
    gates: Array
    recalled: Array  # The hidden state that each step reads: zero where a sequence starts.
    states: Array  # The hidden state, then an LSTM's cells. Time 0 has the initial ones.


def _rows(sequence: Array) -> Array:
    return sequence.reshape(sequence.shape[0] * sequence.shape[1], -1)


def _packed(matrix: Array, rows: int) -> Panels:
    return Panels(matrix, worthwhile=rows >= _WORTH_PACKING)


def _step_product(matrix: Array, steps: int, streams: int) -> Callable[[Array], Array]:
    """Multiplies a step's few rows by the matrix, which `gemm` would repack at every step."""
    if favours_small_products() and steps > 2 and streams > 1:
        return Panels(matrix).times
    left = contiguous(matrix.T)  # BLAS is up to twice as fast with the large matrix on the left.
    return lambda rows: gemm(left, rows.T).T


def _pipeline(phases: list[slice], first: Stage, *later: Stage) -> None:
    """Run the stages on each phase in turn: `first` on the next while the others finish the last.

    A step is many small calls, so threads that shared it would queue for the interpreter's lock.
    This way one thread takes the steps, and the others the large products before and after them.
    """
    first(phases[0])
    for done, following in pairwise(phases):
        parallel(call, [partial(first, following), *(partial(stage, done) for stage in later)])
    for stage in later:
        stage(phases[-1])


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
        constant = self.params[1].value
        if self.spec.has_static_input:
            constant = constant + gemm(bottoms[2].reshape(streams, -1), self.params[2].value.T)
        states = empty((self.spec.states, steps + 1, streams, size))
        if self.spec.expose_hidden:
            states[:, :1] = bottoms[-self.spec.states :]
        else:
            states[:, 0] = self._carried if self._carried.shape == states[:, 0].shape else 0
        gates = empty((steps, streams, self.spec.gates * size))
        trace = Trace(bottoms[1][..., None], gates, empty((steps, streams, size)), states)
        weights = _packed(self.params[0].value.T, steps * streams)
        recall = _step_product(self._recurrent_weights.value.T, steps, streams)

        def project(times: slice) -> None:
            weights.times(_rows(bottoms[0][times]), _rows(gates[times]))
            blockwise(lambda block: np.add(block, constant, out=block), gates[times])

        def recur(times: slice) -> None:
            for time in range(times.start, times.stop):
                inputs, recalled = gates[time], trace.recalled[time]
                inputs += recall(np.multiply(states[0, time], trace.cont[time], out=recalled))
                self.step(trace, time)

        _pipeline(self._phases(), project, recur)
        self._carried = states[:, -1].copy()
        context.saved = trace
        return [states[0, 1:], *self._carried][: len(self.top_shapes)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        """As in Caffe, no gradient passes through the exposed states."""
        trace: Trace = context.saved
        steps, streams, size = self.top_shapes[0]
        slopes = self.slopes(trace)
        gate_diffs, x = slopes[0], bottoms[0]
        pass_back = _step_product(self._recurrent_weights.value, steps, streams)
        later = cell_diff = np.zeros((streams, size), np.float32)

        def unwind(times: slice) -> None:
            nonlocal later, cell_diff
            for time in reversed(range(times.start, times.stop)):
                own = [slope[time] for slope in slopes]
                hidden_diff = diffs[0][time] + later
                cell_diff = self.step_back(trace.gates[time], own, hidden_diff, cell_diff)
                if time:
                    later = pass_back(own[0]) * trace.cont[time]

        def learn(weights: Param, inputs: Array, times: slice) -> None:
            _learn(weights, inputs[times], _rows(gate_diffs[times]), context)

        stages: list[Stage] = [
            partial(learn, self._recurrent_weights, trace.recalled),
            partial(learn, self.params[0], x),
        ]
        gradients: list[Array | None] = [None] * len(bottoms)
        if self.node.propagate_down[0]:
            gradients[0] = x_diff = empty(x.shape)
            weights = _packed(self.params[0].value, steps * streams)
            stages.append(
                lambda times: weights.times(_rows(gate_diffs[times]), _rows(x_diff[times]))
            )
        _pipeline(self._phases()[::-1], unwind, *stages)
        context.accumulate(self.params[1], column_sums(_rows(gate_diffs)))
        if self.spec.has_static_input:
            static_diff = gate_diffs.sum(0)
            _learn(self.params[2], bottoms[2], static_diff, context)
            gradients[2] = gemm(static_diff, self.params[2].value)
        return gradients

    def _phases(self) -> list[slice]:
        steps, streams, _ = self.top_shapes[0]
        # With fewer than 16 streams, a step takes as long as reading the weights does.
        step = max(streams, 16) * self._recurrent_weights.count
        if free_threads() == 1 or step >= _STEP_WORTH_SHARING:
            return [slice(0, steps)]
        return spans(steps, max(1, min(steps, _MOST_PHASES, steps * step // _PHASE)))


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
        output = gemm(_rows(hidden), weights.value.T)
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
        hidden_diff = gemm(rows, weights.value).reshape(hidden.shape)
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
        gates = context.saved
        gate_diff, through = empty(gates.shape), empty(tops[0][0].shape)
        before, cell, cell_diff, hidden_diff = (blob[0] for blob in (bottoms[0], tops[0], *diffs))
        lstm.slopes(gates, before, cell, gate_diff, through)
        before_diff = lstm.step_back(gates, gate_diff, through, hidden_diff, cell_diff)
        return [before_diff, gate_diff, None]
