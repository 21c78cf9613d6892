"""HDF5Data: rows of the datasets that the tops name, from a list of files."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, cast

import numpy as np

from protolint.errors import ProtolintError
from protolint.layers.data import HDF5Data
from protolint.lists import ListError, list_lines

from ..arrays import Array, Shape
from ..formats.hdf5 import numeric_dataset, reading
from .feed import Feed, Indices, Stream
from .paths import base_folder, locate

_BLOCK_VALUES = 1 << 23  # How much of a file is held in memory: 32 MB of floats.


@dataclass(frozen=True, slots=True)
class _File:
    path: Path
    rows: int
    row_shapes: list[Shape]
    compressed: bool


class Hdf5Feed(Feed):
    def __init__(self, spec: HDF5Data, stream: Stream) -> None:
        layer = spec.layer
        self._names: list[str] = list(layer.top)
        self._batch_size = spec.batch_size
        self._shuffle = spec.shuffle
        self._stream = stream
        self._list = locate(spec.source, layer.origin.path, "list of HDF5 files")
        self._paths = list(_listed_files(self._list, layer.origin.path))
        self._row_shapes = self._inspect(self._paths[0]).row_shapes
        self.shapes = cast(list[Shape], spec.shapes_for(self._row_shapes))
        self._files: list[_File] = []  # Filled by the first batch.
        self._visit: tuple[range, _File, Indices | None] | None = None
        self._block: tuple[_File, range, list[Array]] | None = None

    def batch(self, number: int) -> list[Array]:
        tops = [np.empty(shape, np.float32) for shape in self.shapes]
        positions = self._stream.positions(number, self._batch_size)
        done = 0
        while done < len(positions):
            span, file, order = self._visit_at(int(positions[done]))
            rows = positions[done : np.searchsorted(positions, span.stop)] - span.start
            parts = self._read(file, rows if order is None else order[rows])
            for top, part in zip(tops, parts, strict=True):
                top[done : done + len(rows)] = part
            done += len(rows)
        return tops

    def _visit_at(self, position: int) -> tuple[range, _File, Indices | None]:
        """The stretch of positions that one file fills, the file, and the order of its rows."""
        if self._visit is None or position not in self._visit[0]:
            files = self._all_files()
            epoch, offset = divmod(position, sum(file.rows for file in files))
            if self._shuffle:
                places = self._stream.random("files", epoch).permutation(len(files))
                files = [files[place] for place in places]
            ends = np.cumsum([file.rows for file in files])
            place = int(np.searchsorted(ends, offset, "right"))
            file, end = files[place], position - offset + int(ends[place])
            order = None
            if self._shuffle:
                order = self._stream.random("rows", epoch, place).permutation(file.rows)
            self._visit = range(end - file.rows, end), file, order
        return self._visit

    def _read(self, file: _File, rows: Indices) -> list[Array]:
        low, high = int(rows.min()), int(rows.max()) + 1
        if self._block is not None:
            held_file, held, arrays = self._block
            if held_file is file and held.start <= low and high <= held.stop:
                return [values[rows - held.start] for values in arrays]
        block_rows = _BLOCK_VALUES // max(sum(map(prod, self._row_shapes)), 1)
        self._block = None
        with reading(file.path) as opened:
            datasets = [opened[name] for name in self._names]
            # Scattered rows of a compressed file cost as much to read as all of it.
            if file.rows <= block_rows or (self._shuffle and file.compressed):
                held = range(file.rows)
            elif self._shuffle:
                return [_scattered_rows(dataset, rows) for dataset in datasets]
            else:
                held = range(low, min(max(low + block_rows, high), file.rows))
            self._block = file, held, [dataset[held.start : held.stop] for dataset in datasets]
        return self._read(file, rows)

    def _all_files(self) -> list[_File]:
        if not self._files:
            files = [self._inspect(path) for path in self._paths]
            for file in files:
                if file.row_shapes != self._row_shapes:
                    raise ProtolintError(
                        f"the rows of {file.path} have the shapes {file.row_shapes}, "
                        f"but those of {files[0].path} have {self._row_shapes}"
                    )
            self._files = files
        return self._files

    def _inspect(self, path: Path) -> _File:
        with reading(path) as file:
            datasets = [numeric_dataset(file, name) for name in self._names]
            for name, dataset in zip(self._names, datasets, strict=True):
                if not dataset.shape or not dataset.size:
                    raise ProtolintError(f"the dataset `{name}` of {path} has no rows")
                if len(dataset) != len(datasets[0]):
                    raise ProtolintError(
                        f"{path} has {len(datasets[0])} rows of `{self._names[0]}` "
                        f"but {len(dataset)} of `{name}`"
                    )
            shapes = [dataset.shape[1:] for dataset in datasets]
            compressed = any(dataset.compression for dataset in datasets)
            return _File(path, len(datasets[0]), shapes, compressed)


def _scattered_rows(dataset: Any, rows: Indices) -> Array:
    offset = dataset.id.get_offset()  # None if it is stored in chunks.
    if offset is not None:  # Several times faster than h5py, which also blocks the other threads.
        return np.memmap(dataset.file.filename, dataset.dtype, "r", offset, dataset.shape)[rows]
    ascending, places = np.unique(rows, return_inverse=True)
    return np.asarray(dataset[ascending][places])


def _listed_files(listing: Path, named_in: str) -> Iterator[Path]:
    """A line is one path, spaces and all, or else several as Caffe reads it."""
    base = None
    for number, text in list_lines(listing):
        for names in ([text], text.split()):
            folder = base or base_folder(names[0], named_in, listing)
            if all((folder / name).is_file() for name in names):
                base = folder
                yield from (folder / name for name in names)
                break
        else:
            raise ListError(listing, number, f"cannot find the HDF5 file `{text}`")
    if base is None:
        raise ProtolintError(f"the list of HDF5 files {listing} is empty")
