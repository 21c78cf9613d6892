"""The shape of each top, as an inlay hint."""

from lsprotocol import types

from protolint.graph.model import State
from protolint.lsp.blobs import own_graphs, state_name, top_nodes
from protolint.lsp.workspace import Snapshot
from protolint.wording import shape_text


def inlay_hints(snapshot: Snapshot, params: types.InlayHintParams) -> list[types.InlayHint]:
    """Where states differ, as batch sizes do, the hint has each shape with its state."""
    lines = snapshot.lines
    start, end = lines.offset(params.range.start), lines.offset(params.range.end)
    shapes: dict[int, dict[str, State]] = {}
    for graph in own_graphs(snapshot.analysis):
        for layer in graph.layers:
            block = layer.message.block
            if block is None or block.end < start or block.start > end:
                continue
            for node, blob in top_nodes(layer):
                if blob.shape is not None and start <= node.end <= end:
                    shapes.setdefault(node.end, {}).setdefault(shape_text(blob.shape), graph.state)
    return [
        types.InlayHint(
            lines.position(offset), _label(states), types.InlayHintKind.Type, padding_left=True
        )
        for offset, states in sorted(shapes.items())
    ]


def _label(states: dict[str, State]) -> str:
    if len(states) == 1:
        return next(iter(states))
    return "  ".join(f"{shape} {state_name(state)}" for shape, state in states.items())
