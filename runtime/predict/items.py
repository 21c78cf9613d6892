"""Image files, folders and `.npy` arrays, as what a net's input takes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from protolint.errors import ProtolintError, UsageError
from protolint.layers.base import Shape
from protolint.layers.dims import differ
from protolint.wording import shape_text

from ..arrays import Array
from ..data.images import IMAGE_SUFFIX, BadImageError, decode_image, read_file, visible_files
from ..dataset.sources import read_array
from ..deploy.preprocessing import Preprocessing


class Item(NamedTuple):
    name: str
    values: Array  # With the batch as its first axis.
    path: Path
    size: tuple[int, int] | None = None  # The height and width of an image file.


def input_files(arguments: Sequence[str]) -> list[Path]:
    """A folder stands for the images and arrays in and below it, in the order of their names."""
    files = []
    for path in map(Path, arguments):
        if not path.exists():
            raise UsageError(f"cannot find {path}")
        found = list(filter(_is_input, visible_files(path))) if path.is_dir() else [path]
        if not found:
            raise UsageError(f"the folder {path} holds no images or .npy files")
        files += found
    return files


def _is_input(file: Path) -> bool:
    return file.suffix == ".npy" or bool(IMAGE_SUFFIX.fullmatch(file.suffix))


def read_numbers(path: Path) -> Array:
    if path.suffix != ".npy":
        raise UsageError(f"{path} is not an .npy file")
    array = read_array(path)
    if array.dtype.kind not in "biuf" or not array.size:
        raise ProtolintError(f"{path} holds no numbers, but {array.dtype} of shape {array.shape}")
    return array


def read_items(
    path: Path, shape: Shape | None, steps: Preprocessing, *, split: bool
) -> Iterator[Item]:
    """`shape` is that of the input. With `split`, each row of an array is an item."""
    try:
        if path.suffix != ".npy":
            yield _image_item(path, shape, steps)
            return
        batch = _as_batch(read_numbers(path), shape)
        if not split or len(batch) == 1:
            yield Item(str(path), steps.apply(batch), path)
            return
        for index in range(len(batch)):
            yield Item(f"{path}[{index}]", steps.apply(batch[index : index + 1]), path)
    except BadImageError as error:
        raise ProtolintError(f"{path} {error}") from None


def _image_item(path: Path, shape: Shape | None, steps: Preprocessing) -> Item:
    if shape and (len(shape) != 4 or shape[1] not in (None, 1, 3)):
        raise UsageError(
            f"{path} is an image, but the net takes {shape_text(shape)}; give an .npy file"
        )
    image = decode_image(read_file(path), color=not shape or shape[1] != 1)
    return Item(str(path), steps.apply(steps.fit_image(image)[None]), path, image.shape[1:])


def _as_batch(array: Array, shape: Shape | None) -> Array:
    """With the axes that it leaves out."""
    if not shape:
        return np.atleast_1d(array)
    batch = array.reshape((1,) * (len(shape) - array.ndim) + array.shape)
    if len(shape) == 4 and array.ndim == 3 and shape[1] == 1:
        batch = array[:, None]  # Grey images.
    elif array.ndim <= 2 and shape[1:] == (*array.shape[-1:], 1, 1):
        batch = array.reshape(-1, array.shape[-1], 1, 1)  # Vectors, as older nets state them.
    if batch.ndim > len(shape) or (batch.ndim == 4 and differ(batch.shape[1], shape[1])):
        order = ", with the channels before the height" if len(shape) == 4 else ""
        raise BadImageError(
            f"has the shape {array.shape}, but the net takes {shape_text(shape)}{order}"
        )
    return batch
