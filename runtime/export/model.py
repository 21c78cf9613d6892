"""From a graph and its weights to nodes with unique names."""

from collections import Counter
from collections.abc import Iterable
from typing import cast

from protolint.errors import ProtolintError
from protolint.graph.model import Blob, Graph, Layer
from protolint.layers.base import Shape
from protolint.report.text import printable
from protolint.wording import counted

from ..deploy.pruning import input_blobs
from ..net import Net
from .builder import Builder, Node, Tensor
from .layers.base import FORMS, Site

_MOST_REFUSALS = 10


def require_forms(graph: Graph) -> None:
    """Refuse by name the first layer of each type that cannot be exported."""
    lacking: dict[str, list[Layer]] = {}
    for layer in graph.layers:
        if layer.type != "Input" and type(layer.spec) not in FORMS:
            lacking.setdefault(layer.type, []).append(layer)
    lines = [
        f"{first.span.place}: {first.title} has no ONNX form"
        + (f", like {counted(len(others), 'more layer')} of its type" if others else "")
        for first, *others in list(lacking.values())[:_MOST_REFUSALS]
    ]
    if lines:
        raise ProtolintError("\n".join([*lines, "help: `--blob NAME` ends the model earlier"]))


class Names:
    """Hands each name out once, and a numbered one after that."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def take(self, wish: str) -> str:
        name = wish = printable(wish) or "unnamed"
        while self._uses[name]:
            name = f"{wish}_{self._uses[wish]}"
            self._uses[wish] += 1
        self._uses[name] += 1
        return name


class Model:
    """`graph` has None for each size that is left open, and `net` the same layers' weights."""

    def __init__(self, graph: Graph, net: Net, outputs: Iterable[str]) -> None:
        self.graph = graph
        self._builder = Builder()
        self.inputs = input_blobs(graph)
        self.outputs = [graph.latest[name] for name in outputs]
        self.tensors = {blob: Tensor(self._builder, blob.name) for blob in self.inputs}
        for layer, weighted in zip(graph.layers, net.layers, strict=True):
            if layer.type != "Input":
                self._builder.scope = layer.name or layer.type
                bottoms = [self.tensors[blob] for blob in layer.bottoms]
                shapes = _shapes(layer.bottoms), _shapes(layer.tops)
                self._add(layer, Site(self._builder, weighted, bottoms, *shapes))
        self.nodes = self._needed_nodes()
        self.names = self._names()

    def name(self, blob: Blob) -> str:
        return self.names[self.tensors[blob]]

    def _add(self, layer: Layer, site: Site) -> None:
        assert layer.spec is not None
        first = len(self._builder.nodes)
        tops = FORMS[type(layer.spec)](layer.spec, site)
        unclaimed = {tensor for node in self._builder.nodes[first:] for tensor in node.outputs}
        for blob, top in zip(layer.tops, [tops] if isinstance(tops, Tensor) else tops, strict=True):
            # Each blob gets a tensor of its own, and so a name, even if nothing was computed.
            own = top if top in unclaimed else top.op("Identity")
            unclaimed.discard(own)
            own.label = blob.name
            self.tensors[blob] = own

    def _needed_nodes(self) -> list[Node]:
        needed: set[Tensor | None] = set(self.tensors.values())
        nodes = []
        for node in reversed(self._builder.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]

    def _names(self) -> dict[Tensor, str]:
        """Inputs have the first claim to a name, then outputs, then each blob's last value."""
        blobs = [*self.inputs, *self.outputs, *self.graph.latest.values()]
        others = [x for node in self.nodes for x in (*node.inputs, *node.outputs) if x]
        names = Names()
        tensors = dict.fromkeys([*(self.tensors[blob] for blob in blobs), *others])
        # No number may take a name that another tensor wants for its own.
        firsts = {x.label: x for x in reversed(tensors)}
        named = {tensor: names.take(label) for label, tensor in reversed(firsts.items())}
        return {x: named.get(x) or names.take(x.label) for x in tensors}


def _shapes(blobs: list[Blob]) -> list[Shape]:
    """Every rank is known, as only layers with a spec have a form."""
    return [cast(Shape, blob.shape) for blob in blobs]
