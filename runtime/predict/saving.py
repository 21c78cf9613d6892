"""The files that a prediction can leave: blobs as arrays, and images with their boxes."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from protolint.errors import UsageError
from protolint.files import replacing, write_atomically

from ..arrays import Array
from ..data.images import decode_image, encode_image, opencv, read_file
from .results import Found
from .showing import pixel_box

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
_GOLDEN_RATIO = 0.618  # Steps of it round the colour wheel keep near classes apart.


def save_blob(path: Path, arrays: Sequence[Array], *, detections: bool) -> list[tuple[Path, Array]]:
    """One file with a row for each item, or a numbered file for each if their shapes differ."""
    if detections:
        files = [(path, _joined_detections(arrays))]
    elif len(arrays) == 1:
        files = [(path, arrays[0])]
    elif len({array.shape[1:] for array in arrays}) == 1:
        files = [(path, np.concatenate(list(map(np.atleast_1d, arrays))))]
    else:
        files = [(path.with_stem(f"{path.stem}-{i}"), array) for i, array in enumerate(arrays)]
    path.parent.mkdir(parents=True, exist_ok=True)
    for target, array in files:
        with replacing(target) as temporary, temporary.open("wb") as file:
            np.save(file, array)
    return files


def _joined_detections(arrays: Sequence[Array]) -> Array:
    """As for one batch: the first column is the item's index."""
    rows = np.concatenate(arrays, 2)
    rows[..., 0] += np.repeat(range(len(arrays)), [array.shape[2] for array in arrays])
    is_box = rows[0, 0, :, 1] >= 0  # A row of -1 stands for none, if there is none at all.
    return rows[:, :, is_box] if is_box.any() else rows


def picture_paths(place: Path, files: Sequence[Path]) -> dict[Path, Path]:
    """Where each image is drawn: `place` is a folder, or the file for a lone image."""
    images = list(dict.fromkeys(path for path in files if path.suffix != ".npy"))
    if not images:
        raise UsageError("--draw needs an image file to draw on")
    if place.suffix.lower() in _PICTURE_SUFFIXES:
        if len(images) > 1:
            raise UsageError(f"--draw needs a folder for {len(images)} images, not {place}")
        return {images[0]: place}
    stems = [image.stem.casefold() for image in images]
    numbered = len(set(stems)) < len(stems)
    return {
        image: place / (f"{index}-{image.stem}.png" if numbered else f"{image.stem}.png")
        for index, image in enumerate(images)
    }


def draw_boxes(source: Path, found: Sequence[Found], target: Path) -> None:
    cv2 = opencv()
    pixels = np.array(decode_image(read_file(source), color=True).transpose(1, 2, 0), order="C")
    zoom = max(max(pixels.shape) / 600, 0.7)
    pen = round(zoom)
    font = cv2.FONT_HERSHEY_SIMPLEX, zoom / 2
    for index, label, score, box in reversed(found):  # The best ends up on top.
        left, top, right, bottom = pixel_box(box or (), pixels.shape[:2])
        colour = colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1, 0.7, 255)
        is_legible = label and label.isascii() and label.isprintable()  # In OpenCV's font.
        text = f"{label if is_legible else index} {score:.2f}"
        (length, height), descent = cv2.getTextSize(text, *font, pen)
        line = max(top, height + descent)
        cv2.rectangle(pixels, (left, top), (right, bottom), colour, 2 * pen)
        cv2.rectangle(pixels, (left, line - height - descent), (left + length, line), colour, -1)
        cv2.putText(pixels, text, (left, line - descent), *font, (0, 0, 0), pen, cv2.LINE_AA)
    target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, encode_image(pixels.transpose(2, 0, 1), target.suffix[1:].lower()))
