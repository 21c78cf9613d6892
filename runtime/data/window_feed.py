"""WindowData: boxes cut from images and warped to a square, as R-CNN trains on them."""

import math
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from protolint.errors import ProtolintError
from protolint.layers.data import WindowData
from protolint.lists import ListError, list_lines

from ..arrays import Array, Shape
from . import images
from .feed import Feed, Stream
from .images import BadImageError
from .paths import base_folder, locate
from .transform import load_mean

_COLUMNS = 6  # Of a stored window: its image, its label, left, top, right, bottom.


class _Cut(NamedTuple):
    """What one axis of a window takes from the image, and how that fits in the output."""

    source: slice
    size: int
    before: int  # Padding, where the context lies outside the image.
    after: int


class WindowFeed(Feed):
    def __init__(self, spec: WindowData, stream: Stream) -> None:
        layer = spec.layer
        self._param = layer.window_data_param
        self._crop = spec.transform.crop_size
        self._mirror = spec.transform.mirror
        self._stream = stream
        self._list = locate(spec.source, layer.origin.path, "window file")
        self._images: list[tuple[int, str]] = []  # The line and the path of each.
        self._windows = array("i"), array("i")  # Background and foreground.
        self._read_windows()
        self._base = base_folder(self._images[0][1], layer.origin.path, self._list)
        self._mean = self._centre(load_mean(spec))
        self.shapes = cast(list[Shape], spec.batch((3, self._crop, self._crop)))

    def batch(self, number: int) -> list[Array]:
        data, labels = (np.zeros(shape, np.float32) for shape in self.shapes)
        backgrounds = len(data) - int(np.float32(len(data)) * np.float32(self._param.fg_fraction))
        for place, (choice, flip) in enumerate(self._stream.draws(number, len(data), 2).tolist()):
            windows = self._windows[place >= backgrounds]
            start = int(choice * (len(windows) // _COLUMNS)) * _COLUMNS
            image, labels[place], *box = windows[start : start + _COLUMNS]
            line, path = self._images[image]
            try:
                pixels = images.decode_image(images.read_file(self._base / path), color=True)
                self._warp(data[place], pixels, box, mirror=self._mirror and flip < 0.5)
            except BadImageError as error:
                raise ListError(self._list, line, f"`{path}` {error}") from None
        data *= np.float32(self._param.scale)  # Caffe ignores `transform_param`'s scale here.
        return [data, labels]

    def _warp(self, out: Array, image: images.Image, box: list[int], *, mirror: bool) -> None:
        left, top, right, bottom = box
        side = max(right - left, bottom - top) + 1 if self._param.crop_mode == "square" else None
        rows = self._cut(top, bottom, side, image.shape[1])
        columns = self._cut(left, right, side, image.shape[2])
        y, x = rows.before, columns.after if mirror else columns.before
        height, width = min(rows.size, self._crop - y), min(columns.size, self._crop - x)
        if min(height, width) <= 0:
            raise BadImageError(f"of shape {image.shape} has no window {box}")
        warped = images.resize(image[:, rows.source, columns.source], height, width)
        area = np.s_[:, y : y + height, x : x + width]
        out[area] = (warped[..., ::-1] if mirror else warped) - self._mean[area]

    def _cut(self, first: int, last: int, side: int | None, limit: int) -> _Cut:
        if not self._param.context_pad and side is None:
            return _Cut(slice(first, last + 1), self._crop * (0 <= first <= last < limit), 0, 0)
        # In single precision, so that a box rounds to the pixels that it does in Caffe.
        crop = np.float32(self._crop)
        centre = np.float32(first + (last - first + 1) / 2)
        reach = np.float32((side or last - first + 1) / 2)
        reach *= crop / (crop - 2 * self._param.context_pad)
        first, last = _round(centre - reach), _round(centre + reach)
        start, stop = max(first, 0), min(last + 1, limit)
        zoom = crop / np.float32(max(last - first + 1, 1))
        lengths = stop - start, start - first, last + 1 - stop
        return _Cut(slice(start, stop), *(_round(length * zoom) for length in lengths))

    def _centre(self, mean: Array | None) -> Array:
        """The part of the mean that lies under the output."""
        shape = 3, self._crop, self._crop
        if mean is None:
            mean = np.zeros((1, 1, 1), np.float32)
        elif mean.shape[1:] != (1, 1):
            start = max(mean.shape[2] - self._crop, 0) // 2
            mean = mean[:, start : start + self._crop, start : start + self._crop]
        try:
            return np.broadcast_to(mean, shape)
        except ValueError:
            raise ProtolintError(f"the mean does not cover windows of shape {shape}") from None

    def _read_windows(self) -> None:
        param = self._param
        if 2 * param.context_pad >= self._crop:
            raise ProtolintError("`context_pad` must be less than half of `crop_size`")
        background, foreground = self._windows
        for line, label, overlap, box in self._parse():
            if np.float32(overlap) >= np.float32(param.fg_threshold):
                if label <= 0:
                    raise ListError(self._list, line, "a foreground window needs a label above 0")
                foreground.extend([len(self._images) - 1, label, *box])
            elif np.float32(overlap) < np.float32(param.bg_threshold):
                background.extend([len(self._images) - 1, 0, *box])
        if not foreground:
            raise ProtolintError(f"no window of {self._list} reaches `fg_threshold`")
        if not background:
            raise ProtolintError(f"no window of {self._list} lies below `bg_threshold`")

    def _parse(self) -> Iterator[tuple[int, int, float, list[int]]]:
        """Yield each window's line, label, overlap and box, noting the images on the way."""
        words = _Words(self._list)
        while words.more():
            words.take("#")
            words.integer("the image's number")
            path = self._param.root_folder + words.take()
            self._images.append((words.line, path))
            if words.integer("the number of channels") != 3:
                raise ListError(self._list, words.line, "images are read with 3 channels")
            words.integer("the height")
            words.integer("the width")
            for _ in range(words.integer("the number of windows")):
                label, overlap = words.integer("a label"), words.number("an overlap")
                box = [words.integer("a window's corner") for _ in range(4)]
                yield words.line, label, overlap, box


class _Words:
    """A window file is a sequence of words; its line ends mean nothing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._words = ((line, word) for line, text in list_lines(path) for word in text.split())
        self._next = next(self._words, None)
        self.line = 1

    def more(self) -> bool:
        return self._next is not None

    def take(self, expected: str | None = None) -> str:
        if self._next is None:
            raise ListError(self._path, self.line, "the file ends in the middle of an image")
        (self.line, word), self._next = self._next, next(self._words, None)
        if expected not in (None, word):
            raise ListError(self._path, self.line, f"expected `{expected}`, found `{word}`")
        return word

    def number(self, what: str) -> float:
        word = self.take()
        try:
            value = float(word)
        except ValueError:
            value = math.nan
        if not abs(value) < 1 << 30:
            raise ListError(self._path, self.line, f"expected {what}, found `{word}`")
        return value

    def integer(self, what: str) -> int:
        return int(self.number(what))


def _round(value: np.floating) -> int:
    """Halves go away from zero, as in C."""
    return int(math.copysign(abs(float(value)) + 0.5, value))
