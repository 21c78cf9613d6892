"""In-place layers that overwrite values which Caffe still needs. Caffe checks none of this."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from protolint.analysis import Analysis
from protolint.findings import Finding, Fix, Label, Severity
from protolint.graph.model import Blob, Graph, Layer
from protolint.layers.activation import Clip, Dropout, Power, ReLU
from protolint.layers.base import InPlace
from protolint.layers.elementwise import Scale
from protolint.rules.base import graph_rule
from protolint.rules.queries import is_trained
from protolint.schema.fixes import rename, unsafe
from protolint.schema.message import Message
from protolint.wording import quoted

_ALWAYS_POSITIVE = ("Sigmoid", "Exp", "Softmax")
_KEEP_POSITIVES = ("ReLU", "PReLU", "ELU")
_MOVE_ZERO = (*_ALWAYS_POSITIVE, "BatchNorm", "MVN", "Bias")
# A value that a ReLU zeroes gets no gradient, and these use it for nothing but its own.
_ALLOW_RELU = ("TanH", "ELU", "Swish", "LRN", "Power")
_MOST_RENAMED = 64


@graph_rule("W201", "in-place-corrupts-output", Severity.WARNING)
def in_place_corrupts_output(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """An in-place layer overwrites values before they have been read.

    LRN, Pooling, an Eltwise sum and most other layers cannot write where they read. Nor can a
    layer safely work in place on the top of a Flatten, Reshape or Split whose bottom is read
    again later, because both blobs are the same memory. Weights trained on such a net depend on
    the corruption, so protolint's runtime refuses it.

    ```diff
      ...
      layer { name: "pool" type: "Pooling" pooling_param { kernel_size: 2 stride: 2 }
    -   bottom: "data" top: "data" }
    +   bottom: "data" top: "pool" }
    ```
    """
    return corrupted_outputs(graph)


def corrupted_outputs(graph: Graph) -> Iterator[Finding]:
    """The in-place layers that make Caffe's forward pass differ from what the net describes."""
    renamer = _Renamer(graph)
    for layer, index in _in_place_tops(graph, InPlace.WRONG_OUTPUT):
        reason = f"it overwrites {quoted(layer.tops[index].name)} while it is still reading it"
        yield renamer.finding(layer, index, f"gives wrong outputs in place: {reason}")
    for writer, index, reader, blob in _stale_reads(graph):
        reason = (
            f"also changes {quoted(blob.name)}, which shares its memory with"
            f" {quoted(writer.tops[index].name)}, before {reader.title} reads it"
        )
        read = Label(reader.message.where("bottom", reader.bottoms.index(blob)), "read here")
        yield renamer.finding(writer, index, f"works in place and so {reason}", read)


@graph_rule("W202", "in-place-corrupts-gradient", Severity.WARNING)
def in_place_corrupts_gradient(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """An in-place layer overwrites values that a gradient is computed from.

    Power, Log, BNLL, MVN and Convolution cannot work in place during training. Sigmoid, TanH,
    ELU, Exp, Softmax and LRN take their gradient from their output, so a Dropout or Scale must
    not change it. An in-place ReLU needs the signs of its output, so a BatchNorm or a shift must
    not move them. Caffe trains on with wrong gradients; protolint's runtime computes right ones.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
        inner_product_param { num_output: 16 weight_filler { type: "xavier" } } }
      layer { name: "act" type: "Sigmoid" bottom: "fc" top: "fc" }
    - layer { name: "drop" type: "Dropout" bottom: "fc" top: "fc" }
    + layer { name: "drop" type: "Dropout" bottom: "fc" top: "drop" }
      ...
    ```
    """
    if not (is_trained(graph, analysis) or graph.net.force_backward):
        return
    renamer = _Renamer(graph)
    for layer, index in _in_place_tops(graph, InPlace.WRONG_GRADIENT):
        if layer.needs_backward:
            reason = (
                f"its backward pass overwrites {quoted(layer.tops[index].name)} or its gradient"
            )
            yield renamer.finding(layer, index, f"gives wrong gradients in place: {reason}")
    for writer, index, victim in _spoilt_gradients(graph):
        reason = (
            f"changes {quoted(writer.tops[index].name)} in place, but {victim.title} needs"
            " the earlier values for its gradient"
        )
        label = Label(victim.span, "its gradient comes out wrong")
        yield renamer.finding(writer, index, reason, label)


def _in_place_index(layer: Layer) -> int | None:
    tops, bottoms = layer.tops, layer.bottoms
    if len(tops) == 1:  # Nearly every layer, and asked often.
        return 0 if bottoms and tops[0].name == bottoms[0].name else None
    pairs = enumerate(zip(tops, bottoms, strict=False))
    return next((index for index, (top, bottom) in pairs if top.name == bottom.name), None)


def _in_place_tops(graph: Graph, effect: InPlace) -> Iterator[tuple[Layer, int]]:
    for layer in graph.layers:
        if layer.spec and layer.spec.in_place is effect and not layer.spec.aliases_bottom:
            index = _in_place_index(layer)
            # Nobody has checked a fork's layer, whose spec may just carry the default.
            if index is not None and not layer.spec.fork:
                yield layer, index


def _changes_values(layer: Layer) -> bool:
    spec = layer.spec
    if isinstance(spec, Dropout):
        return spec.active and spec.ratio != 0
    if isinstance(spec, Power):
        return (spec.power, spec.scale, spec.shift) != (1, 1, 0)
    return not (spec is None or layer.is_opaque or spec.aliases_bottom)


class _Write(NamedTuple):
    layer: Layer
    top: int


@dataclass(slots=True, eq=False)
class _Memory:
    """What several blobs share: those of an in-place chain, and views such as Flatten's."""

    last_write: _Write | None = None
    needed_by: list[Layer] = field(default_factory=list)  # For gradients, until overwritten.


def _stale_reads(graph: Graph) -> Iterator[tuple[Layer, int, Layer, Blob]]:
    """Each layer that changes a blob through a view of it, with a later reader of that blob."""
    known: dict[Blob, tuple[_Memory, _Write | None]] = {}  # With the write that the blob holds.
    reported = set()
    for layer in graph.layers:
        if layer.spec and layer.spec.aliases_bottom:
            view = known.setdefault(layer.bottoms[0], (_Memory(), None))
            known.update(dict.fromkeys(layer.tops, view))
        elif known and not known.keys().isdisjoint(layer.bottoms):
            for blob in _read_bottoms(layer):
                memory, held = known.get(blob, (None, None))
                write = memory and memory.last_write
                if write and write is not held and write not in reported:
                    reported.add(write)
                    yield *write, layer, blob
            index = _in_place_index(layer)
            if index is not None and layer.bottoms[index] in known:
                memory = known[layer.bottoms[index]][0]
                if _changes_values(layer):
                    memory.last_write = _Write(layer, index)
                known[layer.tops[index]] = memory, memory.last_write


def _read_bottoms(layer: Layer) -> list[Blob]:
    """Some layers look only at a bottom's shape."""
    if layer.type in ("Silence", "PriorBox"):
        return []
    return layer.bottoms[:1] if layer.type in ("Crop", "Interp") else layer.bottoms


def _spoilt_gradients(graph: Graph) -> Iterator[tuple[Layer, int, Layer]]:
    """Each in-place layer that changes values which an earlier layer's backward pass reads."""
    memories: dict[Blob, _Memory] = defaultdict(_Memory)
    for layer in graph.layers:
        spec = layer.spec
        if spec is None or not layer.bottoms:
            continue
        if spec.aliases_bottom:
            memories.update(dict.fromkeys(layer.tops, memories[layer.bottoms[0]]))
            continue
        index = _in_place_index(layer)
        if index is not None:
            memory = memories[layer.tops[index]] = memories[layer.bottoms[index]]
            if spec.in_place is not InPlace.SAFE:  # It has a finding of its own.
                continue
            if memory.needed_by and _changes_values(layer):
                victim = next((e for e in memory.needed_by if _spoils(layer, e)), None)
                # What a harmless layer spares is of at most one kind for each layer type.
                spared = {earlier.type: earlier for earlier in memory.needed_by}
                memory.needed_by = [] if victim else list(spared.values())
                if victim:
                    yield layer, index, victim
        if layer.needs_backward:
            if spec.backward_reads_top and True in layer.propagate_down:
                memories[layer.tops[0]].needed_by.append(layer)
            elif spec.backward_reads_bottom and (index is None or layer.propagate_down[index]):
                for blob in layer.bottoms:
                    memories[blob].needed_by.append(layer)


def _spoils(writer: Layer, earlier: Layer) -> bool:
    spec = writer.spec
    if spec is None or spec.fork:
        return False
    if earlier.type == "ReLU":  # It needs only the signs.
        if isinstance(spec, Power):
            return spec.shift != 0 or spec.scale <= 0
        if isinstance(spec, Clip):
            return spec.min > 0
        return spec.bias_term if isinstance(spec, Scale) else writer.type in _MOVE_ZERO
    if earlier.type in _ALWAYS_POSITIVE:
        return writer.type not in _KEEP_POSITIVES
    return not (earlier.type in _ALLOW_RELU and isinstance(spec, ReLU) and not spec.negative_slope)


class _Renamer:
    """Words a finding about an in-place layer, and works out the edit that gives it its own top."""

    def __init__(self, graph: Graph) -> None:
        self.net = graph.net

    def finding(self, layer: Layer, index: int, fault: str, *related: Label) -> Finding:
        old = layer.tops[index].name
        new = layer.name if layer.name and layer.name not in self._uses else f"{old}_{layer.type}"
        return Finding(
            f"{layer.title} {fault}",
            layer.message.where("top", index),
            help=f'give it a top of its own, such as `top: "{new}"`, and read that from here on',
            fix=None if new in self._uses else self._fix(layer.message, index, old, new),
            related=related,
        )

    @cached_property
    def _uses(self) -> dict[str, list[tuple[int, Message, str, int]]]:
        """Where each blob name is written, in any state, by the offset of the layer."""
        uses = defaultdict(list)
        for message in self.net.layer:
            start = message.block.start if message.block else 0
            for side in ("bottom", "top"):
                for index, name in enumerate(getattr(message, side)):
                    uses[name].append((start, message, side, index))
        return dict(uses)

    def _fix(self, layer: Message, index: int, old: str, new: str) -> Fix | None:
        if layer.include or layer.exclude or layer.block is None:  # Other states need the old name.
            return None
        uses = self._uses[old]
        first = bisect_left(uses, layer.block.start + 1, key=lambda use: use[0])
        if len(uses) - first > _MOST_RENAMED:
            return None
        later = [rename(message, side, place, new) for _, message, side, place in uses[first:]]
        return unsafe(f"Write to `{new}`", [rename(layer, "top", index, new), *later])
