"""`Net`, with pycaffe's names and behaviour."""

import os
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from protolint.errors import ProtolintError
from protolint.graph.model import Graph, Inputs, State
from protolint.wording import closest

from .arrays import Array
from .checks.loading import load_graph, require_runnable
from .engine.passes import Passes
from .engine.stopwatch import Timings
from .engine.wiring import Wiring
from .formats.weights import FilePath, load_weights, save_weights
from .layers.base import Layer, Settings
from .process import next_seed
from .threads import Team, default_threads

if TYPE_CHECKING:
    from protolint.graph.weights import WeightMatch

TRAIN, TEST = 0, 1
_PHASES: dict[object, str] = {TRAIN: "TRAIN", TEST: "TEST", "train": "TRAIN", "test": "TEST"}

Arrays = dict[str, Array]


class Net:
    """A net that can run, from a file or from a Graph.

    Beyond pycaffe's arguments:

    inputs: shapes for the tops of source layers.
    keep: the blobs to keep readable besides inputs and outputs; the others' memory is reused.
    gradients: whether `backward` will be called. With `keep` in TEST, the default is that it won't.
    threads: by default, one for each core.
    seed: of fillers, Dropout and data layers.
    allow_python: import the modules that Python layers name.
    convolution: "im2col" rules out Winograd's method, which rounds differently.
    rank, ranks: this process's place in a data-parallel run.
    """

    def __init__(
        self,
        network_file: FilePath | Graph,
        phase: int | FilePath = TEST,
        weights: FilePath | int | None = None,
        *,
        level: int = 0,
        stages: Collection[str] | None = None,
        inputs: Inputs | None = None,
        keep: Collection[str] | None = None,
        gradients: bool | None = None,
        threads: int | None = None,
        seed: int | None = None,
        allow_python: bool = False,
        convolution: str = "auto",
        rank: int = 0,
        ranks: int = 1,
    ) -> None:
        if isinstance(weights, int):  # pycaffe's older order: file, weights, phase.
            phase, weights = weights, phase
        if isinstance(network_file, Graph):
            self.graph = network_file
        else:
            state = State(_phase_name(phase), frozenset(stages or ()), level)
            self.graph = load_graph(network_file, state, inputs)
        require_runnable(self.graph)
        if threads is not None and threads < 1:
            raise ProtolintError(f"the number of threads must be 1 or more, not {threads}")
        if convolution not in ("auto", "im2col"):
            raise ProtolintError(f'convolution must be "auto" or "im2col", not {convolution!r}')
        if gradients is None:
            trains = self.graph.state.phase == "TRAIN" or self.graph.net.force_backward
            gradients = keep is None or trains
        seed = next_seed() if seed is None else seed
        self.settings = Settings(seed, allow_python, convolution, rank, ranks)
        wiring = Wiring(self.graph, self.settings, keep, gradients)
        self.team = Team(threads or default_threads())
        self._passes = Passes(wiring, self.team)

        nodes = self.graph.layers
        self.layers = wiring.layers
        self.learnable_params = wiring.learnable_params
        self.blobs = OrderedDict(wiring.blobs)
        self._layer_names = [node.name for node in nodes]
        self._blob_names = list(self.blobs)
        self.layer_dict = OrderedDict(zip(self._layer_names, self.layers, strict=True))
        self.params = OrderedDict((x.node.name, x.params) for x in self.layers if x.params)
        self.inputs = [top.name for node in nodes if node.type == "Input" for top in node.tops]
        self.outputs = [blob.name for blob in self.graph.outputs]
        self.top_names = OrderedDict((n.name, [b.name for b in n.tops if b.name]) for n in nodes)
        self.bottom_names = OrderedDict((n.name, [b.name for b in n.bottoms]) for n in nodes)
        self.blob_loss_weights = OrderedDict(
            (name, self.graph.latest[name].loss_weight) for name in self.blobs
        )
        self._blobs = list(self.blobs.values())
        self._blob_loss_weights = list(self.blob_loss_weights.values())
        if weights is not None:
            self.copy_from(os.fspath(weights))  # type: ignore[arg-type]

    @property
    def threads(self) -> int:
        return self.team.size

    def forward(
        self,
        blobs: Sequence[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: Array,
    ) -> Arrays:
        """Run from layer `start` to layer `end`; return the outputs, or else the tops of `end`."""
        first, last = self._layer_index(start, 0), self._layer_index(end, len(self.layers) - 1)
        self._assign(inputs, self.inputs, "data")
        self._forward(first, last)
        names = self.outputs if end is None else self.top_names[end]
        return {name: self.blobs[name].data for name in (*names, *(blobs or ()))}

    def backward(
        self,
        diffs: Sequence[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **outputs: Array,
    ) -> Arrays:
        """Run back from `start` to `end`; return the diffs of the inputs or `end`'s bottoms."""
        first, last = self._layer_index(start, len(self.layers) - 1), self._layer_index(end, 0)
        self._assign(outputs, self.outputs, "diff")
        self._backward(first, last)
        names = self.inputs if end is None else self.bottom_names[end]
        return {name: self.blobs[name].diff for name in (*names, *(diffs or ()))}

    def forward_all(self, blobs: Sequence[str] | None = None, **inputs: Array) -> Arrays:
        """`forward` on any number of items, a batch at a time."""
        results = [_copies(self.forward(blobs, None, None, **x)) for x in self._batches(inputs)]
        return self._joined(results, inputs)

    def forward_backward_all(
        self,
        blobs: Sequence[str] | None = None,
        diffs: Sequence[str] | None = None,
        **arrays: Array,
    ) -> tuple[Arrays, Arrays]:
        """Both passes on any number of items, given the inputs and perhaps the outputs' diffs."""
        inputs = self._batches({name: arrays[name] for name in self.inputs if name in arrays})
        outputs = self._batches({name: arrays[name] for name in self.outputs if name in arrays})
        values, gradients = [], []
        for given, given_diffs in zip_longest(inputs, outputs, fillvalue=Arrays()):
            values.append(_copies(self.forward(blobs, None, None, **given)))
            gradients.append(_copies(self.backward(diffs, None, None, **given_diffs)))
        return self._joined(values, arrays), self._joined(gradients, arrays)

    def reshape(self) -> None:
        """Carry reshaped blobs through the net. A forward pass does this by itself."""
        self._passes.reshape()

    def clear_param_diffs(self) -> None:
        for param in self.learnable_params:
            param.clear_gradient()

    def share_with(self, other: "Net") -> None:
        """From now on, use the parameters of the other net's layers of the same names."""
        by_name = {layer.node.name: layer for layer in reversed(self.layers)}
        for source in other.layers:
            if layer := by_name.get(source.node.name):
                mine, theirs = ([p.shape for p in x.params] for x in (layer, source))
                if mine != theirs:
                    raise layer.error(f"has parameters {mine}, so it cannot share {theirs}")
                for param, owner in zip(layer.params, source.params, strict=True):
                    param.share(owner, gradient=False)

    def copy_from(self, path: FilePath) -> "WeightMatch":
        return load_weights(self, path)

    load_hdf5 = copy_from

    def save(self, path: FilePath) -> None:
        save_weights(self, path)

    def save_hdf5(self, path: FilePath) -> None:
        save_weights(self, path, hdf5=True)

    def set_input_arrays(self, data: Array, labels: Array) -> None:
        layer: Any = self.layers[0]
        if not hasattr(layer, "set_arrays"):
            raise ProtolintError("set_input_arrays needs a net whose first layer is MemoryData")
        layer.set_arrays(data, labels)

    def run_forward(self) -> float:
        """A whole forward pass that hands out no array. Returns the loss."""
        return self._forward(0, len(self.layers) - 1)

    def forward_backward(self) -> float:
        loss = self.run_forward()
        self._backward(len(self.layers) - 1, 0)
        return loss

    def seek(self, passes: int) -> None:
        """Go on with the data and the random draws that follow so many forward passes."""
        for layer in self.layers:
            layer.passes = passes

    def first_non_finite(self) -> Layer | None:
        """The first layer that gives an infinite or NaN value on the last batch."""
        return self._passes.first_non_finite()

    @contextmanager
    def timed(self) -> Iterator[Timings]:
        """Add up each layer's time over the passes inside."""
        timings = Timings([0.0] * len(self.layers), [0.0] * len(self.layers))
        self._passes.executor.stopwatch.timings = timings
        try:
            yield timings
        finally:
            self._passes.executor.stopwatch.timings = None

    def _forward(self, start: int, end: int) -> float:
        return self._passes.forward(start, end)

    def _backward(self, start: int, end: int) -> None:
        self._passes.backward(start, end)

    def _layer_index(self, name: str | None, default: int) -> int:
        if name is None:
            return default
        if name not in self._layer_names:
            near = closest(name, self._layer_names)
            hint = f"; did you mean `{near}`?" if near else ""
            raise ValueError(f"the net has no layer `{name}`{hint}")
        return self._layer_names.index(name)

    def _assign(self, arrays: Mapping[str, Array], names: list[str], field: str) -> None:
        if arrays and set(arrays) != set(names):
            raise ProtolintError(f"expected arrays for {names}, not for {list(arrays)}")
        for name, array in arrays.items():
            blob, shape = self.blobs[name], np.shape(array)
            pairs = zip(shape[::-1], blob.shape[::-1], strict=False)
            if shape[:1] != blob.shape[:1] or any(given not in (1, size) for given, size in pairs):
                raise ProtolintError(
                    f"blob `{name}` has shape {blob.shape} and the array has {shape}; "
                    f"to change the blob, call `net.blobs[{name!r}].reshape(...)`"
                )
            setattr(blob, field, array)

    def _batches(self, arrays: Mapping[str, Array]) -> Iterator[Arrays]:
        """The last one is filled up with zeros."""
        size = next(iter(self.blobs.values())).num
        for start in range(0, _length(arrays), size):
            batch = {
                name: np.asarray(items[start : start + size]) for name, items in arrays.items()
            }
            yield {
                name: np.pad(items, [(0, size - len(items))] + [(0, 0)] * (items.ndim - 1))
                for name, items in batch.items()
            }

    def _joined(self, batches: list[Arrays], given: Mapping[str, Array]) -> Arrays:
        return {
            name: np.concatenate([batch[name] for batch in batches])[: _length(given)]
            for name in (batches[0] if batches else ())
        }


def _phase_name(phase: object) -> str:
    name = _PHASES.get(phase.lower() if isinstance(phase, str) else phase)
    if name is None:
        raise ProtolintError(f"the phase must be TRAIN or TEST, not {phase!r}")
    return name


def _length(arrays: Mapping[str, Array]) -> int:
    return len(next(iter(arrays.values()), ()))


def _copies(arrays: Arrays) -> Arrays:
    return {name: np.array(array, ndmin=1) for name, array in arrays.items()}
