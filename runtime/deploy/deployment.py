"""A net file and its weights, cut down to the layers that lead from inputs to chosen outputs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from protolint.document import Document, load, read_source
from protolint.errors import ProtolintError, UsageError
from protolint.graph.build import build_graph
from protolint.graph.model import Blob, Graph, Inputs, Layer, State
from protolint.graph.weights import match_weights
from protolint.layers.base import Shape
from protolint.layers.convolution import Convolution
from protolint.options import Options
from protolint.schema.message import Message
from protolint.schema.weights import read_weights
from protolint.wording import counted, quoted, shape_text

from ..arrays import Array
from ..checks.loading import refuse_findings, require_runnable
from ..data.probe import probe_shapes
from ..formats.weights import load_weights, some_names
from ..net import Net
from ..storage import Param
from .crops import aligning_offsets
from .pruning import ancestors, data_layers, edited, is_scoring, named_blob, predictions, with_data

_GROWTH = 64  # A multiple of the usual strides.


@dataclass(frozen=True)
class Choices:
    weights: Sequence[str] = ()
    params: Mapping[str, Sequence[Array]] = field(default_factory=dict)  # By layer, over weights.
    outputs: Sequence[str] = ()  # By default, the predictions.
    keep: Sequence[str] = ()  # More blobs to compute.
    state: State = field(default_factory=State)
    align_crops: bool = False


class Deployment:
    """Data layers become inputs, and whatever no output needs is left out."""

    def __init__(self, path: str, options: Options, choices: Choices) -> None:
        self.path = path
        self.choices = choices
        self.given = options.inputs_for(path)  # The shapes that the user has set.
        self._options = options
        document = _read_net(path, options, choices.state)
        whole = build_graph(document, choices.state, options)
        outputs = [named_blob(whole, name) for name in choices.outputs] or predictions(whole)
        if not outputs:
            raise ProtolintError(f"{path} has no layer that gives an output in the TEST phase")
        needed = ancestors(whole, [*outputs, *(named_blob(whole, name) for name in choices.keep)])
        if any(blob.producer is None for blob in needed):
            require_runnable(whole)  # Only the whole net can tell where such a blob went.
        sources = data_layers(whole)
        if not choices.outputs and not any(map(is_scoring, whole.layers)):
            needed.update(top for layer in sources if layer.type == "Input" for top in layer.tops)

        self.outputs = list(dict.fromkeys(blob.name for blob in outputs))
        # The outputs that only a loss layer turned into probabilities.
        self.logits = {blob.name for blob in outputs if _feeds_softmax_loss(blob)}
        self.crop_offsets = {
            layer: offsets
            for layer, offsets in aligning_offsets(whole).items()
            if layer.tops[0] in needed
        }
        layers = [
            _as_input(layer, needed) if layer in sources else self._as_deployed(layer)
            for layer in whole.layers
            if not needed.isdisjoint(layer.tops)
        ]
        net = edited(document.message, "force_backward", layer=layers)
        self._document = replace(document, message=net, findings=[])
        self._stored = [layer for path in choices.weights for layer in read_weights(path)]
        self.sources = {top.name: x for x in sources for top in x.tops if top in needed}
        # As far as the net, its data and its weights tell.
        self.inputs = {name: self._input_shape(name, x) for name, x in self.sources.items()}
        self.known_shapes = {name: shape for name, shape in self.inputs.items() if shape}
        if unknown := [name for name in options.inputs if name not in self.inputs]:
            raise UsageError(
                f"--input {quoted(unknown[0])} is not an input of the layers that are run; "
                f"they read {some_names(list(self.inputs))}"
            )

    def stated_shape(self, name: str) -> Shape | None:
        """An input's shape, had the user set none."""
        source = self.sources[name]
        if name not in self.given or source.spec is None:
            return self.inputs[name]
        return dict(zip(source.message.top, source.spec.top_shapes([]), strict=False)).get(name)

    def graph(self, shapes: Inputs) -> Graph:
        options = replace(self._options, inputs={**self._options.inputs, **shapes})
        return build_graph(self._document, self.choices.state, options)

    def objection(self, shapes: Inputs) -> str | None:
        """Why the trained net cannot take inputs of these shapes, if it cannot."""
        graph = self.graph(shapes)
        for finding in graph.findings:
            if finding.rule != "custom-layer-type":
                return finding.message
        for layer, problem in match_weights(graph.layers, self._stored).mismatches:
            return f"{layer.title} {problem}"
        return None

    def follows_size(self) -> bool:
        """Whether it takes larger images than it states, and gives larger outputs for them."""
        stated = self.known_shapes
        larger = {
            name: (*shape[:2], *(side and side + _GROWTH for side in shape[2:]))
            for name, shape in stated.items()
            if len(shape) == 4
        }
        if self.given or self.objection(stated | larger):
            return False
        before, after = self.graph(stated).blobs, self.graph(stated | larger).blobs
        return any(before[name] != after[name] for name in self.outputs)

    def load(self, shapes: Inputs, **net_options: Any) -> Net:
        """A net for forward passes, every parameter of which has been given its values."""
        graph = self.graph(shapes)
        net = Net(graph, gradients=False, **net_options)
        match = match_weights(graph.layers, self._stored)
        files = ", ".join(self.choices.weights)
        for layer, problem in match.mismatches:
            given = ", ".join(f"{quoted(name)} {shape_text(s)}" for name, s in shapes.items())
            raise ProtolintError(f"{files} does not fit: with {given}, {layer.title} {problem}")
        if bare := [x.name for x in match.unloaded if x.name not in self.choices.params]:
            if not files:
                raise UsageError(f"name the weights of {some_names(bare)} with --weights")
            unused = [layer.name for layer in match.unused]
            raise ProtolintError(
                f"{files} has no weights for {some_names(bare)}"
                + (f"; it does have some for {some_names(unused)}" if unused else "")
                + "\nhelp: weights go by layer name; `--param LAYER=FILE.npy` gives them by hand"
            )
        load_weights(net, *self.choices.weights, must_match=False)
        for name, arrays in self.choices.params.items():
            _assign(name, net.params.get(name, ()), arrays)
        return net

    def _as_deployed(self, layer: Layer) -> Message:
        message = edited(layer.message, "include", "exclude", "loss_weight", "propagate_down")
        if self.choices.align_crops and layer in self.crop_offsets:
            crop = edited(message.crop_param, offset=self.crop_offsets[layer])
            return edited(message, crop_param=crop)
        return message

    def _input_shape(self, name: str, source: Layer) -> Shape | None:
        index, blob = next((i, top) for i, top in enumerate(source.tops) if top.name == name)
        shape = blob.shape
        if name in self.given:
            return shape
        if shape and shape[2:] == (1, 1) and any(map(_has_window, blob.readers)):
            return (*shape[:2], None, None)  # As in OpenPose's nets, 1x1 only holds a place.
        if shape is None or None in shape:
            probed = probe_shapes(source)
            shape = probed[index] if probed else shape
        lacks_channels = shape is None or (len(shape) == 4 and shape[1] is None)
        if lacks_channels and (channels := self._channels_read(blob)):
            batch, _, *size = shape or (1, None, None, None)
            return (batch, channels, *size)
        return shape

    def _channels_read(self, blob: Blob) -> int | None:
        """How many channels the stored filters of a Convolution on this blob expect."""
        for reader in blob.readers:
            if isinstance(spec := reader.spec, Convolution) and not spec.upsamples:
                for stored in self._stored:
                    filters = stored.blobs.get(0)
                    if stored.name == reader.name and filters and len(filters.shape) == 4:
                        return filters.shape[1] * spec.group
            elif reader.type in ("BatchNorm", "Power", "Scale") and reader.tops:
                return self._channels_read(reader.tops[0])
        return None


def _read_net(path: str, options: Options, state: State) -> Document:
    document = load(read_source(path), options)
    if document.kind != "net":
        what = "a solver; name its net" if document.kind == "solver" else "not a Caffe net"
        raise UsageError(f"{path} is {what}")
    refuse_findings(document.findings)
    return replace(document, message=with_data(document.message, state))


def _has_window(layer: Layer) -> bool:
    spec = layer.spec
    return isinstance(spec, Convolution) and not spec.upsamples and max(spec.kernel, default=1) > 1


def _feeds_softmax_loss(blob: Blob) -> bool:
    return any(x.type == "SoftmaxWithLoss" and x.bottoms[0] is blob for x in blob.readers)


def _as_input(source: Layer, needed: Collection[Blob]) -> Message:
    tops = [top.name for top in source.tops if top in needed]
    return edited(source.message, *vars(source.message), name=source.name, type="Input", top=tops)


def _assign(layer: str, params: Sequence[Param], arrays: Sequence[Array]) -> None:
    """A number fills a blob. An array may lack axes of size 1, and a matrix may be transposed."""
    if not params:
        raise UsageError(f"--param {quoted(layer)} names no layer with parameters that is run")
    if len(arrays) > len(params):
        raise UsageError(f"--param {quoted(layer)} takes {counted(len(params), 'value')} at most")
    for param, given in zip(params, arrays, strict=False):
        array, wanted = given.squeeze(), tuple(size for size in param.shape if size != 1)
        if array.ndim == 2 and array.shape != wanted:
            array = array.T
        if array.ndim and array.shape != wanted:
            raise UsageError(f"--param {quoted(layer)} must be {param.shape}, not {given.shape}")
        param.assign(np.broadcast_to(array, wanted))
