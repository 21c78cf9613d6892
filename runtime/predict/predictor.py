"""Passing items through a net, several at a time where that changes no result."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from protolint.errors import ProtolintError, UsageError
from protolint.graph.model import Graph, Inputs, Layer
from protolint.layers.addons import BN
from protolint.layers.elementwise import Scale
from protolint.layers.normalization import BatchNorm
from protolint.layers.python import Python
from protolint.layers.recurrent import Recurrent
from protolint.layers.reshaping import Reshape
from protolint.layers.segmentation import SegNetBN
from protolint.layers.ssd import Permute
from protolint.wording import quoted

from ..arrays import Array, Shape
from ..deploy.deployment import Deployment
from ..deploy.pruning import input_blobs
from ..formats.weights import some_names
from ..net import Net
from .items import Item

_BATCH_VALUES = 2**21  # About ten photographs: more gain no speed, and take memory.
_LARGEST_BATCH = 64


class Prediction(NamedTuple):
    item: Item
    blobs: dict[str, Array]  # A detector's are (1, 1, detections, 7).


class Predictor:
    """Items go to one input; `feeds` has an array for each of the others."""

    def __init__(
        self, deployment: Deployment, feeds: Mapping[str, Array], **net_options: Any
    ) -> None:
        graph = deployment.graph(deployment.known_shapes)
        self.input = _open_input(deployment, graph, feeds)
        self.names = list(dict.fromkeys([*deployment.outputs, *deployment.choices.keep]))
        self.detections = [name for name in self.names if _maker(graph, name) == "DetectionOutput"]
        outputs = deployment.outputs
        # Beside probabilities, a plain vector is a regression: a box, or landmarks.
        softmaxes = [x for x in outputs if x in deployment.logits or _maker(graph, x) == "Softmax"]
        self.classes = softmaxes or [name for name in outputs if _maker(graph, name) != "ArgMax"]
        self._deployment = deployment
        self._feeds = feeds
        self._net_options = net_options
        self._net: Net | None = None
        self._is_refused: dict[Shape, bool] = {}
        self.shape = deployment.inputs[self.input]
        self.splits = not feeds and self._items_are_independent()

    def predict(self, items: Iterable[Item]) -> Iterator[Prediction]:
        waiting: list[Item] = []
        for item in items:
            if waiting and not self._has_room(waiting, item):
                yield from self._run(waiting)
                waiting = []
            waiting.append(item)
        if waiting:
            yield from self._run(waiting)

    def _has_room(self, waiting: list[Item], item: Item) -> bool:
        most = min(_BATCH_VALUES // item.values.size, _LARGEST_BATCH) if self.splits else 1
        return len(waiting) < most and item.values.shape == waiting[0].values.shape

    def _run(self, items: list[Item]) -> Iterator[Prediction]:
        batch = np.concatenate([item.values for item in items])
        copies = 1 if self.splits else self._copies_needed(batch.shape)
        try:
            blobs = self._forward(np.repeat(batch, copies, 0))
        except ProtolintError as error:
            if self.shape and batch.shape[1:] != self.shape[1:]:
                error.args = (f"{items[0].name} gives an input of {batch.shape}: {error}",)
            raise
        for index, item in enumerate(items):
            own = {}
            for name, array in blobs.items():
                if name in self.detections and len(item.values) == 1:
                    array = array[:, :, array[0, 0, :, 0] == index]
                    array[..., 0] = 0
                elif self.splits or (copies > 1 and array.shape[:1] == (copies,)):
                    array = array[index : index + 1]
                own[name] = np.array(array)
            yield Prediction(item, own)

    def _forward(self, batch: Array) -> dict[str, Array]:
        arrays = {self.input: batch, **self._feeds}
        if self._net is None:
            shapes = {name: array.shape for name, array in arrays.items()}
            self._net = self._deployment.load(
                self._with_others(shapes), keep=self.names, **self._net_options
            )
        for name, array in arrays.items():
            self._net.blobs[name].reshape(*array.shape)
            self._net.blobs[name].data = array
        outputs = self._net.forward(self.names)
        return {name: outputs[name] for name in self.names}

    def _with_others(self, shapes: Inputs) -> Inputs:
        """With the shapes of the inputs that nothing reads."""
        return {**self._deployment.known_shapes, **shapes}

    def _copies_needed(self, shape: Shape) -> int:
        """A net whose layers spell out its batch size gets a lone item so many times."""
        stated = self.shape[0] if self.shape else None
        if shape[0] > 1 or not stated or stated == 1:
            return 1
        if shape not in self._is_refused:
            shapes = {self.input: shape} | {name: x.shape for name, x in self._feeds.items()}
            self._is_refused[shape] = bool(self._deployment.objection(self._with_others(shapes)))
        return stated if self._is_refused[shape] else 1

    def _items_are_independent(self) -> bool:
        """Whether each wanted blob has a row for each item, which no other item affects."""
        if not self.shape:
            return False
        for batch in (1, 3):
            shapes = self._with_others({self.input: (batch, *self.shape[1:])})
            graph = self._deployment.graph(shapes)
            rows = [graph.latest[name].shape for name in self.names if name not in self.detections]
            if graph.findings or any(not shape or shape[0] != batch for shape in rows):
                return False
        return not any(map(_mixes_items, graph.layers))


def _mixes_items(layer: Layer) -> bool:
    spec, rank = layer.spec, len(layer.bottoms[0].shape or ()) if layer.bottoms else 0
    if isinstance(spec, SegNetBN):
        return spec.normalizes
    if isinstance(spec, BatchNorm | BN):
        return not spec.use_global_stats
    if isinstance(spec, Permute):
        return any(spec.layer.permute_param.order[:1])
    along_batch = getattr(spec, "axis", 1) in (0, -rank) and not isinstance(spec, Reshape | Scale)
    return along_batch or isinstance(spec, Python | Recurrent)


def _maker(graph: Graph, name: str) -> str:
    producer = graph.latest[name].producer
    return producer.type if producer else ""


def _open_input(deployment: Deployment, graph: Graph, feeds: Mapping[str, Array]) -> str:
    """The one input that is read and has no array yet."""
    names = [x.name for x in input_blobs(graph) if x.readers or x.name in deployment.outputs]
    for name in feeds:
        if name not in deployment.inputs:
            raise UsageError(f"--feed {quoted(name)} is not an input; they are {some_names(names)}")
    left = [name for name in names if name not in feeds]
    if len(left) != 1:
        raise UsageError(
            f"the net reads {some_names(names)}; INPUT fills one of them, "
            "and each of the others needs `--feed BLOB=FILE.npy`"
        )
    return left[0]
