"""The places where a text names blobs, and the blobs of its graphs that they stand for."""

from collections.abc import Iterator
from typing import NamedTuple

from protolint.analysis import Analysis
from protolint.graph.model import Blob, Graph, Layer, State
from protolint.lsp.cursor import Cursor, blocks_of, string_of
from protolint.report.text import printable
from protolint.syntax.tree import Block, Scalar

LAYER_FIELDS = ("layer", "layers")


class Mention(NamedTuple):
    """A `top`, a `bottom` or a net's `input`."""

    name: str
    node: Scalar
    parent: Block  # The layer; for an `input`, the net.
    net: Block

    @property
    def is_top(self) -> bool:
        return self.node.name != "bottom"


def mentions(net: Block) -> Iterator[Mention]:
    """They come from the tree, so those in broken or excluded layers are among them."""
    layers = (block for block in blocks_of(net) if block.name in LAYER_FIELDS)
    for parent in (net, *layers):
        names = ("input",) if parent is net else ("bottom", "top")
        for node in parent.entries():
            if node.name in names and isinstance(node, Scalar) and (name := string_of(node)):
                yield Mention(name, node, parent, net)


def mention_at(cursor: Cursor) -> Mention | None:
    node, parent = cursor.node, cursor.blocks[-1]
    if not (isinstance(node, Scalar) and cursor.field and (name := string_of(node))):
        return None
    if node.name == "input":
        return Mention(name, node, parent, parent)
    if node.name in ("bottom", "top") and parent.name in LAYER_FIELDS:
        return Mention(name, node, parent, cursor.blocks[-2])
    return None


def own_graphs(analysis: Analysis) -> list[Graph]:
    """Those of the nets that are written in the file itself."""
    return [graph for graph in analysis.graphs if graph.net.origin is analysis.document.source]


def layers_at(analysis: Analysis, offset: int) -> Iterator[tuple[Graph, Layer]]:
    """The layer that is written around an offset, in each state that has it."""
    for graph in own_graphs(analysis):
        # Reversed, as the layer that stands for `input` fields may span other layers.
        for layer in reversed(graph.layers):
            block = layer.message.block
            if block and block.start <= offset < block.end:
                yield graph, layer
                break


def blobs_of(analysis: Analysis, mention: Mention) -> Iterator[tuple[Graph, Blob]]:
    """The blob that a mention stands for, in each state that has its layer."""
    for graph, layer in layers_at(analysis, mention.node.value_start):
        blobs = layer.tops if mention.is_top else layer.bottoms
        if blob := next((blob for blob in blobs if blob.name == mention.name), None):
            yield graph, blob


def top_nodes(layer: Layer) -> Iterator[tuple[Scalar, Blob]]:
    """Each top that is written, with its blob."""
    tops = {blob.name: blob for blob in layer.tops}
    for node in layer.message.block.entries("top") if layer.message.block else ():
        if isinstance(node, Scalar) and (name := string_of(node)) in tops:
            yield node, tops[name]


def state_name(state: State) -> str:
    """TEST, or TEST stage val level 1"""
    stages = [f"stage {printable(stage)}" for stage in sorted(state.stages)]
    levels = [f"level {state.level}"] if state.level else []
    return " ".join([state.phase, *stages, *levels])
