"""HDF5 files, opened so that whatever is wrong with one becomes a message."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from protolint.errors import ProtolintError
from protolint.extras import require
from protolint.schema.weights import StoredBlob, StoredLayer

# A damaged file makes h5py raise any of these, or hand out objects of the wrong kind.
_SYMPTOMS = (OSError, KeyError, ValueError, TypeError, RuntimeError, AttributeError, MemoryError)


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Any]:
    h5py = require("h5py", f"reading {path}")
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except _SYMPTOMS as error:
        raise ProtolintError(f"cannot read the HDF5 file {path}: {error}") from None


@contextmanager
def writing(path: Path) -> Iterator[Any]:
    """The file is built in memory, since the HDF5 library does not survive a full disk."""
    h5py = require("h5py", "writing an HDF5 file")
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        yield file
    path.write_bytes(image.getbuffer())


def numeric_dataset(group: Any, name: str) -> Any:
    dataset = group.get(name)
    if not hasattr(dataset, "dtype"):
        names = ", ".join(f"`{name}`" for name in list(group)[:10]) or "nothing"
        raise ProtolintError(f"{group.file.filename} has no dataset `{name}`; it holds {names}")
    if dataset.dtype.kind not in "fiub":
        raise ProtolintError(f"the dataset `{name}` of {group.file.filename} does not hold numbers")
    return dataset


def stored_blob(group: Any, name: str) -> StoredBlob:
    values = np.asarray(numeric_dataset(group, name)[()], "<f4")
    return StoredBlob(values.shape, values.ravel().view(np.uint8).data)


def read_weights(path: str | os.PathLike[str]) -> list[StoredLayer]:
    with reading(path) as file:
        if not hasattr(file.get("data"), "visititems"):
            raise ProtolintError(f"{path} is not a Caffe weights file: it has no group `data`")
        layers = []

        def visit(name: str, item: Any) -> None:  # A slash in a layer's name nests its group.
            if hasattr(item, "keys"):
                indices = [key for key in item if key.isdecimal() and hasattr(item[key], "dtype")]
                if indices or not len(item):
                    blobs = {int(index): stored_blob(item, index) for index in indices}
                    layers.append(StoredLayer(name, blobs, omits_shared=True))

        file["data"].visititems(visit)
        return layers
