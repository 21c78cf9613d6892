"""Layers that are patched into many copies of Caffe, and belong to no one fork."""

from contextlib import suppress

from protolint.layers.activation import Activation
from protolint.layers.base import InPlace, LayerError, ParamSlot, Spec
from protolint.layers.convolution import Convolution, Unfolding
from protolint.layers.dims import Dim, Shape, count, show_dim
from protolint.layers.image import ImageSpec
from protolint.layers.normalization import BatchNorm
from protolint.layers.variants import variant


class DepthwiseConvolution(Convolution):
    """A Convolution that is fast when `group` and `num_output` equal the input's channels."""

    type = "DepthwiseConvolution"
    fork = "addons"


class ConvolutionDepthwise(Unfolding):
    """Convolves each channel with a filter of its own. It ignores `num_output` and `group`."""

    type = "ConvolutionDepthwise"
    fork = "addons"
    required = ("kernel_size",)
    backward_reads_bottom = True

    def resolve(self) -> None:
        super().resolve()
        self.require_kernel()
        self.bias_term: bool = self.layer.convolution_param.bias_term
        self.params = self.weight_and_bias(self.bias_term)

    def assumed_rank(self, bottoms: list[Shape | None]) -> int:
        return 4

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_rank(bottoms, 0, 4, 4)
        bottom = bottoms[0]
        return [(*bottom[:2], *self.spatial_sizes(bottom, self.geometry(bottom)))]

    def param_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        channels = bottoms[0][1]
        return [(channels, 1, *self.geometry(bottoms[0]).kernel), (channels,)][: len(self.params)]

    def multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> Dim:
        return count((*tops[0], *self.geometry(bottoms[0]).kernel))


class ReLU6(Activation):
    """`min(max(x, 0), 6)`, as in MobileNet v2."""

    type = "ReLU6"
    fork = "addons"
    blocks = ("relu6_param", "relu_param")
    backward_reads_bottom = True


class ShuffleChannel(ImageSpec):
    """Interleaves `group` groups of channels, as in ShuffleNet."""

    type = "ShuffleChannel"
    fork = "addons"
    blocks = ("shuffle_channel_param",)

    def resolve(self) -> None:
        self.group = self.positive("group")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        image = self.image(bottoms)
        self.divide(bottoms[0], 1, self.group, "group")
        return [image]


class Axpy(ImageSpec):
    """`a * x + y` for the bottoms a, x and y, with one a for each item and channel, as in SENet."""

    type = "Axpy"
    fork = "addons"
    bottoms = (3, 3)
    backward_reads_bottom = True

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_rank(bottoms, 1, 2, None)
        self.check_shape(bottoms, 2, bottoms[1], "the shape of the second bottom")
        gate = (*bottoms[1][:2], *[1] * (len(bottoms[0]) - 2))
        self.check_shape(bottoms, 0, gate, "one factor for each item and channel")
        return [bottoms[1]]

    def multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> Dim:
        return count(tops[0])


class Reorg(ImageSpec):
    """YOLOv2's passthrough: (N, C, H, W) becomes (N, C*s*s, H/s, W/s) for `stride` s.

    `reverse` goes the other way. The values are in Darknet's order, which is not space-to-depth.
    """

    type = "Reorg"
    fork = "addons"
    blocks = ("reorg_param",)
    required = ("stride",)
    in_place = InPlace.ABORTS

    def resolve(self) -> None:
        self.stride = self.positive("stride")
        self.reverse: bool = self.layer.reorg_param.reverse

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        num, channels, *sizes = self.image(bottoms)
        bottom, stride = bottoms[0], self.stride
        if self.reverse:
            channels = self.divide(bottom, 1, stride**2, "stride")
            return [(num, channels, *(count((size, stride)) for size in sizes))]
        sizes = [self.divide(bottom, axis, stride, "stride") for axis in (2, 3)]
        return [(num, count((channels, stride**2)), *sizes)]


class Upsample(ImageSpec):
    """With one bottom, as in YOLOv3, repeats each value `scale` times in height and width.

    With two, as in SegNet, it puts each value where the mask of a MAX Pooling layer says that it
    came from. The size is then `upsample_h` x `upsample_w`, or else `scale` times the input's.
    """

    type = "Upsample"
    fork = "addons"
    blocks = ("upsample_param",)

    def resolve(self) -> None:
        self.scale = self.positive("scale") if "scale" in self.layer.upsample_param else 1

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_rank(bottoms, 0, 4, 4)
        num, channels, *sizes = bottoms[0]
        return [(num, channels, *(count((size, self.scale)) for size in sizes))]

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        return {axis: f"{show_dim(bottoms[0][axis])} * {self.scale}" for axis in (2, 3)}


class BN(ImageSpec):
    """Batch normalisation with its own scale and shift.

    PSPNet's and TSN's has four blobs: scale, shift, and the running mean and variance. With
    `scale_filler`, `shift_filler` or `bn_mode` it is SegNet's, which has only the first two.
    """

    type = "BN"
    fork = "addons"
    blocks = ("bn_param",)
    in_place = InPlace.SAFE

    def resolve(self) -> None:
        norm = self.layer.bn_param
        self.use_global_stats: bool = norm.frozen or self.phase == "TEST"
        self.momentum: float = norm.momentum
        self.eps: float = norm.eps
        self.params = [
            self.slot("scale", "slope_filler")._replace(learned=not norm.frozen),
            self.slot("bias", "bias_filler")._replace(learned=not norm.frozen),
            ParamSlot("mean", None, learned=False),
            ParamSlot("variance", None, float(norm.frozen), learned=False),
        ]

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.image(bottoms)
        return bottoms

    def param_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [(1, self.image(bottoms)[1], 1, 1)] * len(self.params)


_NVIDIA_SCALE_FIELDS = ("scale_filler", "bias_filler")


@variant(
    lambda layer: (
        layer.batch_norm_param.scale_bias
        or not vars(layer.batch_norm_param).keys().isdisjoint(_NVIDIA_SCALE_FIELDS)
    )
)
class ScaledBatchNorm(BatchNorm):
    """NVCaffe's BatchNorm, which keeps a learned scale and shift after its statistics."""

    fork = "nvidia"

    def resolve(self) -> None:
        with suppress(LayerError):  # BVLC's refuses an `lr_mult` for statistics; this ignores it.
            super().resolve()
        learned = self.slot("scale", "scale_filler", 1.0), self.slot("bias", "bias_filler")
        self.params = (*BatchNorm.params, *learned)

    def param_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        shapes = super().param_shapes(bottoms)
        return shapes + shapes[:2]


class Lstm(Spec):
    """An LSTM that predates Caffe's own, found in CTPN.

    The bottom's first axis holds time steps of `batch_size` sequences, and the top is (that size,
    `num_output`). A second bottom marks where sequences continue.
    """

    type = "Lstm"
    fork = "addons"
    blocks = ("lstm_param",)
    required = ("num_output",)
    bottoms = (1, 2)
    backward_reads_top = backward_reads_bottom = True

    def resolve(self) -> None:
        if "lstm_param" not in self.layer:
            message = "this is an add-on's layer, which needs `lstm_param`"
            help = "did you mean Caffe's own `LSTM`?"
            raise LayerError("missing-parameter", message, at=("type",), help=help)
        self.num_output = self.positive("num_output")
        self.batch_size = self.positive("batch_size")
        weight, bias = self.weight_and_bias(bias_term=True)
        self.params = [weight, weight._replace(role="recurrent weight"), bias]

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape | None]:
        self.check_rank(bottoms, 0, 1, None)
        # CTPN keeps time and batch on separate axes.
        rows = bottoms[0][:2] if len(bottoms[0]) == 3 else bottoms[0][:1]
        return [(*rows, self.num_output)]

    def param_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        gates = 4 * self.num_output
        inputs = count(bottoms[0][2 if len(bottoms[0]) == 3 else 1 :])
        return [(gates, inputs), (gates, self.num_output), (gates,)]
