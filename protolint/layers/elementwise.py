"""Layers that add, multiply or compare blobs element by element."""

from protolint.layers.base import InPlace, Spec, first_rank
from protolint.layers.dims import Dim, Shape, count, differ, differing_axis
from protolint.wording import counted


class Eltwise(Spec):
    """The sum, product or maximum of bottoms that all have the same shape. It does not broadcast.

    For SUM, `coeff` gives a factor for each bottom: `coeff: 1 coeff: -1` subtracts.
    """

    type = "Eltwise"
    blocks = ("eltwise_param",)
    bottoms = (2, None)

    def resolve(self) -> None:
        eltwise, inputs = self.layer.eltwise_param, len(self.layer.bottom)
        self.operation: str = eltwise.operation
        self.stable_prod_grad: bool = eltwise.stable_prod_grad
        self.coeffs: tuple[float, ...] = tuple(eltwise.coeff) or (1.0,) * inputs
        if len(self.coeffs) != inputs:
            message = f"it has {counted(len(self.coeffs), '`coeff` value')} for {inputs} bottoms"
            help = "give one `coeff` for each bottom, or none"
            raise self.error("wrong-value-count", message, "coeff", help=help)
        if self.operation == "PROD":
            if eltwise.coeff:
                message = "`coeff` is for SUM, and cannot be set with PROD"
                raise self.error("conflicting-parameters", message, "coeff")
            self.in_place = InPlace.WRONG_GRADIENT
            self.backward_reads_bottom = True
            self.backward_reads_top = not self.stable_prod_grad

    def assumed_rank(self, bottoms: list[Shape | None]) -> int | None:
        return first_rank(bottoms)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [self.common_shape(bottoms)]


class Broadcast(Spec):
    """Combines a blob with an operand that covers some of its axes: a parameter, or a bottom."""

    bottoms = (1, 2)
    in_place = InPlace.SAFE

    def resolve(self) -> None:
        block = getattr(self.layer, self.blocks[0])
        self.axis: int = block.axis
        self.num_axes: int = block.num_axes
        self.has_operand = len(self.layer.bottom) == 2  # The second bottom is the operand.
        if self.num_axes < -1 and not self.has_operand:
            message = f"`num_axes` must be 0 or more, or -1 for all, not {self.num_axes}"
            raise self.error("invalid-parameter", message, "num_axes")

    def covered_axes(self, bottoms: list[Shape]) -> tuple[int, int]:
        """The operand's first axis in the first bottom, and the one after its last."""
        bottom = bottoms[0]
        if self.has_operand and not bottoms[1] and not self.params:
            return 0, 0
        start = self.canonical_axis(self.axis, bottom)
        if self.has_operand:
            return start, start + len(bottoms[1])
        return start, len(bottom) if self.num_axes == -1 else start + self.num_axes

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        bottom = bottoms[0]
        start, end = self.covered_axes(bottoms)
        if self.has_operand:
            if end > len(bottom) or any(map(differ, bottom[start:end], bottoms[1])):
                why = f"do not line up: the second must equal the first from axis {start} on"
                error = self.mismatch(bottoms, 0, 1, why)
                error.help = self._alignment(bottom, bottoms[1])
                if start == 0 and error.help is None:
                    error.axis = differing_axis(bottom[:end], bottoms[1])
                raise error
        elif end > len(bottom):
            message = (
                f"`num_axes` {self.num_axes} from axis {start} runs past "
                f"the end of {self.describe(0, bottom)}"
            )
            raise self.error("axis-out-of-range", message, "num_axes", bottoms=[0])
        return [bottom]

    def _alignment(self, bottom: Shape, operand: Shape) -> str | None:
        """An edit after which the operand would fit."""
        core = operand
        while True:
            for axis in range(len(bottom) - len(core) + 1):
                if not any(map(differ, bottom[axis:], core)):
                    setting = f"set `{self.blocks[0]} {{ axis: {axis} }}`"
                    if core == operand:
                        return setting
                    flatten = f"drop the trailing 1s of `{self.layer.bottom[1]}` with a Reshape"
                    return flatten if axis == self.axis else f"{flatten}, and {setting}"
            if len(core) < 2 or core[-1] != 1:
                return None
            core = core[:-1]

    def partial_top_shapes(self, bottoms: list[Shape | None]) -> list[Shape | None]:
        return bottoms[:1]

    def param_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        start, end = self.covered_axes(bottoms)
        return [bottoms[0][start:end]] * len(self.params)


class Scale(Broadcast):
    """Multiplies by a learned factor, one for each channel by default, and may add a bias.

    The factor covers `num_axes` axes from `axis` and starts at 1. With a second bottom, that
    blob is the factor.
    """

    type = "Scale"
    blocks = ("scale_param",)
    backward_reads_bottom = True

    def resolve(self) -> None:
        super().resolve()
        self.bias_term: bool = self.layer.scale_param.bias_term
        params = [] if self.has_operand else [self.slot("scale", "filler", 1.0)]
        if self.bias_term:
            params.append(self.slot("bias", "bias_filler"))
        self.params = params
        if self.layer.top[0] == self.layer.bottom[0] and not self.has_operand:
            self.backward_reads_bottom = False  # It keeps a copy.

    def multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> Dim:
        return count(tops[0])


class Bias(Broadcast):
    """Adds a learned offset, one for each channel by default.

    The offset covers `num_axes` axes from `axis`. With a second bottom, that blob is the offset.
    """

    type = "Bias"
    blocks = ("bias_param",)

    def resolve(self) -> None:
        super().resolve()
        self.params = [] if self.has_operand else [self.slot("bias", "filler")]
