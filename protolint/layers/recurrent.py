"""Layers that run over a sequence. Their blobs are (time steps, streams, ...)."""

from protolint.layers.base import LayerError, Spec, show_arity
from protolint.layers.dims import Dim, Shape, count, differ, total


class Recurrent(Spec):
    """The bottoms are x, cont, perhaps a static input, and with `expose_hidden` the states."""

    blocks = ("recurrent_param",)
    required = ("num_output",)
    backward_reads_bottom = True
    no_gradient = (1,)
    states: int  # How many blobs it carries from step to step.
    gates: int

    def resolve(self) -> None:
        self.num_output = self.positive("num_output")
        self.expose_hidden: bool = self.layer.recurrent_param.expose_hidden
        exposed = self.states * self.expose_hidden
        for field, arity in (("bottom", (2 + exposed, 3 + exposed)), ("top", (1 + exposed,) * 2)):
            given = len(getattr(self.layer, field))
            if not arity[0] <= given <= arity[1]:
                setting = "with" if exposed else "without"
                message = (
                    f"{setting} `expose_hidden` it takes {show_arity(arity)} {field}s, not {given}"
                )
                raise LayerError("wrong-blob-count", message, at=(field,))
        self.has_static_input = len(self.layer.bottom) == 3 + exposed
        weight, bias = self.weight_and_bias(True)
        self.params = [
            weight,
            bias,
            *[weight._replace(role="static weight")] * self.has_static_input,
            weight._replace(role="hidden weight"),
        ]

    def partial_top_shapes(self, bottoms: list[Shape | None]) -> list[Shape | None]:
        return [
            (None, None, self.num_output),
            *[(1, None, self.num_output)] * (len(self.layer.top) - 1),
        ]

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_rank(bottoms, 0, 3, None)
        steps, streams = bottoms[0][:2]
        self.check_shape(bottoms, 1, (steps, streams), "a flag for each time step of each stream")
        if self.has_static_input:
            self.check_rank(bottoms, 2, 2, None)
            if differ(bottoms[2][0], streams):
                raise self.mismatch(bottoms, 0, 2, "do not fit: each stream has one static input")
        state = (1, streams, self.num_output)
        for index in range(2 + self.has_static_input, len(bottoms)):
            self.check_shape(bottoms, index, state, "the state of each stream")
        self.check_size((steps, streams, self.gates * self.num_output), "gate")
        return [(steps, streams, self.num_output), *[state] * (len(self.layer.top) - 1)]

    def param_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        rows = self.gates * self.num_output
        static = [(rows, count(bottoms[2][1:]))] if self.has_static_input else []
        return [(rows, count(bottoms[0][2:])), (rows,), *static, (rows, self.num_output)]

    def multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> Dim:
        steps, streams = bottoms[0][:2]
        return total(
            count((1 if slot.role == "static weight" else steps, streams, *shape))
            for slot, shape in zip(self.params, self.param_shapes(bottoms), strict=True)
            if len(shape) == 2
        )

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        return {2: "num_output"}

    def allows_force_backward(self, bottom_index: int) -> bool:
        return bottom_index != 1


class LSTM(Recurrent):
    """A long short-term memory with `num_output` cells, run over all time steps.

    It reads x (T, N, ...) and cont (T, N), which is 0 where a sequence starts, and gives
    (T, N, num_output). A third bottom (N, ...) is an input that is the same at every step. With
    `expose_hidden`, h and c are further bottoms and tops, each (1, N, num_output).
    """

    type = "LSTM"
    bottoms = (2, 5)
    tops = (1, 3)
    states = 2
    gates = 4


class RNN(Recurrent):
    """A plain recurrent layer: `h = tanh(W_hh h + W_xh x + b_h)` and `o = tanh(W_ho h + b_o)`.

    Its bottoms and tops are those of LSTM, with h as the only state.
    """

    type = "RNN"
    bottoms = (2, 4)
    tops = (1, 2)
    states = 1
    gates = 1

    def resolve(self) -> None:
        super().resolve()
        weight, bias = self.params[:2]
        output = weight._replace(role="output weight"), bias._replace(role="output bias")
        self.params = [*self.params, *output]

    def param_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        size = self.num_output
        return [*super().param_shapes(bottoms), (size, size), (size,)]


class LSTMUnit(Spec):
    """One time step of an LSTM, without its weights.

    It reads the last cell state (1, N, D), the gate inputs (1, N, 4*D) and cont (1, N), and
    gives the new cell and hidden states.
    """

    type = "LSTMUnit"
    bottoms = (3, 3)
    tops = (2, 2)
    backward_reads_top = backward_reads_bottom = True
    no_gradient = (2,)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_shape(bottoms, 0, (1, None, None), "the cell state of one time step")
        _, streams, cells = bottoms[0]
        self.check_shape(bottoms, 1, (1, streams, count((4, cells))), "four gates for each cell")
        self.check_shape(bottoms, 2, (1, streams), "a flag for each stream")
        return [bottoms[0]] * 2

    def allows_force_backward(self, bottom_index: int) -> bool:
        return bottom_index != 2
