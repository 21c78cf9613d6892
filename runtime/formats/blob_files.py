"""Arrays in Caffe's binary files. They are written straight from memory, without a copy."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from protolint.errors import ProtolintError
from protolint.schema import wire
from protolint.schema.binary import binary_class
from protolint.schema.weights import StoredBlob, read_blob

from ..arrays import Array

Chunks = list[bytes | memoryview]  # A serialised message, in pieces.

_PIECE = 1 << 21  # Values.


def field_number(message: str, name: str) -> int:
    return int(binary_class(message).DESCRIPTOR.fields_by_name[name].number)


def field(message: str, name: str, content: Chunks) -> Chunks:
    """A message's field that holds a string, a packed array or another message."""
    key = field_number(message, name) << 3 | wire.DELIMITED
    return [_varint(key) + _varint(sum(map(len, content))), *content]


def blob_chunks(data: Array, diff: Array | None = None) -> Chunks:
    chunks = field("BlobProto", "data", [_raw(data)])
    if diff is not None:
        chunks += field("BlobProto", "diff", [_raw(diff)])
    shape = binary_class("BlobShape")(dim=data.shape)
    return chunks + field("BlobProto", "shape", [shape.SerializeToString()])


def write_chunks(path: Path, chunks: Iterable[bytes | memoryview]) -> None:
    with path.open("wb") as file:
        file.writelines(chunks)


def blob_values(blob: StoredBlob) -> Array:
    """A read-only view of a complete blob."""
    return np.frombuffer(blob.data, blob.dtype).reshape(blob.shape)


def copy_values(blob: StoredBlob, target: Array) -> None:
    """A piece at a time, so that the file and its copy are never both in memory."""
    values, flat = blob_values(blob).reshape(-1), target.reshape(-1)
    for start in range(0, len(flat), _PIECE):
        flat[start : start + _PIECE] = values[start : start + _PIECE]
        blob.unload()


def read_blob_file(path: Path, what: str) -> Array:
    """A `.binaryproto`, in its stored shape."""
    try:
        blob = read_blob(memoryview(path.read_bytes()))
    except wire.WireError as error:
        raise ProtolintError(f"the {what} {path} is not a whole .binaryproto: {error}") from None
    if not blob.is_complete or not blob.data:
        raise ProtolintError(f"the {what} {path} does not hold an array")
    return blob_values(blob).astype(np.float32)


def read_mean(path: Path) -> Array:
    """A mean file, as (channels, height, width)."""
    mean = read_blob_file(path, "mean file")
    if mean.ndim not in (3, 4):
        raise ProtolintError(f"the mean file {path} has the shape {mean.shape}, which is no image")
    if not np.isfinite(mean).all():
        raise ProtolintError(f"the mean file {path} is damaged: it has values that are not finite")
    first: Array = mean.reshape(-1, *mean.shape[-3:])[0]
    return first


def mean_chunks(mean: Array) -> Chunks:
    """With the four old dimensions, as scripts that read mean files expect."""
    channels, height, width = mean.shape
    header = binary_class("BlobProto")(num=1, channels=channels, height=height, width=width)
    return [header.SerializeToString(), *field("BlobProto", "data", [_raw(mean)])]


def _raw(values: Array) -> memoryview:
    return np.ascontiguousarray(values, "<f4").ravel().view(np.uint8).data


def _varint(value: int) -> bytes:
    groups = [value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
