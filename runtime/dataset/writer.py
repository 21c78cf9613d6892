"""Writes samples as an LMDB with its mean file: all of it, or nothing."""

import os
import shutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import lmdb
import numpy as np

from protolint.errors import ProtolintError
from protolint.files import replacing
from protolint.source import encode

from ..arrays import Array
from ..data import images
from ..data.images import BadImageError, Image
from ..formats.blob_files import mean_chunks
from ..threads import default_threads
from .sources import Samples

_CHUNK = 64  # Samples that a thread prepares at a time.
_TRANSACTION_BYTES = 16 << 20


@dataclass(frozen=True)
class Recipe:
    resize: tuple[int, int] | None = None  # Height and width.
    keep_sizes: bool = False
    gray: bool = False
    encoding: str | None = None  # "jpg" or "png"; None stores pixels.
    shuffle_seed: int | None = None


class Built(NamedTuple):
    records: int
    shape: tuple[int, ...] | None  # None if sizes are mixed.
    channel_means: list[float]
    mean_file: Path | None
    classes_file: Path | None


class _Prepared(NamedTuple):
    sample: int
    image: Image
    record: bytes


def build_database(
    samples: Samples, output: Path, recipe: Recipe, advance: Callable[[int], None] = lambda _: None
) -> Built:
    """`advance` is told how many more samples have been written."""
    mean_file = Path(f"{output}_mean.binaryproto")
    classes_file = Path(f"{output}_classes.txt") if samples.classes else None
    for path in (output, mean_file, classes_file):
        if path and os.path.lexists(path):
            raise ProtolintError(f"{path} exists; remove it, or choose another name")
    output.parent.mkdir(parents=True, exist_ok=True)
    draft = output.with_name(f".{output.name[:64]}.{os.getpid()}.tmp")
    mean = _Mean(samples, recipe.keep_sizes)
    try:
        _write_records(draft, mean.watch(_prepare_all(samples, recipe)), advance)
        with ExitStack() as files:  # The small files appear only once the database has.
            if mean.shape:
                content = b"".join(mean_chunks(mean.image()))
                files.enter_context(replacing(mean_file)).write_bytes(content)
            if classes_file:
                names = "".join(f"{name}\n" for name in samples.classes)
                files.enter_context(replacing(classes_file)).write_bytes(encode(names))
            draft.rename(output)
    except (lmdb.Error, OSError) as error:
        reason = getattr(error, "strerror", None) or str(error).rpartition(": ")[2]
        raise ProtolintError(f"cannot write {output}: {reason}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    written = mean_file if mean.shape else None
    return Built(len(samples.labels), mean.shape, mean.channel_means(), written, classes_file)


def _write_records(
    folder: Path, chunks: Iterator[list[_Prepared]], advance: Callable[[int], None]
) -> None:
    pending: list[tuple[bytes, bytes]] = []
    count = pending_bytes = 0
    with lmdb.open(os.fspath(folder), sync=False, lock=False, mode=0o777) as database:
        for chunk in chunks:
            pending += [(b"%08d" % (count + i), item.record) for i, item in enumerate(chunk)]
            count += len(chunk)
            pending_bytes += sum(len(item.record) for item in chunk)
            if pending_bytes > _TRANSACTION_BYTES:
                _append(database, pending)
                pending, pending_bytes = [], 0
            advance(len(chunk))
        _append(database, pending)
        database.sync(True)


def _append(database: lmdb.Environment, records: list[tuple[bytes, bytes]]) -> None:
    # Grow the map as the data grows: Windows would take all of a large one from the disk.
    page = database.stat()["psize"]
    pages = database.info()["last_pgno"] + sum(len(value) // page + 2 for _, value in records)
    database.set_mapsize((pages + 256) * page)
    with database.begin(write=True) as transaction:
        transaction.cursor().putmulti(records, append=True)


def _prepare_all(samples: Samples, recipe: Recipe) -> Iterator[list[_Prepared]]:
    order = np.arange(len(samples.labels))
    if recipe.shuffle_seed is not None:
        np.random.default_rng(recipe.shuffle_seed).shuffle(order)

    def prepare(start: int) -> list[_Prepared]:
        return [_prepare(samples, i, recipe) for i in order[start : start + _CHUNK].tolist()]

    starts = range(0, len(order), _CHUNK)
    if not (isinstance(samples.image(0), Path) or recipe.encoding):  # Threads help only codecs.
        yield from map(prepare, starts)
        return
    threads = default_threads()
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[list[_Prepared]]] = deque()
        for start in starts:
            waiting.append(pool.submit(prepare, start))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _prepare(samples: Samples, index: int, recipe: Recipe) -> _Prepared:
    try:
        image, data = _load(samples.image(index), recipe)
        if recipe.encoding:
            data = data or images.encode_image(image, recipe.encoding)
        datum = images.Datum(data=data, encoded=True) if data else images.make_datum(image)
    except BadImageError as error:
        raise ProtolintError(f"{samples.origin(index)} {error}") from None
    datum.label = samples.labels[index]
    return _Prepared(index, image, datum.SerializeToString())


def _load(source: Path | Array, recipe: Recipe) -> tuple[Image, bytes | None]:
    """The image, and its file's bytes if a record can hold them as they are."""
    original = None
    if isinstance(source, Path):
        data = images.read_file(source)
        image = images.decode_image(data, color=not recipe.gray)
        suffix = source.suffix.lower().replace("jpeg", "jpg")
        if suffix == f".{recipe.encoding}" and not recipe.resize and _decodes_to(data, image):
            original = data
    else:
        image = source
        if recipe.gray and len(image) != 1:
            raise BadImageError("is an array with several channels; --gray converts image files")
    return images.resize(image, *recipe.resize) if recipe.resize else image, original


def _decodes_to(data: bytes, image: Image) -> bool:
    """A Data layer decodes a record without converting its colours or turning it upright."""
    try:
        return np.array_equal(images.decode_image(data, color=None), image)
    except BadImageError:
        return False


class _Mean:
    """Sums the images as they go by, and holds them to one size."""

    def __init__(self, samples: Samples, keep_sizes: bool) -> None:
        self.shape: tuple[int, ...] | None = None
        self._samples = samples
        self._keep_sizes = keep_sizes
        self._total = self._channel_totals = np.zeros(())
        self._pixels = 0

    def watch(self, chunks: Iterator[list[_Prepared]]) -> Iterator[list[_Prepared]]:
        first = None
        for chunk in chunks:
            if first is None:
                first, self.shape = chunk[0], chunk[0].image.shape
            for item in chunk:
                if item.image.shape != first.image.shape:
                    self._differs(item, first)
            self._add([item.image for item in chunk])
            yield chunk

    def image(self) -> Array:
        return self._total / len(self._samples.labels)

    def channel_means(self) -> list[float]:
        return list(map(float, self._channel_totals / self._pixels))

    def _add(self, pictures: Sequence[Image]) -> None:
        self._pixels += sum(picture[0].size for picture in pictures)
        if self.shape:
            exact = np.uint16 if pictures[0].dtype == np.uint8 else np.float64  # For one chunk.
            pictures = [np.array(pictures).sum(0, exact)]
            self._total = self._total + pictures[0]
        for picture in pictures:
            self._channel_totals = self._channel_totals + picture.sum((1, 2), np.float64)

    def _differs(self, item: _Prepared, first: _Prepared) -> None:
        if not self._keep_sizes:
            origin = self._samples.origin
            raise ProtolintError(
                f"{origin(item.sample)} has the shape {item.image.shape}, but "
                f"{origin(first.sample)} has {first.image.shape}; "
                "pass --resize HEIGHTxWIDTH, or --keep-sizes"
            )
        self.shape = None
