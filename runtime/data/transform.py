"""`transform_param`: crop, subtract the mean, scale and mirror, a batch at a time."""

from typing import cast

import numpy as np
from numpy.typing import NDArray

from protolint.layers.base import LayerError
from protolint.layers.data import ImageSource

from ..arrays import Array, Shape
from ..formats.blob_files import read_mean
from .images import BadImageError, Image, Images
from .paths import locate

DRAWS_PER_IMAGE = 3  # The crop's top, its left edge, and whether to mirror.


def load_mean(spec: ImageSource) -> Array | None:
    """The mean image, or the mean values as (channels or 1, 1, 1)."""
    transform = spec.transform
    if transform.mean_file is not None:
        return read_mean(locate(transform.mean_file, spec.layer.origin.path, "mean file"))
    if transform.mean_values:
        return np.array(transform.mean_values, np.float32).reshape(-1, 1, 1)
    return None


class Transformer:
    def __init__(self, spec: ImageSource) -> None:
        self._spec = spec
        self._crop = spec.transform.crop_size
        self._mirror = spec.transform.mirror
        self._scale = np.float32(spec.transform.scale)
        self._mean_file = spec.transform.mean_file
        self._mean = load_mean(spec)
        self._random_crop = spec.phase == "TRAIN" and self._crop > 0
        self.is_random = self._mirror or self._random_crop

    def top_shapes(self, image: Image) -> list[Shape]:
        """Those of a batch of such images, if they suit the crop and the mean."""
        if self._mean is not None and self._mean_file and self._mean.shape != image.shape:
            raise BadImageError(
                f"has the shape {image.shape}, but the mean in {self._mean_file} "
                f"has {self._mean.shape}"
            )
        try:
            return cast(list[Shape], self._spec.shapes_for(image.shape))
        except LayerError as error:
            raise BadImageError(f"does not suit `transform_param`: {error.message}") from None

    def apply(self, images: Images, draws: NDArray[np.float64] | None) -> Array:
        """`draws` holds DRAWS_PER_IMAGE numbers in [0, 1) an image, if anything is random."""
        mean = self._mean
        if self._crop or self._mirror:
            batch = np.empty(self.top_shapes(images[0])[0], np.float32)
            rows = [(0.0,) * DRAWS_PER_IMAGE] * len(images) if draws is None else draws.tolist()
            for out, image, row in zip(batch, images, rows, strict=True):
                window = self._window(image, *row)
                out[...] = image[window]
                if mean is not None and self._mean_file:  # It is read where the pixel came from.
                    out -= mean[window]
            mean = None if self._mean_file else mean
        else:
            batch = np.array(images, np.float32)
        if mean is not None:
            batch -= mean
        if self._scale != 1:
            batch *= self._scale
        return batch

    def _window(self, image: Image, down: float, across: float, flip: float) -> tuple[slice, ...]:
        _, height, width = image.shape
        rows, columns = (self._crop, self._crop) if self._crop else (height, width)
        if self._random_crop:
            top, left = int(down * (height - rows + 1)), int(across * (width - columns + 1))
        else:
            top, left = (height - rows) // 2, (width - columns) // 2
        if self._mirror and flip < 0.5:
            return np.s_[:, top : top + rows, left + columns - 1 : left - 1 if left else None : -1]
        return np.s_[:, top : top + rows, left : left + columns]
