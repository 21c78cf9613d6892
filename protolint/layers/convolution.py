"""Convolution, its transpose, and the unfolding behind both."""

from protolint.layers.base import InPlace, LayerError, first_rank
from protolint.layers.dims import (
    INT_MAX,
    MAX_AXES,
    Dim,
    Shape,
    count,
    show_axes,
    show_dim,
    show_product,
)
from protolint.layers.window import Geometry, Sliding, downsampling_formula
from protolint.schema.message import Message


class Unfolding(Sliding):
    """The window of a `convolution_param`, over any number of spatial axes.

    `kernel`, `stride`, `pad` and `dilation` hold one value for all axes or one for each, as
    they are written. `geometry` has one for each.
    """

    blocks = ("convolution_param",)

    def resolve(self) -> None:
        conv = self.layer.convolution_param
        self.axis: int = conv.axis
        self._pair: str | None = None  # A field that only 2-D convolution has, if one is set.
        self.kernel = self._per_axis(conv, "kernel_size", "kernel_h", "kernel_w")
        self.stride = self._per_axis(conv, "stride", "stride_h", "stride_w") or (1,)
        self.pad = self._per_axis(conv, "pad", "pad_h", "pad_w") or (0,)
        self.dilation = tuple(conv.dilation) or (1,)

    def _per_axis(self, conv: Message, field: str, height: str, width: str) -> tuple[int, ...]:
        values = tuple(getattr(conv, field))
        paired = height in conv or width in conv
        if paired:
            self._pair = height if height in conv else width
            if values:
                raise self.conflict(self._pair, field)
            values = (getattr(conv, height), getattr(conv, width))
        least = 0 if field == "pad" else 1
        for index, value in enumerate(values):
            if not least <= value <= INT_MAX:
                name = (height, width)[index] if paired else field
                if name not in conv:
                    raise self.half_pair(str(self._pair), name, field)
                message = f"`{name}` must be from {least} to {INT_MAX}, not {value}"
                raise self.error("invalid-parameter", message, name, 0 if paired else index)
        return values

    def require_kernel(self) -> None:
        # Where no axis is spatial, Caffe asks for no kernel.
        if not self.kernel:
            raise self.missing("kernel_size")

    def geometry(self, bottom: Shape) -> Geometry:
        axis = self.canonical_axis(self.axis, bottom)
        spatial = len(bottom) - axis - 1
        if spatial:
            self.require_kernel()
        if self._pair and spatial != 2:
            raise self._wrong_rank(bottom, spatial, self._pair, "is for 2 spatial axes")
        fields = []
        for field, values in (
            ("kernel_size", self.kernel),
            ("stride", self.stride),
            ("pad", self.pad),
            ("dilation", self.dilation),
        ):
            if len(values) == 1:
                values *= spatial
            elif len(values) != spatial:
                raise self._wrong_rank(bottom, spatial, field, f"is given {len(values)} times")
            fields.append(values)
        return Geometry(axis, *fields)

    def _wrong_rank(self, bottom: Shape, spatial: int, field: str, fault: str) -> LayerError:
        message = (
            f"`{field}` {fault}, but {self.describe(0, bottom)} has "
            f"{show_axes(spatial)} after the channels"
        )
        help = "give each of kernel_size, stride, pad and dilation once, or once for each axis"
        return self.error("wrong-value-count", message, field, bottoms=[0], help=help)

    def assumed_rank(self, bottoms: list[Shape | None]) -> int | None:
        spatial = max(map(len, (self.kernel, self.stride, self.pad, self.dilation)))
        return first_rank(bottoms) or (
            self.axis + 1 + spatial if 0 <= self.axis < MAX_AXES and spatial > 1 else None
        )

    def partial_top_shapes(self, bottoms: list[Shape | None]) -> list[Shape | None]:
        self.require_kernel()
        return [None] * len(bottoms)

    def output_size(self, size: int, window: Geometry, index: int) -> int:
        travel, stride = size + 2 * window.pad[index] - window.extent(index), window.stride[index]
        return (travel // stride if travel >= 0 else -(-travel // stride)) + 1  # As C divides.

    def formula(self, size: Dim, window: Geometry, index: int) -> str:
        overhangs = size is not None and size + 2 * window.pad[index] < window.extent(index)
        return downsampling_formula(size, window, index, "trunc" if overhangs else "floor")


class Im2col(Unfolding):
    """Copies each window of the input into the channels of one output position.

    (N, C, H, W) becomes (N, C * kernel area, H', W'), with H' and W' as in Convolution.
    """

    type = "Im2col"
    required = ("kernel_size",)

    def resolve(self) -> None:
        super().resolve()
        self.require_kernel()

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        bottom = bottoms[0]
        window = self.geometry(bottom)
        self.check_rank(bottoms, 0, window.axis + 2, None)
        channels = count((bottom[window.axis], *window.kernel))
        return [(*bottom[: window.axis], channels, *self.spatial_sizes(bottom, window))]

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        window = self.geometry(bottoms[0])
        channels = show_product((bottoms[0][window.axis], *window.kernel))
        return {window.axis: channels, **super().arithmetic(bottoms)}


class Convolution(Unfolding):
    """Slides `num_output` learned filters over the input.

    Each spatial size becomes `(in + 2*pad - (dilation*(kernel - 1) + 1)) / stride + 1`, rounded
    down. The weights are (num_output, channels / group, kernel...). Several bottoms of one
    shape share the filters, and each has its own top.
    """

    type = "Convolution"
    required = ("num_output", "kernel_size")
    bottoms = tops = (1, None)
    backward_reads_bottom = True

    def resolve(self) -> None:
        layer, conv = self.layer, self.layer.convolution_param
        if len(layer.top) != len(layer.bottom):
            message = (
                f"it needs a top for each bottom, and has {len(layer.top)} for {len(layer.bottom)}"
            )
            raise LayerError("wrong-blob-count", message, at=("top",))
        self.num_output = self.positive("num_output")
        super().resolve()
        self.group = self.positive("group")
        self.bias_term: bool = conv.bias_term
        self.params = self.weight_and_bias(self.bias_term)
        if self.num_output % self.group:
            message = f"`group` {self.group} does not divide `num_output` {self.num_output}"
            raise self.error("indivisible-size", message, "group")
        if conv.engine == "CUDNN" and max(self.dilation) > 1:
            raise self.error(
                "conflicting-parameters",
                "`engine: CUDNN` does not support `dilation`",
                "engine",
                help="remove `engine`",
            )
        # The column buffer is a copy of the bottom, except that a 1x1 kernel needs none.
        if not self.upsamples and self.group == 1 and max(self.kernel, default=1) > 1:
            self.in_place = InPlace.WRONG_GRADIENT

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        bottom = bottoms[0] if len(bottoms) == 1 else self.common_shape(bottoms)
        window = self.geometry(bottom)
        axis = window.axis
        channels = bottom[axis]
        if channels is not None and channels % self.group:
            message = (
                f"`group` {self.group} does not divide the {channels} channels "
                f"of {self.describe(0, bottom)}"
            )
            raise self.error("indivisible-size", message, "group", bottoms=[0])
        top = (*bottom[:axis], self.num_output, *self.spatial_sizes(bottom, window))
        wide, narrow = (top, bottom) if self.upsamples else (bottom, top)
        columns = (count((wide[axis], *window.kernel)), *narrow[axis + 1 :])
        self.check_size(columns, "im2col buffer")
        return [top] * len(bottoms)

    def param_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        bottom = bottoms[0]
        axis = self.axis % len(bottom)
        kernel = self.kernel if len(self.kernel) > 1 else self.kernel * (len(bottom) - axis - 1)
        rows: Dim = self.num_output
        columns = bottom[axis]
        if self.upsamples:
            rows, columns = columns, rows
        weight = (rows, columns and columns // self.group, *kernel)
        return [weight, (self.num_output,)] if self.bias_term else [weight]

    def multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> Dim:
        narrow = bottoms[0] if self.upsamples else tops[0]
        return count((len(bottoms), *narrow, *self.param_shapes(bottoms)[0][1:]))

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        return {self.axis % len(bottoms[0]): "num_output", **super().arithmetic(bottoms)}


class Deconvolution(Convolution):
    """The transpose of Convolution, mostly used to upsample.

    Each spatial size becomes `stride*(in - 1) + dilation*(kernel - 1) + 1 - 2*pad`. The weights
    are (channels, num_output / group, kernel...).
    """

    type = "Deconvolution"
    upsamples = True

    def output_size(self, size: int, window: Geometry, index: int) -> int:
        return window.stride[index] * (size - 1) + window.extent(index) - 2 * window.pad[index]

    def formula(self, size: Dim, window: Geometry, index: int) -> str:
        spread = f"{window.stride[index]}*({show_dim(size)} - 1)"
        return f"{spread} + {window.show_extent(index)}{window.show_pad(index, '-')}"
