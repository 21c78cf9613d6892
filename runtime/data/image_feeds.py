"""The sources whose images pass through `transform_param`: databases and image lists."""

from abc import abstractmethod
from array import array
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from math import prod
from typing import Generic, TypeVar

import numpy as np

from protolint.errors import ProtolintError
from protolint.layers.data import Data, ImageData, ImageSource
from protolint.lists import ListError, image_entries
from protolint.source import decode

from ..arrays import Array, Shape
from . import images
from .databases import Record, endless_records, open_database
from .feed import Feed, Indices, Stream
from .images import BadImageError, Images, Sample
from .paths import base_folder, locate
from .transform import DRAWS_PER_IMAGE, Transformer

Item = TypeVar("Item")  # What stands for a sample until it is decoded.

_QUICK_VALUES = 1 << 17
_WORTH_THREADS = 96 * 96  # Smaller images decode faster than threads can take turns.


class _ImageFeed(Feed, Generic[Item]):
    def __init__(self, spec: ImageSource, stream: Stream) -> None:
        self._batch_size = spec.batch_size
        self._stream = stream
        self._transformer = Transformer(spec)

    @abstractmethod
    def _items(self, positions: Indices) -> Sequence[Item]: ...

    @abstractmethod
    def _decode(self, item: Item) -> Sample: ...

    @abstractmethod
    def _name(self, item: Item) -> str: ...

    def _is_encoded(self, item: Item) -> bool:
        return True

    def _inspect(self, first: Item) -> None:
        image = self._sample(first).image
        self.shapes = self._top_shapes(first, image)
        self._decodes_slowly = image[0].size >= _WORTH_THREADS and self._is_encoded(first)

    @cached_property
    def _map(self) -> Callable[[Callable[[Item], Sample], Sequence[Item]], Iterator[Sample]]:
        if self.threads > 1 and self._decodes_slowly:
            return ThreadPoolExecutor(self.threads, "protolint-decode").map
        return map

    def batch(self, number: int) -> list[Array]:
        items = self._items(self._stream.positions(number, self._batch_size))
        pictures, labels = self._decode_all(items)
        draws = None
        if self._transformer.is_random:
            draws = self._stream.draws(number, self._batch_size, DRAWS_PER_IMAGE)
        return [self._transformer.apply(pictures, draws), np.array(labels, np.float32)]

    def _decode_all(self, items: Sequence[Item]) -> tuple[Images, Sequence[int]]:
        pictures, labels = zip(*self._map(self._sample, items), strict=True)
        shape = self._top_shapes(items[0], pictures[0])
        for item, picture in zip(items, pictures, strict=True):
            if picture.shape != pictures[0].shape and self._top_shapes(item, picture) != shape:
                raise ProtolintError(
                    f"{self._name(item)} has the shape {picture.shape}, but the first image of "
                    f"its batch has {pictures[0].shape}; resize or crop them to one size"
                )
        return pictures, labels

    def _sample(self, item: Item) -> Sample:
        try:
            return self._decode(item)
        except BadImageError as error:
            raise ProtolintError(f"{self._name(item)} {error}") from None

    def _top_shapes(self, item: Item, image: images.Image) -> list[Shape]:
        try:
            return self._transformer.top_shapes(image)
        except BadImageError as error:
            raise ProtolintError(f"{self._name(item)} {error}") from None


class DatabaseFeed(_ImageFeed[Record]):
    def __init__(self, spec: Data, stream: Stream) -> None:
        super().__init__(spec, stream)
        path = locate(spec.source, spec.layer.origin.path, "database")
        self._database = open_database(path, spec.backend)
        is_forced = spec.transform.force_color or spec.transform.force_gray
        self._color = spec.transform.force_color if is_forced else None
        self._records = endless_records(self._database, 0)
        self._position = -1  # Of the next record that `_records` gives.
        self._inspect(first := next(self._records))
        self.is_quick = prod(self.shapes[0]) <= _QUICK_VALUES and not self._is_encoded(first)

    def _is_encoded(self, item: Record) -> bool:
        return bool(images.parse_datum(item[1]).encoded)

    def _items(self, positions: Indices) -> list[Record]:
        first, step = int(positions[0]), self._stream.ranks
        if first != self._position:
            self._records = endless_records(self._database, first)
        self._position = -1  # In case reading fails.
        records = list(islice(self._records, 0, len(positions) * step, step))
        self._position = first + len(positions) * step
        return records

    def _decode_all(self, items: Sequence[Record]) -> tuple[Images, Sequence[int]]:
        if not (plain := images.plain_batch([value for _, value in items])):
            return super()._decode_all(items)
        self._top_shapes(items[0], plain[0][0])
        return plain

    def _decode(self, item: Record) -> Sample:
        datum = images.parse_datum(item[1])
        return Sample(images.datum_image(datum, self._color), datum.label)

    def _name(self, item: Record) -> str:
        return f"the record `{decode(item[0][:80])}` of {self._database.path}"


class ImageListFeed(_ImageFeed[int]):
    def __init__(self, spec: ImageData, stream: Stream) -> None:
        super().__init__(spec, stream)
        self._spec = spec
        self._list = locate(spec.source, spec.layer.origin.path, "image list")
        self._paths: list[str] = []
        self._lines, self._labels = array("i"), array("i")
        self._read_list()
        first = spec.root_folder + self._paths[0]
        self._base = base_folder(first, spec.layer.origin.path, self._list)
        self._skip = int(stream.random("skip").integers(spec.rand_skip or 1))
        self._shuffled = (-1, np.arange(0))  # An epoch, and its order.
        self._inspect(0)

    def _read_list(self) -> None:
        unlabelled = []
        for line, path, label in image_entries(self._list):
            self._paths.append(path)
            self._lines.append(line)
            self._labels.append(label or 0)
            if label is None:
                unlabelled.append(line)
        if not self._paths:
            raise ProtolintError(f"the image list {self._list} is empty")
        if 0 < len(unlabelled) < len(self._paths):
            raise ListError(self._list, unlabelled[0], "this line has no label, and others do")

    def _items(self, positions: Indices) -> list[int]:
        places = (divmod(at + self._skip, len(self._paths)) for at in positions.tolist())
        return [self._entry(epoch, place) for epoch, place in places]

    def _entry(self, epoch: int, place: int) -> int:
        if not self._spec.shuffle:
            return place
        if self._shuffled[0] != epoch:
            order = self._stream.random("order", epoch).permutation(len(self._paths))
            self._shuffled = epoch, order
        return int(self._shuffled[1][place])

    def _decode(self, item: int) -> Sample:
        spec = self._spec
        data = images.read_file(self._base / (spec.root_folder + self._paths[item]))
        image = images.decode_image(data, spec.is_color)
        if spec.new_height:
            image = images.resize(image, spec.new_height, spec.new_width)
        return Sample(image, self._labels[item])

    def _name(self, item: int) -> str:
        return f"{self._list}:{self._lines[item]}: `{self._spec.root_folder}{self._paths[item]}`"
