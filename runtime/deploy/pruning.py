"""Which part of a net makes its predictions."""

from collections.abc import Iterable

from protolint.errors import UsageError
from protolint.graph.model import Blob, Graph, Layer, State
from protolint.graph.states import is_included
from protolint.schema.message import Message
from protolint.wording import closest, quoted

_CONSTANTS = ("DummyData", "Parameter")


def edited(message: Message, *without: str, **fields: object) -> Message:
    """A copy with other fields, which still points at the same text."""
    copy = type(message)(message.block, message.origin)
    vars(copy).update({k: v for k, v in vars(message).items() if k not in without}, **fields)
    return copy


def with_data(net: Message, state: State) -> Message:
    """A net whose data is all for other states lends `state` a data layer, for tests if it can."""
    sources = [layer for layer in net.layer if not layer.bottom and layer.type not in _CONSTANTS]
    if not sources or any(is_included(layer, state) for layer in sources):
        return net
    chosen = min(sources, key=lambda x: any(rule.phase == "TRAIN" for rule in x.include))
    lent = edited(chosen, "include", "exclude")
    return edited(net, layer=[lent if layer is chosen else layer for layer in net.layer])


def data_layers(graph: Graph) -> list[Layer]:
    """Those that an input stands in for. DummyData does only where there is no real data."""
    sources = [layer for layer in graph.layers if not layer.bottoms and layer.type != "Parameter"]
    return [layer for layer in sources if layer.type != "DummyData"] or sources


def input_blobs(graph: Graph) -> list[Blob]:
    return [top for layer in graph.layers if layer.type == "Input" for top in layer.tops]


def is_scoring(layer: Layer) -> bool:
    """Whether it holds predictions against labels."""
    return any(word in layer.type for word in ("Loss", "Accuracy", "Evaluate"))


def predictions(graph: Graph) -> list[Blob]:
    """The outputs that the net has without its loss and accuracy layers, in the file's order."""
    scores: set[Blob] = set()
    learned: set[Blob] = set()
    for layer in graph.layers:
        if is_scoring(layer) or not scores.isdisjoint(layer.bottoms):
            scores.update(layer.tops)
        elif (layer.spec and layer.spec.params) or not learned.isdisjoint(layer.bottoms):
            learned.update(layer.tops)

    def is_last(blob: Blob) -> bool:
        return all(is_scoring(reader) or not reader.tops for reader in blob.readers)

    ends = [top for layer in graph.layers for top in layer.tops if top not in scores]
    ends = [blob for blob in ends if is_last(blob)]
    if scores:  # Labels end at a loss too.
        ends = [blob for blob in ends if blob in learned] or ends
    ends = [blob for blob in ends if blob.producer and blob.producer.bottoms] or ends
    return [blob for blob in ends if not _is_silenced(blob)] or ends


def _is_silenced(blob: Blob) -> bool:
    return bool(blob.readers) and all(reader.type == "Silence" for reader in blob.readers)


def named_blob(graph: Graph, name: str) -> Blob:
    if name not in graph.latest:
        near = closest(name, graph.latest)
        tops = [top.name for layer in graph.layers if layer.name == name for top in layer.tops]
        hint = f"; did you mean {quoted(near)}?" if near else ""
        if tops:
            hint = f"; the layer of that name writes {quoted(tops[0])}"
        raise UsageError(f"the net has no blob {quoted(name)}{hint}")
    return graph.latest[name]


def ancestors(graph: Graph, blobs: Iterable[Blob]) -> set[Blob]:
    """These blobs and all that they are computed from."""
    needed = set(blobs)
    for layer in reversed(graph.layers):
        if not needed.isdisjoint(layer.tops):
            needed.update(layer.bottoms)
    return needed
