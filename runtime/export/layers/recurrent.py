"""RNN and LSTM, unrolled as Caffe unrolls them: ONNX's own cannot restart in mid-sequence."""

from protolint.layers import recurrent as specs

from ..builder import Tensor
from .base import Site, form


@form(specs.LSTM, specs.RNN)
def recurrent(spec: specs.Recurrent, site: Site) -> list[Tensor]:
    builder, steps, streams = site.builder, site.fixed(site.shape[0]), site.sizes(1, 2)[0]
    input_weights, bias, *weights = site.weights()
    inputs = _times(site.x, input_weights, bias).reshape(steps, streams, -1)
    if spec.has_static_input:
        inputs += site.bottoms[2].op("Flatten", axis=1).op("Gemm", weights.pop(0), transB=1)
    if spec.expose_hidden:
        states = site.bottoms[-spec.states :]
    else:
        states = [builder.op("Expand", 0.0, builder.vector([1, streams, spec.num_output]))]
        states *= spec.states
    flags, hidden = site.bottoms[1].op("Unsqueeze", [2]), []
    for time in range(steps):
        cont = flags.slice(0, time, time + 1)
        gates = inputs.slice(0, time, time + 1) + _times(states[0] * cont, weights[0])
        if isinstance(spec, specs.LSTM):
            states = _lstm_step(states[1], gates, cont)[::-1]
        else:
            states = [gates.op("Tanh")]
        hidden.append(states[0])
    y = builder.op("Concat", *hidden, axis=0)
    if isinstance(spec, specs.RNN):
        y = _times(y, *weights[1:]).op("Tanh").reshape(steps, streams, -1)
    return [y, *states][: len(site.top_shapes)]


@form(specs.LSTMUnit)
def lstm_unit(spec: specs.LSTMUnit, site: Site) -> list[Tensor]:
    cell, gates, cont = site.bottoms
    return _lstm_step(cell, gates, cont.op("Unsqueeze", [2]))


def _times(sequence: Tensor, *weights_and_bias: Tensor) -> Tensor:
    """A row for each stream at each time step."""
    return sequence.op("Flatten", axis=2).op("Gemm", *weights_and_bias, transB=1)


def _lstm_step(cell: Tensor, gates: Tensor, cont: Tensor) -> list[Tensor]:
    """The new cell and hidden states."""
    *doors, candidate = gates.builder.ops("Split", 4, gates, axis=2)
    admit, keep, show = (door.op("Sigmoid") for door in doors)
    cell = cell * keep * cont + admit * candidate.op("Tanh")
    return [cell, show * cell.op("Tanh")]
