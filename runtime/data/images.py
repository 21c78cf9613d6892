"""Image files and Datum records as arrays of (channels, height, width), with colours in BGR."""

import os
import re
from collections.abc import Sequence
from math import prod
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from protolint.errors import ProtolintError
from protolint.extras import require
from protolint.schema.binary import binary_class
from protolint.wording import listed

Image = NDArray[Any]  # Of bytes, or of floats if a record holds those.
Images = Sequence[Image] | NDArray[Any]

Datum = binary_class("Datum")
IMAGE_SUFFIX = re.compile(r"\.(bmp|jp2|jfif|jpe?g?|p[bgp]m|png|tiff?|webp)", re.IGNORECASE)
_FORM = attrgetter("encoded", "channels", "height", "width")
_MOST_CHANNELS = 128  # That OpenCV 5 takes in one image.


class Sample(NamedTuple):
    image: Image
    label: int


class BadImageError(ProtolintError):
    """The message continues a sentence that starts with where the image came from."""


def opencv() -> Any:
    return require("cv2", "reading image files")


def decode_image(data: bytes, color: bool | None) -> Image:
    """With `color` None, the image keeps the channels that it has."""
    cv2 = opencv()
    mode = {True: cv2.IMREAD_COLOR, False: cv2.IMREAD_GRAYSCALE, None: cv2.IMREAD_UNCHANGED}[color]
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), mode)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise BadImageError("is not an image that can be decoded")
    if pixels.dtype != np.uint8:
        raise BadImageError("has more than 8 bits a channel")
    return _channels_first(pixels)


def encode_image(image: Image, extension: str) -> bytes:
    counts = (1, 3, 4) if extension == "png" else (1, 3)  # A JPEG would drop the fourth.
    if len(image) not in counts or image.dtype != np.uint8:
        held = listed(map(str, counts), "or")
        raise BadImageError(f"cannot be stored as {extension}, which holds {held} byte channels")
    cv2 = opencv()
    try:
        is_encoded, data = cv2.imencode(f".{extension}", image.transpose(1, 2, 0))
    except cv2.error:  # OpenCV 4 raises where 5 returns false.
        is_encoded = False
    if not is_encoded:
        raise BadImageError(f"is too large to be stored as {extension}")
    return bytes(data)


def visible_files(folder: Path) -> list[Path]:
    """Those in a folder and below it, in order, without hidden files and hidden folders."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=_fail):
        folders[:] = [name for name in folders if name[0] != "."]
        files += (Path(parent, name) for name in names if name[0] != ".")
    return sorted(files)


def _fail(error: OSError) -> None:
    raise error


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BadImageError(f"cannot be read: {error.strerror}") from None


def resize(image: Image, height: int, width: int) -> Image:
    if len(image) > _MOST_CHANNELS:
        parts = np.split(image, range(_MOST_CHANNELS, len(image), _MOST_CHANNELS))
        return np.concatenate([resize(part, height, width) for part in parts])
    return _channels_first(opencv().resize(image.transpose(1, 2, 0), (width, height)))


def parse_datum(value: bytes) -> Any:
    try:
        return Datum.FromString(value)
    except DecodeError:
        raise BadImageError("is damaged: it is not a Datum") from None


def datum_image(datum: Any, color: bool | None = None) -> Image:
    if datum.encoded:
        return decode_image(datum.data, color)
    data = datum.data
    values = np.frombuffer(data, np.uint8) if data else np.array(datum.float_data, np.float32)
    channels, height, width = shape = datum.channels, datum.height, datum.width
    if min(shape) <= 0 or channels * height * width != len(values):
        raise BadImageError(f"is damaged: it holds {len(values)} values for the shape {shape}")
    return values.reshape(shape)


def plain_batch(records: Sequence[bytes]) -> tuple[Image, list[int]] | None:
    """The images as one array, and the labels, if all are sound and hold bytes of one shape."""
    try:
        datums = list(map(Datum.FromString, records))
    except DecodeError:
        return None
    (is_encoded, *shape), *others = set(map(_FORM, datums))
    if others or is_encoded or min(shape) <= 0:
        return None
    pixels = [datum.data for datum in datums]
    if set(map(len, pixels)) != {prod(shape)}:
        return None
    batch = np.frombuffer(b"".join(pixels), np.uint8).reshape(-1, *shape)
    return batch, [datum.label for datum in datums]


def make_datum(image: Image) -> Any:
    channels, height, width = image.shape
    datum = Datum(channels=channels, height=height, width=width)
    if image.dtype == np.uint8:
        datum.data = image.tobytes()
    else:
        datum.float_data.extend(image.ravel().tolist())
    return datum


def _channels_first(pixels: Image) -> Image:
    return np.atleast_3d(pixels).transpose(2, 0, 1)
