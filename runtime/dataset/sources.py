"""What `protolint dataset` reads: image lists, folders of classes, IDX, CIFAR and .npz files."""

import gzip
import struct
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from tokenize import TokenError

import numpy as np

from protolint.errors import ProtolintError, UsageError
from protolint.lists import ListError, image_entries, list_lines

from ..arrays import Array
from ..data.images import IMAGE_SUFFIX, visible_files
from ..data.paths import base_folder

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_CIFAR_IMAGE = (3, 32, 32)
_NPZ_NAMES = [("images", "labels"), ("data", "label"), ("data", "labels"), ("x", "y"), ("X", "y")]
# What damage makes NumPy, gzip and zipfile raise. NumPy reads a header as Python source.
_SYMPTOMS = (
    *(ValueError, TypeError, OverflowError, SyntaxError, TokenError, EOFError, RuntimeError),
    *(OSError, struct.error, zlib.error, zipfile.BadZipFile),
)


@dataclass(frozen=True)
class Samples:
    """Labelled images, each a file still to be read or an array of (channels, height, width)."""

    labels: Sequence[int]
    image: Callable[[int], Path | Array]
    origin: Callable[[int], str]  # How a message names a sample.
    classes: Sequence[str] = ()
    skipped: Sequence[Path] = ()  # The files in a class's folder that are not named as images.


def read_samples(
    paths: Sequence[Path], root: Path | None, keys: Sequence[str] | None, classes: Path | None
) -> Samples:
    for path in paths:
        if not path.exists():
            raise UsageError(f"cannot find {path}")
    first = paths[0]
    if classes and not first.is_dir():
        raise UsageError("--classes numbers the folders of a folder of classes")
    if all(path.suffix == ".bin" for path in paths):
        return _from_cifar(paths)
    if len(paths) == 2:
        return samples_from_arrays(read_array(first), read_array(paths[1]), first)
    if len(paths) > 2:
        raise UsageError("give one list, folder or .npz; images and labels; or CIFAR's .bin files")
    if first.is_dir():
        return _from_folders(first, classes)
    if first.suffix == ".npz":
        return samples_from_arrays(*_read_npz(first, keys), first)
    if first.suffix in (".gz", ".npy") or first.name.endswith("ubyte"):
        raise UsageError(f"{first} holds one array; name the file of images, then that of labels")
    return _from_list(first, root)


def _from_list(listing: Path, root: Path | None) -> Samples:
    entries = list(image_entries(listing))
    labels = []
    for entry in entries:
        if entry.label is None:
            raise ListError(listing, entry.line, "there is no label; a line is `PATH LABEL`")
        labels.append(entry.label)
    if not entries:
        raise ProtolintError(f"the image list {listing} is empty")
    base = root or base_folder(entries[0].path, listing)
    return Samples(
        labels,
        lambda i: base / entries[i].path,
        lambda i: f"{listing}:{entries[i].line}: `{entries[i].path}`",
    )


def _from_folders(parent: Path, classes_file: Path | None) -> Samples:
    """A folder for each class, numbered in the order of their names or as the file says."""
    folders = sorted(path for path in parent.iterdir() if path.is_dir() and path.name[0] != ".")
    if not folders:
        raise ProtolintError(f"{parent} has no folders; put each class's images in one of its own")
    if all(folder.name.isdecimal() for folder in folders):
        folders.sort(key=lambda folder: int(folder.name))
    classes = [folder.name for folder in folders]
    if classes_file:
        classes = [name for _, name in list_lines(classes_file)]
    numbers = {name: label for label, name in enumerate(classes)}
    files: list[Path] = []
    skipped: list[Path] = []
    labels: list[int] = []
    for folder in folders:
        if folder.name not in numbers:
            raise ProtolintError(f"the class folder {folder} has no line in {classes_file}")
        for file in visible_files(folder):
            (files if IMAGE_SUFFIX.fullmatch(file.suffix) else skipped).append(file)
        if len(files) == len(labels):
            raise ProtolintError(f"the class folder {folder} holds no images")
        labels += [numbers[folder.name]] * (len(files) - len(labels))
    return Samples(labels, files.__getitem__, lambda i: str(files[i]), classes, skipped)


def _from_cifar(paths: Sequence[Path]) -> Samples:
    """A row is a label, or CIFAR-100's coarse and fine labels, and then the image."""
    images, labels = [], []
    for path in paths:
        content = np.fromfile(path, np.uint8)
        widths = [w for w in (1, 2) if len(content) and not len(content) % (prod(_CIFAR_IMAGE) + w)]
        if not widths:
            raise ProtolintError(f"{path} is not a whole file of CIFAR's binary version")
        rows = content.reshape(-1, prod(_CIFAR_IMAGE) + widths[0])
        labels.append(rows[:, widths[0] - 1])
        images.append(rows[:, widths[0] :].reshape(-1, *_CIFAR_IMAGE))
    return samples_from_arrays(np.concatenate(images), np.concatenate(labels), paths[0])


def samples_from_arrays(images: Array, labels: Array, path: Path) -> Samples:
    if not 2 <= images.ndim <= 4 or not images.size or images.dtype.kind not in "biuf":
        raise ProtolintError(
            f"the images of {path} should be numbers of shape (N, H, W), (N, C, H, W) or "
            f"(N, H, W, C), not {images.dtype} of shape {images.shape}"
        )
    if labels.size != len(images) or labels.dtype.kind not in "biuf":
        raise ProtolintError(
            f"{path} has {len(images)} images, which need one number each as a label, "
            f"not {labels.dtype} of shape {labels.shape}"
        )
    labels = labels.ravel().astype(np.float64)
    for index in np.flatnonzero((labels != np.round(labels)) | (abs(labels) >= 1 << 31)):
        raise ProtolintError(f"the label of image {index} of {path}, {labels[index]}, is not whole")
    if not _fits_float32(images):
        first = list(map(_fits_float32, images)).index(False)
        raise ProtolintError(f"image {first} of {path} has values that are not finite as float32")
    images = _channels_first(images)
    whole = images.dtype.kind != "f" and images.min() >= 0 and images.max() <= 255
    stored = np.uint8 if whole else np.float32
    return Samples(
        labels.astype(np.int32).tolist(),
        lambda i: images[i].astype(stored, copy=False),
        lambda i: f"image {i} of {path}",
    )


def _fits_float32(values: Array) -> bool:
    limit = float(np.finfo(np.float32).max)
    return values.dtype.kind != "f" or -limit <= float(values.min()) <= float(values.max()) <= limit


def _channels_first(images: Array) -> Array:
    if images.ndim == 2:
        return images[:, :, None, None]
    if images.ndim == 3:
        return images[:, None]
    channels = (1, 3, 4)
    last = images.shape[3] in channels and images.shape[1] not in channels
    is_vector = images.shape[2:] == (1, 1)  # As Caffe stores features.
    return images.transpose(0, 3, 1, 2) if last and not is_vector else images


def read_array(path: Path) -> Array:
    try:
        if path.suffix == ".npy":
            return np.asarray(np.load(path, mmap_mode="r"))
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        zero, code, axes = struct.unpack_from(">HBB", content)
        if zero or code not in _IDX_TYPES:
            raise ProtolintError(f"{path} is neither an IDX file nor an .npy file")
        shape = struct.unpack_from(f">{axes}I", content, 4)
        return np.frombuffer(content, _IDX_TYPES[code], offset=4 + 4 * axes).reshape(shape)
    except _SYMPTOMS as error:
        raise _unreadable(path, "is truncated or damaged", error) from None


def _read_npz(path: Path, keys: Sequence[str] | None) -> tuple[Array, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            names = list(arrays)
            known = [keys] if keys else _NPZ_NAMES
            for images, labels in known:
                if images in names and labels in names:
                    return arrays[images], arrays[labels]
            if len(names) == 2 and not keys:
                first, second = sorted(arrays.values(), key=np.size, reverse=True)
                return first, second
    except _SYMPTOMS as error:
        raise _unreadable(path, "is not an .npz file of numbers", error) from None
    raise UsageError(f"{path} holds {', '.join(names)}; choose two with --keys IMAGES LABELS")


def _unreadable(path: Path, problem: str, error: Exception) -> Exception:
    """A file that could not be opened is not damaged, and its error names it already."""
    if isinstance(error, OSError) and error.filename:
        return error
    return ProtolintError(f"{path} {problem}: {error}")
