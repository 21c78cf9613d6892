"""Reads the layers and blobs that a weights file stores, from any version or fork of Caffe."""

import mmap
import os
import re
from collections.abc import Sequence
from importlib import import_module
from math import prod
from pathlib import Path
from typing import NamedTuple

from protolint.errors import UsageError
from protolint.schema import wire
from protolint.source import decode

# Field numbers. No fork has changed these, whatever it did with the others.
_NET_LAYER, _NET_V1_LAYER, _V1_V0_LAYER = 100, 2, 1
_NAME_AND_BLOBS = {"current": (1, 7), "V1": (4, 6), "V0": (1, 50)}
_LEGACY_DIMS, _FLOATS, _SHAPE, _DOUBLES = range(1, 5), 5, 7, 8
_RAW_TYPE, _RAW_DATA = 10, 12  # NVCaffe's.
_RAW_DTYPES = {b"\x00": "<f8", b"\x01": "<f4", b"\x02": "<f2"}

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_FOREIGN_FILES = (
    (rb"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the real file"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)", "a web page; download the file again"),
    (rb"PK\x03\x04", "a zip archive or a PyTorch checkpoint"),
    (rb"\x1f\x8b", "a gzip archive; unpack it first"),
    (rb"\x93NUMPY", "a NumPy array"),
    (rb"(?s)\x08.*(\.caffemodel|\.h5)", "a solver state; its weights are in the .caffemodel"),
    (rb"[\t\n\r -~]{64}|[\t\n\r -~]+\Z", "a text file"),
)


class StoredBlob(NamedTuple):
    """`numpy.frombuffer(blob.data, blob.dtype)` gives the values, read-only and maybe unaligned."""

    shape: tuple[int, ...]
    data: memoryview
    dtype: str = "<f4"
    legacy: bool = False  # Stored as num, channels, height and width.

    @property
    def is_complete(self) -> bool:
        return self.data.nbytes == prod(self.shape) * int(self.dtype[2:])

    def unload(self) -> None:
        """Stop holding in memory what has been read of the file. It can be read again."""
        if isinstance(self.data.obj, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self.data.obj.madvise(mmap.MADV_DONTNEED)

    def fits(self, shape: Sequence[int | None]) -> bool:
        """Caffe's rule: the same shape, but a legacy blob has leading ones. None fits any size."""
        if self.legacy:
            shape = (*[1] * (4 - len(shape)), *shape)
        return len(shape) == len(self.shape) and all(
            size in (None, stored) for size, stored in zip(shape, self.shape, strict=True)
        )


class StoredLayer(NamedTuple):
    name: str
    blobs: dict[int, StoredBlob]  # By the index of the parameter.
    omits_shared: bool = False  # HDF5 files store a shared parameter under its owner only.


def read_weights(path: str | os.PathLike[str]) -> list[StoredLayer]:
    """Every stored layer, also those without blobs. The data stays on disk until it is read."""
    try:
        content = _mapped(Path(path))
    except OSError as error:
        raise UsageError(f"cannot read the weights {path}: {error.strerror}") from None
    if content[:8] == _HDF5_SIGNATURE:
        # h5py imports NumPy, so this reader is part of the runtime.
        layers: list[StoredLayer] = import_module("protolint.runtime.formats.hdf5").read_weights(
            path
        )
        return layers
    layers = []
    problem = "not a Caffe weights file: it holds no layers"
    try:
        for number, wire_type, payload in wire.fields(content):
            if wire_type == wire.DELIMITED and number in (_NET_LAYER, _NET_V1_LAYER):
                layers.append(_read_layer(payload, "current" if number == _NET_LAYER else "V1"))
        if layers:
            return layers
    except wire.WireError as error:
        problem = "not a Caffe weights file, or is damaged or truncated in its first layer"
        if layers:
            state = "truncated" if isinstance(error, wire.TruncatedError) else "damaged"
            problem = f"{state} after layer `{layers[-1].name}`: {error}"
    raise UsageError(f"{path} is {_foreign_kind(content) or problem}")


def read_blob(message: memoryview) -> StoredBlob:
    """A serialised BlobProto. Raises `wire.WireError`."""
    legacy_dims: dict[int, int] = {}
    shape: list[int] = []
    payloads: dict[int, list[memoryview]] = {}
    for number, wire_type, payload in wire.fields(message):
        if number in _LEGACY_DIMS and wire_type == wire.VARINT:
            (legacy_dims[number],) = wire.integers(payload)
        elif number == _SHAPE and wire_type == wire.DELIMITED:
            for _, _, dims in wire.fields(payload):
                shape += wire.integers(dims)
        elif number in (_FLOATS, _DOUBLES) and wire_type != wire.DELIMITED:
            return read_blob(_packed(message))
        else:
            payloads.setdefault(number, []).append(payload)
    if legacy_dims:
        shape = [legacy_dims.get(number, 0) for number in _LEGACY_DIMS]
    return StoredBlob(tuple(shape), *_values(payloads), legacy=bool(legacy_dims))


def _values(payloads: dict[int, list[memoryview]]) -> tuple[memoryview, str]:
    raw_dtype = _RAW_DTYPES.get(b"".join(payloads.get(_RAW_TYPE, ())))
    for number, dtype in ((_DOUBLES, "<f8"), (_FLOATS, "<f4"), (_RAW_DATA, raw_dtype)):
        parts = payloads.get(number, [])
        if dtype and any(parts):
            return parts[0] if len(parts) == 1 else memoryview(b"".join(parts)), dtype
    return memoryview(b""), "<f4"


def _packed(blob: memoryview) -> memoryview:
    """Some converters write a field for each value, which is too slow to walk in Python."""
    from google.protobuf.message import DecodeError

    from protolint.schema.binary import binary_class

    try:
        parsed = binary_class("BlobProto").FromString(bytes(blob))
    except DecodeError as error:
        raise wire.WireError("a blob cannot be decoded") from error
    parsed.DiscardUnknownFields()
    return memoryview(parsed.SerializeToString())


def _read_layer(message: memoryview, version: str) -> StoredLayer:
    name_field, blobs_field = _NAME_AND_BLOBS[version]
    name, blobs = "", []
    for number, wire_type, payload in wire.fields(message):
        if wire_type != wire.DELIMITED:
            continue
        if version == "V1" and number == _V1_V0_LAYER:
            return _read_layer(payload, "V0")
        if number == name_field:
            name = decode(bytes(payload))
        elif number == blobs_field:
            blobs.append(read_blob(payload))
    return StoredLayer(name, dict(enumerate(blobs)))


def _mapped(path: Path) -> memoryview:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size == 0:  # An empty file cannot be mapped.
            return memoryview(b"")
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _foreign_kind(content: memoryview) -> str | None:
    head = bytes(content[:1024])
    for pattern, kind in _FOREIGN_FILES:
        if re.match(pattern, head):
            return f"not a Caffe weights file but {kind}"
    return None if head else "empty"
