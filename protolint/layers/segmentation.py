"""The layers of SegNet, DeepLab and PSPNet."""

from protolint.layers.addons import BN, Upsample
from protolint.layers.base import Spec
from protolint.layers.convolution import Convolution
from protolint.layers.data import ImageData
from protolint.layers.dims import Dim, Shape, show_dim
from protolint.layers.image import ImageSpec
from protolint.layers.variants import variant


@variant(lambda layer: vars(layer.bn_param).keys() & {"scale_filler", "shift_filler", "bn_mode"})
class SegNetBN(BN):
    """It stores no statistics: INFERENCE expects them folded into the scale and the shift."""

    fork = "segnet"
    tops = (1, 3)  # Then the batch's mean and variance.

    def resolve(self) -> None:
        self.normalizes: bool = self.layer.bn_param.bn_mode == "LEARN"
        self.eps = 1e-9
        self.params = [self.slot("scale", "scale_filler"), self.slot("bias", "shift_filler")]

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [self.image(bottoms), *self.param_shapes(bottoms)][: len(self.layer.top)]


@variant(lambda layer: len(layer.bottom) > 1 or vars(layer.upsample_param).keys() - {"scale"})
class Unpooling(Upsample):
    """SegNet's Upsample. `size` is the top's height and width, if they are stated."""

    fork = "segnet"
    bottoms = (2, 2)

    def resolve(self) -> None:
        up = self.layer.upsample_param
        self.size: tuple[int, ...] | None = None
        if "upsample_h" in up and "upsample_w" in up:
            self.size = self._at_least_two("upsample_h"), self._at_least_two("upsample_w")
            return
        paired = "scale_h" in up or "scale_w" in up
        if paired and "scale" in up:
            raise self.conflict("scale_h" if "scale_h" in up else "scale_w", "scale")
        self.scales = [self._at_least_two(f"scale_{a}" if paired else "scale") for a in "hw"]
        self.trims = [int(up.pad_out_h), int(up.pad_out_w)]
        for axis, scale, trim in zip("hw", self.scales, self.trims, strict=True):
            if trim and scale != 2:
                message = f"`pad_out_{axis}` needs a scale of 2, not {scale}"
                raise self.error("conflicting-parameters", message, f"pad_out_{axis}")

    def _at_least_two(self, field: str) -> int:
        value = self.positive(field)
        if value < 2:
            raise self.error("invalid-parameter", f"`{field}` must be at least 2", field)
        return value

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_rank(bottoms, 0, 4, 4)
        num, channels, *sizes = self.common_shape(bottoms)
        if self.size:
            return [(num, channels, *self.size)]
        axes = zip(sizes, self.scales, self.trims, strict=True)
        return [(num, channels, *(size and size * scale - trim for size, scale, trim in axes))]

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        if self.size:
            return {2: "upsample_h", 3: "upsample_w"}
        axes = zip((2, 3), self.scales, self.trims, strict=True)
        return {
            a: f"{show_dim(bottoms[0][a])} * {scale}" + " - 1" * trim for a, scale, trim in axes
        }


class Interp(ImageSpec):
    """Resizes bilinearly, with the corners aligned.

    `shrink_factor` makes a size n into `(n - 1) / factor + 1`, and then `zoom_factor` into
    `(n - 1) * factor + 1`. Without just one of them, `height` and `width` give the size, or a
    second bottom does. `pad_beg` and `pad_end`, zero or negative, crop the input first.
    """

    type = "Interp"
    fork = "deeplab"
    blocks = ("interp_param",)
    required = ("zoom_factor",)
    bottoms = (1, 2)

    def resolve(self) -> None:
        interp = self.layer.interp_param
        self.crop: tuple[int, int] = (-interp.pad_beg, -interp.pad_end)
        if min(self.crop) < 0:
            field = "pad_beg" if interp.pad_beg > 0 else "pad_end"
            raise self.error("invalid-parameter", f"`{field}` must be 0 or negative", field)
        factors = ("shrink_factor" in interp) + ("zoom_factor" in interp)
        self.shrink, self.zoom = self.positive("shrink_factor"), self.positive("zoom_factor")
        self.size: tuple[int, int] | None = None
        if factors != 1 and "height" in interp and "width" in interp:
            self.size = self.positive("height"), self.positive("width")
        self.follows_bottom: bool = interp.use_blob_size or not (factors or self.size)
        if self.follows_bottom and len(self.layer.bottom) < 2:
            help = "set `zoom_factor`, `shrink_factor`, or `height` and `width`"
            raise self.error("missing-parameter", "the output's size is not given", help=help)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        num, channels, *sizes = self.image(bottoms)
        if any(size is not None and size <= sum(self.crop) for size in sizes):
            message = f"the pads remove all of {self.describe(0, bottoms[0])}"
            raise self.error("empty-blob", message, "pad_beg", bottoms=[0])
        if self.follows_bottom:
            return [(num, channels, *self.image(bottoms, 1)[2:])]
        return [(num, channels, *(self.size or map(self._scaled, sizes)))]

    def _scaled(self, size: Dim) -> Dim:
        return size and (size - sum(self.crop) - 1) // self.shrink * self.zoom + 1

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        if self.follows_bottom or self.size:
            return {}
        formulas = {}
        for axis in (2, 3):
            gaps = f"({show_dim(self.image(bottoms)[axis])} - {sum(self.crop) + 1})"
            gaps = f"floor({gaps} / {self.shrink})" if self.shrink > 1 else gaps
            formulas[axis] = f"{gaps} * {self.zoom} + 1" if self.zoom > 1 else f"{gaps} + 1"
        return formulas


@variant(lambda layer: not vars(layer.convolution_param).keys().isdisjoint(("hole", "hole_h")))
class HoleConvolution(Convolution):
    """DeepLab v1 calls dilation `hole`."""

    fork = "deeplab"

    def resolve(self) -> None:
        super().resolve()
        paired = "hole_h" in self.layer.convolution_param
        self.dilation = tuple(map(self.positive, ("hole_h", "hole_w") if paired else ("hole",)))


class LabelledImages(ImageData):
    """Gives images and a label for each pixel. A crop may be larger than an image."""

    def crop(self) -> tuple[int, int]:
        raise NotImplementedError

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        channels, *sizes = self.record
        sizes = [
            self.transform.crop_size or c or s for c, s in zip(self.crop(), sizes, strict=True)
        ]
        batch = self.batch_size
        shapes: list[Shape] = [(batch, channels, *sizes), (batch, 1, *sizes), (batch, 1, 1, 2)]
        return shapes[: len(self.layer.top)]


class ImageSegData(LabelledImages):
    """DeepLab's reader of listed images. The tops are images, label images and their sizes."""

    type = "ImageSegData"
    fork = "deeplab"
    tops = (1, 3)

    def crop(self) -> tuple[int, int]:
        return self.layer.transform_param.crop_height, self.layer.transform_param.crop_width


class DenseImageData(LabelledImages):
    """SegNet's reader of listed images and their label images."""

    type = "DenseImageData"
    fork = "segnet"
    blocks = ("dense_image_data_param", "transform_param")

    def crop(self) -> tuple[int, int]:
        images = self.layer.dense_image_data_param
        return images.crop_height, images.crop_width

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        images, *labels = super().top_shapes(bottoms)
        factor = self.positive("label_divide_factor")
        sizes = [size and size // factor for size in images[2:]]
        return [images, *((*shape[:2], *sizes) for shape in labels)]


class SegAccuracy(ImageSpec):
    """Gives pixel accuracy, mean recall and mean intersection over union, as (1, 1, 1, 3)."""

    type = "SegAccuracy"
    fork = "deeplab"
    blocks = ("seg_accuracy_param",)
    bottoms = (2, 2)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        num, _, *sizes = self.image(bottoms)
        images = [self.image(bottoms, index) for index in (0, 1)]
        self.check_shape(images, 1, (num, 1, *sizes), "one label for each pixel")
        return [(1, 1, 1, 3)]


class MatWrite(Spec):
    """Saves its bottoms as MATLAB files."""

    type = "MatWrite"
    fork = "deeplab"
    blocks = ("mat_write_param",)
    required = ("prefix",)
    bottoms = (1, None)
    tops = (0, 0)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return []
