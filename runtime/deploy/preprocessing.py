"""What happens to an image before the net sees it: resize, subtract, scale and crop."""

from dataclasses import dataclass, replace

import numpy as np

from protolint.errors import ProtolintError
from protolint.graph.model import Layer
from protolint.layers.base import Shape
from protolint.layers.data import ImageSource

from ..arrays import Array
from ..checks.fork_fields import unsupported
from ..data.images import BadImageError, Image, resize
from ..data.probe import probe_shapes
from ..data.transform import load_mean
from .pruning import edited

Size = tuple[int, int]  # Height and width.


@dataclass(frozen=True)
class Preprocessing:
    size: Size | None = None  # None: each image keeps its own.
    rgb: bool = False
    mean: Array | None = None  # (channels or 1, height or 1, width or 1)
    scale: float = 1.0
    crop: Size | None = None

    def with_mean(self, mean: Array | None) -> "Preprocessing":
        """A mean image tells the size of the images, unless the input has settled that."""
        if mean is None or mean.shape[1:] == (1, 1) or (self.size and not self.crop):
            return replace(self, mean=mean)
        return replace(self, mean=mean, size=_size_of(mean.shape))

    def fit_image(self, image: Image) -> Image:
        """The steps that only an image file needs."""
        size = self.size
        if self.crop and not size:
            size = max(self.crop[0], image.shape[1]), max(self.crop[1], image.shape[2])
        if size and size != image.shape[1:]:
            image = resize(image, *size)
        return image[::-1] if self.rgb else image

    def apply(self, batch: Image) -> Array:
        values = np.array(batch, np.float32, order="C")
        if (mean := self.mean) is not None:
            channels = values.shape[1] if values.ndim > 1 else 1
            if len(mean) not in (1, channels):
                raise BadImageError(f"has {channels} channels, but the mean has {len(mean)}")
            if mean.shape[1:] != values.shape[2:]:  # As in Caffe's classification example.
                mean = mean.mean((1, 2)).reshape(-1, *(1,) * (values.ndim - 2))
            values -= mean
        if self.scale != 1:
            values *= self.scale
        if self.crop and values.ndim == 4:
            height, width = self.crop
            top, left = (values.shape[2] - height) // 2, (values.shape[3] - width) // 2
            if min(top, left) < 0:
                raise BadImageError(f"is smaller than the net's crop, {size_text(self.crop)}")
            return values[..., top : top + height, left : left + width]
        return values

    def __str__(self) -> str:
        steps = [f"resize to {size_text(self.size)}"] if self.size else []
        if self.rgb:
            steps.append("swap to RGB")
        if self.mean is not None and self.mean.shape[1:] == (1, 1):
            steps.append("subtract " + ",".join(f"{value:g}" for value in self.mean.ravel()))
        elif self.mean is not None:
            steps.append("subtract the mean image")
        if self.scale != 1:
            steps.append(f"multiply by {self.scale:g}")
        if self.crop:
            steps.append(f"take the middle {size_text(self.crop)}")
        return ", ".join(steps)


def size_text(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def stated_preprocessing(source: Layer, shape: Shape | None, *, mean: bool) -> Preprocessing:
    """What a data layer does in the TEST phase, but for mirroring, which is random.

    `shape` is that of its top. Without `mean`, its mean file is not needed.
    """
    spec, size = source.spec, _size_of(shape)
    if not isinstance(spec, ImageSource) or source.type == "MemoryData":
        return Preprocessing(size)
    transform = source.message.transform_param
    if "resize_param" in transform and transform.resize_param.resize_mode != "WARP":
        raise unsupported(transform.resize_param, "resize_mode", "a `resize_mode` other than WARP")
    steps = Preprocessing(size, scale=spec.transform.scale)
    if (crop := spec.transform.crop_size) and source.type != "WindowData":  # It warps instead.
        steps = replace(steps, size=_uncropped_size(source, spec), crop=(crop, crop))
    return steps.with_mean(_stated_mean(spec)) if mean else steps


def _stated_mean(spec: ImageSource) -> Array | None:
    try:
        return load_mean(spec)
    except ProtolintError as error:
        error.args = (f"{error}\nhelp: give the file, or the channels' means, with --mean",)
        raise


def _uncropped_size(source: Layer, spec: ImageSource) -> Size | None:
    transform = edited(spec.layer.transform_param, "crop_size", "mean_file")
    uncropped = type(spec)(edited(spec.layer, transform_param=transform), spec.phase)
    # A list's images need not be of one size, whereas a database's have been made so.
    probed = probe_shapes(replace(source, spec=uncropped)) if source.type == "Data" else None
    return _size_of((probed or uncropped.top_shapes([]))[0])


def _size_of(shape: Shape | None) -> Size | None:
    height, width = shape[-2:] if shape and len(shape) > 2 else (None, None)
    return (height, width) if height and width else None
