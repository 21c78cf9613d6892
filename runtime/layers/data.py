"""Layers that bring data into a net, and HDF5Output, which takes it out."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from protolint.extras import require

from ..arrays import empty
from ..checks.fork_fields import refuse_fork_fields
from ..data.feed import Prefetcher, Stream
from ..data.probe import open_feed
from ..fillers import fill
from ..kernels.copying import zeros
from ..threads import free_threads
from .base import Array, Context, Diffs, Layer, Shape


class _Source(Layer):
    is_data = True


class _FedLayer(_Source):
    """Pass number n reads batch number n, so setting `passes` is all that resuming takes."""

    dynamic = True  # The images of one batch share a size, but the next batch may differ.
    recycles = True

    def setup(self) -> None:
        for block in self.spec.blocks:
            refuse_fork_fields(getattr(self.node.message, block))
        settings = self.settings
        stream = Stream((settings.seed, self.index))
        if self.spec.phase == "TRAIN":
            stream = stream._replace(rank=settings.rank, ranks=settings.ranks)
        self._feed = open_feed(self.node, stream)
        self._shapes = self._feed.shapes
        self._batches = Prefetcher(self._feed)
        self._process = os.getpid()

    def reshape(self) -> Sequence[Shape]:
        return self._shapes

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        if self._process != os.getpid():  # The reader's thread does not survive a fork.
            self.setup()
        self._feed.threads = free_threads()
        tops = self._batches.batch(self.passes)[: len(self._shapes)]
        self._shapes = [top.shape for top in tops]
        return tops


class Data(_FedLayer):
    type = "Data"


class ImageData(_FedLayer):
    type = "ImageData"


class HDF5Data(_FedLayer):
    type = "HDF5Data"
    dynamic = False


class WindowData(_FedLayer):
    type = "WindowData"
    dynamic = False


class MemoryData(_Source):
    type = "MemoryData"

    def setup(self) -> None:
        self._arrays: tuple[Array, Array] | None = None
        self._position = 0

    def set_arrays(self, data: Array, labels: Array) -> None:
        """The arrays are not copied: later edits to them reach the net."""
        batch_size, *item = self.top_shapes[0]
        if data.shape[1:] != tuple(item):
            raise self.error(f"needs items of shape {tuple(item)}, not {data.shape[1:]}")
        if labels.size != len(data):
            raise self.error(f"needs one label for each of {len(data)} items, not {labels.size}")
        if not len(data) or len(data) % batch_size:
            raise self.error(f"needs a multiple of {batch_size} items, not {len(data)}")
        self._arrays = data, labels
        self._position = 0

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        if self._arrays is None:
            raise self.error("has no data: call `net.set_input_arrays(data, labels)` from Python")
        start, stop = self._position, self._position + self.top_shapes[0][0]
        self._position = stop % len(self._arrays[0])
        return [np.array(array[start:stop], np.float32) for array in self._arrays]


class DummyData(_Source):
    type = "DummyData"

    def setup(self) -> None:
        fillers = enumerate(self.spec.fillers)
        self.user_tops = [i for i, filler in fillers if not filler or filler.type == "constant"]

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        random = context.random()
        return [
            fill(filler, empty(shape), random) if filler else zeros(shape)
            for filler, shape in zip(self.spec.fillers, self.top_shapes, strict=True)
        ]


class HDF5Output(Layer):
    """Every pass appends its rows, where Caffe aborts on the second."""

    type = "HDF5Output"

    def setup(self) -> None:
        self._h5py = require("h5py", self.node.title)
        self._path = Path(self.spec.file_name)
        self._started = False

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._h5py.File(self._path, "a" if self._started else "w") as file:
            self._started = True
            for name, values in zip(("data", "label"), bottoms, strict=True):
                rows = values.reshape(values.shape + (1,) * (4 - values.ndim))
                if name not in file:
                    file.create_dataset(name, data=rows, maxshape=(None, *rows.shape[1:]))
                elif file[name].shape[1:] != rows.shape[1:]:
                    raise self.error(f"cannot add rows of another shape to {self._path}")
                else:
                    file[name].resize(len(file[name]) + len(rows), axis=0)
                    file[name][-len(rows) :] = rows
        return []

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        return [None] * len(self.bottom_shapes)
