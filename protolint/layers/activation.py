"""Layers that map each value on its own, and Softmax."""

from math import isfinite

from protolint.layers.base import InPlace, Spec
from protolint.layers.dims import Shape


class Activation(Spec):
    """A function of each value, so the top has the bottom's shape."""

    in_place = InPlace.SAFE


class ReLU(Activation):
    """`max(x, 0)`. With `negative_slope`, negative values are multiplied by it instead."""

    type = "ReLU"
    blocks = ("relu_param",)
    backward_reads_bottom = True

    def resolve(self) -> None:
        self.negative_slope: float = self.layer.relu_param.negative_slope
        if self.negative_slope < 0:  # The output no longer tells the input's sign.
            self.in_place = InPlace.WRONG_GRADIENT


class PReLU(Activation):
    """A ReLU that learns the slope of its negative side, for each channel or for all.

    The slope starts at 0.25.
    """

    type = "PReLU"
    blocks = ("prelu_param",)

    def resolve(self) -> None:
        self.channel_shared: bool = self.layer.prelu_param.channel_shared
        self.params = [self.slot("slope", "filler", 0.25)]
        self.backward_reads_bottom = self.layer.top[0] != self.layer.bottom[0]  # Else a copy.

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_rank(bottoms, 0, 2, 4)
        return bottoms

    def param_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [() if self.channel_shared else bottoms[0][1:2]]


class ELU(Activation):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    type = "ELU"
    blocks = ("elu_param",)
    backward_reads_top = backward_reads_bottom = True

    def resolve(self) -> None:
        self.alpha: float = self.layer.elu_param.alpha


class Sigmoid(Activation):
    """`1 / (1 + exp(-x))`."""

    type = "Sigmoid"
    blocks = ("sigmoid_param",)
    backward_reads_top = True


class TanH(Activation):
    """The hyperbolic tangent."""

    type = "TanH"
    blocks = ("tanh_param",)
    backward_reads_top = True


class Swish(Activation):
    """`x * sigmoid(beta * x)`."""

    type = "Swish"
    blocks = ("swish_param",)
    backward_reads_top = True

    def resolve(self) -> None:
        self.beta: float = self.layer.swish_param.beta


class AbsVal(Activation):
    """The absolute value. It cannot work in place."""

    type = "AbsVal"
    in_place = InPlace.ABORTS
    backward_reads_bottom = True


class BNLL(Activation):
    """`log(1 + exp(x))`, also known as softplus."""

    type = "BNLL"
    in_place = InPlace.WRONG_GRADIENT
    backward_reads_bottom = True


class Clip(Activation):
    """Limits each value to the range from `min` to `max`."""

    type = "Clip"
    blocks = ("clip_param",)
    required = ("min", "max")
    in_place = InPlace.WRONG_GRADIENT
    backward_reads_bottom = True

    def resolve(self) -> None:
        clip = self.layer.clip_param
        for field in self.required:
            if field not in clip:
                raise self.missing(field, "X")
        self.min: float = clip.min
        self.max: float = clip.max


class Threshold(Activation):
    """1 where the value is above `threshold`, and 0 elsewhere. It has no gradient."""

    type = "Threshold"
    blocks = ("threshold_param",)
    no_gradient = (0,)

    def resolve(self) -> None:
        self.threshold: float = self.layer.threshold_param.threshold


class Power(Activation):
    """`(shift + scale * x) ^ power`."""

    type = "Power"
    blocks = ("power_param",)

    def resolve(self) -> None:
        power = self.layer.power_param
        self.power: float = power.power
        self.scale: float = power.scale
        self.shift: float = power.shift
        if self.power * self.scale != 0:  # Else the top is a constant.
            self.in_place = InPlace.WRONG_GRADIENT
            self.backward_reads_bottom = self.power != 1
            self.backward_reads_top = self.power not in (1, 2)


class WithBase(Activation):
    """Exp and Log. A `base` of -1 stands for e."""

    def resolve(self) -> None:
        block = getattr(self.layer, self.blocks[0])
        self.base: float = block.base
        self.scale: float = block.scale
        self.shift: float = block.shift
        if self.base != -1 and not (self.base > 0 and isfinite(self.base)):
            message = f"`base` must be above 0, or -1 for e, not {self.base:g}"
            raise self.error("invalid-parameter", message, "base")


class Exp(WithBase):
    """`base ^ (shift + scale * x)`. The default base is e."""

    type = "Exp"
    blocks = ("exp_param",)
    backward_reads_top = True


class Log(WithBase):
    """The logarithm of `shift + scale * x`. The default base is e."""

    type = "Log"
    blocks = ("log_param",)
    in_place = InPlace.WRONG_GRADIENT
    backward_reads_bottom = True

    def resolve(self) -> None:
        super().resolve()
        if self.base == 1:
            raise self.error("invalid-parameter", "there is no logarithm to `base` 1", "base")


class Dropout(Activation):
    """In TRAIN, zeroes each value with probability `dropout_ratio` and scales the rest up.

    In TEST it copies its input.
    """

    type = "Dropout"
    blocks = ("dropout_param",)

    def resolve(self) -> None:
        self.ratio: float = self.layer.dropout_param.dropout_ratio
        self.active = self.phase == "TRAIN"
        if self.active and not 0 <= self.ratio <= 1:  # Caffe checks when it draws the mask.
            message = f"`dropout_ratio` must be from 0 to 1, not {self.ratio:g}"
            raise self.error("invalid-parameter", message, "dropout_ratio")


class Softmax(Spec):
    """Turns scores into probabilities that sum to 1 along `axis`."""

    type = "Softmax"
    blocks = ("softmax_param",)
    in_place = InPlace.SAFE
    backward_reads_top = True

    def resolve(self) -> None:
        self.axis: int = self.layer.softmax_param.axis

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.canonical_axis(self.axis, bottoms[0])
        return bottoms
