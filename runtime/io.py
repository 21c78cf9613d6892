"""pycaffe's `io`. Images are (height, width, channels) floats in RGB, unlike a data layer's."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from protolint.errors import ProtolintError

from .arrays import Array
from .data.images import datum_image, make_datum, opencv
from .proto import caffe_pb2

__all__ = [
    "Transformer",
    "array_to_blobproto",
    "array_to_datum",
    "arraylist_to_blobprotovector_str",
    "blobproto_to_array",
    "blobprotovector_str_to_arraylist",
    "caffe_pb2",
    "datum_to_array",
    "load_image",
    "oversample",
    "resize_image",
]

Values = NDArray[Any]

_LEGACY_AXES = ("num", "channels", "height", "width")
_LUMINANCE = (0.2125, 0.7154, 0.0721)


def blobproto_to_array(blob: Any, return_diff: bool = False) -> Values:
    is_legacy = any(map(blob.HasField, _LEGACY_AXES))
    shape = [getattr(blob, axis) for axis in _LEGACY_AXES] if is_legacy else list(blob.shape.dim)
    return np.array(blob.diff if return_diff else blob.data, np.float64).reshape(shape)


def array_to_blobproto(arr: Values, diff: Values | None = None) -> Any:
    diffs = [] if diff is None else diff.ravel().tolist()
    return caffe_pb2.BlobProto(shape={"dim": arr.shape}, data=arr.ravel().tolist(), diff=diffs)


def arraylist_to_blobprotovector_str(arraylist: Iterable[Values]) -> bytes:
    vector = caffe_pb2.BlobProtoVector(blobs=map(array_to_blobproto, arraylist))
    return bytes(vector.SerializeToString())


def blobprotovector_str_to_arraylist(serialized: bytes) -> list[Values]:
    return list(map(blobproto_to_array, caffe_pb2.BlobProtoVector.FromString(serialized).blobs))


def array_to_datum(arr: Values, label: int | None = None) -> Any:
    if arr.ndim != 3:
        raise ValueError(f"a Datum is (channels, height, width), not {arr.shape}")
    datum = make_datum(arr)
    if label is not None:
        datum.label = label
    return datum


def datum_to_array(datum: Any) -> Values:
    image = datum_image(datum)
    return image.astype(np.uint8 if image.dtype == np.uint8 else np.float64)


def load_image(filename: str | os.PathLike[str], color: bool = True) -> Array:
    """From 0 to 1, with three channels or one."""
    cv2, data = opencv(), np.frombuffer(Path(filename).read_bytes(), np.uint8)
    pixels = cv2.imdecode(data, cv2.IMREAD_UNCHANGED) if data.size else None
    if pixels is None:
        raise ProtolintError(f"{filename} is not an image that can be decoded")
    brightest = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
    image = np.atleast_3d(pixels)[..., 2::-1] / brightest
    if color:
        image = np.broadcast_to(image, (*image.shape[:2], 3))
    elif image.shape[2] == 3:
        image = (image @ _LUMINANCE)[..., None]
    return np.array(image, np.float32, order="C")


def resize_image(im: Values, new_dims: Sequence[int], interp_order: int = 1) -> Array:
    """Nearest (order 0), linear (1) or cubic, with pycaffe's geometry.

    Images of one or three channels align pixel centres, and fade to their darkest value past the
    border. Others align their corner pixels.
    """
    darkest, brightest = im.min(), im.max()
    resized = np.asarray(im, np.float32) - np.float32(darkest)
    for axis, new in enumerate(map(int, new_dims)):
        old = im.shape[axis]
        if im.shape[2] in (1, 3):
            places = (np.arange(new) + 0.5) * old / new - 0.5
        else:
            places = np.linspace(0, old - 1, new)
        weights = _interpolation_weights(places[:, None] - np.arange(old), interp_order)
        resized = np.tensordot(weights.astype(np.float32), resized, (1, axis)).swapaxes(0, axis)
    return np.ascontiguousarray(np.clip(resized + darkest, darkest, brightest), np.float32)


def _interpolation_weights(offsets: Values, order: int) -> Values:
    if order == 0:
        return (offsets >= -0.5) & (offsets < 0.5)
    d = np.abs(offsets)
    if order == 1:
        linear: Values = np.maximum(1 - d, 0)
        return linear
    return np.where(
        d < 1, (1.5 * d - 2.5) * d * d + 1, (d < 2) * ((2.5 - d / 2) * d * d - 4 * d + 2)
    )


def oversample(images: Sequence[Values] | Values, crop_dims: Sequence[int]) -> Array:
    """Ten crops of each image: the four corners and the centre, then those five mirrored."""
    height, width = crop_dims
    crops: list[Values] = []
    for image in images:
        down, right = image.shape[0] - height, image.shape[1] - width
        corners = [(0, 0), (0, right), (down, 0), (down, right), (down // 2, right // 2)]
        five = [image[y : y + height, x : x + width] for y, x in corners]
        crops += five + [crop[:, ::-1] for crop in five]
    return np.array(crops, np.float32)


class Transformer:
    """Turns images into a net's inputs, given the (N, C, H, W) of each input by its name."""

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, Values] = {}
        self.input_scale: dict[str, float] = {}

    def preprocess(self, in_: str, data: Values) -> Array:
        """Resize, transpose, swap channels, apply the raw scale, subtract the mean, scale."""
        size = self._item_shape(in_)[1:]
        image = data if data.shape[:2] == size else resize_image(data, size)
        image = image.transpose(self.transpose.get(in_, range(image.ndim)))
        if in_ in self.channel_swap:
            image = image[list(self.channel_swap[in_])]
        centred = image.astype(np.float32) * self.raw_scale.get(in_, 1) - self.mean.get(in_, 0)
        return np.asarray(centred * self.input_scale.get(in_, 1), np.float32)

    def deprocess(self, in_: str, data: Values) -> Array:
        """Undo `preprocess`, all but the resizing."""
        self._item_shape(in_)
        centred = (data[0] if data.ndim == 4 else data) / self.input_scale.get(in_, 1)
        image = (centred + self.mean.get(in_, 0)) / self.raw_scale.get(in_, 1)
        if in_ in self.channel_swap:
            image = image[np.argsort(self.channel_swap[in_])]
        if in_ in self.transpose:
            image = image.transpose(np.argsort(self.transpose[in_]))
        return np.asarray(image.squeeze(), np.float32)

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        if len(order) != len(self._item_shape(in_)):
            raise ValueError(f"{order} does not order the axes of {self._item_shape(in_)}")
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        if len(order) != self._item_shape(in_)[0]:
            raise ValueError(f"{order} does not order the channels of {self._item_shape(in_)}")
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        self._item_shape(in_)
        self.raw_scale[in_] = scale

    def set_input_scale(self, in_: str, scale: float) -> None:
        self._item_shape(in_)
        self.input_scale[in_] = scale

    def set_mean(self, in_: str, mean: Values) -> None:
        """A value for each channel, or a mean image, which is resized to the input."""
        channels, *size = shape = self._item_shape(in_)
        if mean.ndim > 3 or (mean.ndim == 1 and len(mean) != channels):
            raise ValueError(f"a mean of shape {mean.shape} does not fit an input of shape {shape}")
        mean = mean[:, None, None] if mean.ndim == 1 else mean.reshape(-1, *mean.shape[-2:])
        if mean.shape[1:] not in ((1, 1), shape[1:]):
            mean = resize_image(mean.transpose(1, 2, 0), size).transpose(2, 0, 1)
        self.mean[in_] = mean

    def _item_shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            raise ValueError(f"`{name}` is not one of the inputs, {list(self.inputs)}")
        return tuple(self.inputs[name][1:])
