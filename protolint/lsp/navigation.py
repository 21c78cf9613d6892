"""Definition, references and rename."""

from collections.abc import Iterator

from lsprotocol import types

from protolint.document import Document
from protolint.errors import ProtolintError
from protolint.lsp.blobs import Mention, blobs_of, mention_at, mentions, top_nodes
from protolint.lsp.cursor import cursor_in, layer_type, string_of
from protolint.lsp.workspace import Snapshot
from protolint.report.text import printable
from protolint.source import Span
from protolint.wording import quoted

_HDF5_TYPES = ("HDF5Data", "HDF5_DATA", "hdf5_data")

AtCursor = (
    types.DefinitionParams
    | types.ReferenceParams
    | types.DocumentHighlightParams
    | types.PrepareRenameParams
    | types.RenameParams
)


def named_nets(snapshot: Snapshot) -> Iterator[tuple[Span, Document]]:
    """Each path in a solver that led to a net file."""
    analysis = snapshot.analysis
    for node in analysis.document.tree.root.entries() if analysis.solver else ():
        if analysis.solver and node.name in ("net", "train_net", "test_net"):
            net = analysis.solver.nets.get(string_of(node) or "")
            if net is not None:
                yield Span(snapshot.source, node.value_start, node.end), net


def definition(snapshot: Snapshot, params: types.DefinitionParams) -> list[types.Location] | None:
    """From a solver to its net, and from a bottom to the top that it reads in each state."""
    node = cursor_in(snapshot.analysis, snapshot.lines.offset(params.position)).node
    for path, net in named_nets(snapshot):
        if node and path.end == node.end:
            return [snapshot.location(Span(net.source, 0, 0))]
    mention, namesakes = _namesakes(snapshot, params)
    if mention is None:
        return None
    starts = {
        top.value_start
        for _, blob in blobs_of(snapshot.analysis, mention)
        if blob.producer
        for top, written in top_nodes(blob.producer)
        if written is blob
    }
    tops = [other for other in namesakes if other.is_top]
    # A bottom that no graph connects may still have a top, further down or in another state.
    read = [top for top in tops if top.node.value_start in starts] or tops
    return [types.Location(snapshot.uri, _name_range(snapshot, top)) for top in read]


def references(snapshot: Snapshot, params: types.ReferenceParams) -> list[types.Location]:
    return [
        types.Location(snapshot.uri, _name_range(snapshot, mention))
        for mention in _namesakes(snapshot, params)[1]
        if params.context.include_declaration or not mention.is_top
    ]


def highlights(
    snapshot: Snapshot, params: types.DocumentHighlightParams
) -> list[types.DocumentHighlight]:
    kinds = types.DocumentHighlightKind
    return [
        types.DocumentHighlight(
            _name_range(snapshot, mention), kinds.Write if mention.is_top else kinds.Read
        )
        for mention in _namesakes(snapshot, params)[1]
    ]


def prepare_rename(snapshot: Snapshot, params: types.PrepareRenameParams) -> types.Range | None:
    mention, namesakes = _namesakes(snapshot, params)
    _refuse_dataset(namesakes)
    return _name_range(snapshot, mention) if mention else None


def rename(snapshot: Snapshot, params: types.RenameParams) -> types.WorkspaceEdit | None:
    """Layers keep their names, since weights are matched by them."""
    mention, namesakes = _namesakes(snapshot, params)
    if mention is None:
        return None
    name = params.new_name
    _refuse_dataset(namesakes)
    if not name.isprintable() or not name or any(mark in name for mark in "\"'\\"):
        raise ProtolintError("give a name without quotes, backslashes or control characters")
    is_taken = any(other.is_top and other.name == name for other in mentions(mention.net))
    if is_taken and name != mention.name and any(other.is_top for other in namesakes):
        raise ProtolintError(f"the net already has a blob {quoted(name)}")
    edits = []
    for other in namesakes:
        node = other.node
        text = node.text[0] + name + node.text[0]
        edits.append(types.TextEdit(snapshot.lines.range(node.value_start, node.end), text))
    return types.WorkspaceEdit(changes={snapshot.uri: edits})


def _refuse_dataset(namesakes: list[Mention]) -> None:
    for mention in namesakes:
        if mention.is_top and layer_type(mention.parent) in _HDF5_TYPES:
            name = printable(quoted(mention.name))
            raise ProtolintError(f"{name} is also the name of a dataset in the HDF5 files")


def _namesakes(snapshot: Snapshot, params: AtCursor) -> tuple[Mention | None, list[Mention]]:
    """The blob name at the cursor, and every mention of it in the same net."""
    mention = mention_at(cursor_in(snapshot.analysis, snapshot.lines.offset(params.position)))
    if mention is None:
        return None, []
    return mention, [other for other in mentions(mention.net) if other.name == mention.name]


def _name_range(snapshot: Snapshot, mention: Mention) -> types.Range:
    """The name without its quotes, which half-written text may lack."""
    text, start, end = snapshot.source.text, mention.node.value_start, mention.node.end
    start += text[start] in "\"'"
    return snapshot.lines.range(start, end - (end > start and text[end - 1] in "\"'"))
