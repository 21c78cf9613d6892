"""Completion of fields, values, layer types and blobs.

The word at the cursor is swapped for a well-formed stand-in and the text is parsed again, so
the parser's own recovery tells which block the cursor is in, however unfinished the text.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from lsprotocol import types

from protolint.graph.model import Blob
from protolint.layers import all_specs
from protolint.layers.base import Spec
from protolint.layers.fillers import FILLER_TYPES
from protolint.lsp import snippets
from protolint.lsp.blobs import LAYER_FIELDS, mentions, own_graphs
from protolint.lsp.cursor import Cursor, layer_type, locate, string_of
from protolint.lsp.hover import field_doc, field_type, layer_doc
from protolint.lsp.workspace import Snapshot
from protolint.report.text import printable
from protolint.rules.schedule import LR_POLICIES
from protolint.rules.solver import SOLVER_TYPES
from protolint.schema.dialects import allows, load_schema
from protolint.schema.model import FieldType, MessageType
from protolint.source import Source
from protolint.syntax.parser import parse
from protolint.syntax.tree import Block
from protolint.wording import shape_text

Kind = types.CompletionItemKind

_KNOWN_STRINGS = {
    ("FillerParameter", "type"): FILLER_TYPES,
    ("SolverParameter", "type"): SOLVER_TYPES,
    ("SolverParameter", "lr_policy"): tuple(LR_POLICIES),
}
# A string that is not closed yet is taken to end with its first word.
_WORD = re.compile(
    r"""(?P<comment>#.*)|(?P<closed>(["'])(?:\\.|(?!\3)[^\\\r\n])*+\3(?![\w"']))"""
    r"""|["'][^\s{}#\]]*+|[\w.]++"""
)
_STAND_IN = "_"


class Offer(NamedTuple):
    label: str
    kind: Kind
    text: str  # What is inserted, unless there is a snippet and the editor takes snippets.
    snippet: str | None = None
    detail: str | None = None
    doc: str | None = None


class _Word(NamedTuple):
    """What a completion replaces. It may be empty."""

    start: int
    end: int
    is_value: bool
    is_bare: bool  # No `:` or bracket follows it yet.


def complete(
    snapshot: Snapshot, params: types.CompletionParams, *, snippets: bool
) -> list[types.CompletionItem]:
    text = snapshot.source.text
    word = _word_at(snapshot, snapshot.lines.offset(params.position))
    if word is None or (params.context and params.context.trigger_character and not word.is_value):
        return []
    stand_in = '""' if word.is_value else _STAND_IN + ": 0 " * word.is_bare
    root = parse(Source("", text[: word.start] + stand_in + text[word.end :])).root
    offers: list[Offer] = []
    for message in _root_types(snapshot, root):
        place = _Place(snapshot, locate(root, message, word.start + 1), word)
        offers += place.values() if word.is_value else place.fields()
    edited = snapshot.lines.range(word.start, word.end)
    space = " " if text[word.start - 1 : word.start] == ":" else ""
    quote = text[word.start] if text.startswith(('"', "'"), word.start, word.end) else ""
    items = []
    for rank, offer in enumerate(offers):
        snippet = offer.snippet if snippets else None
        item = types.CompletionItem(
            offer.label,
            kind=offer.kind,
            detail=offer.detail,
            documentation=offer.doc or None,
            sort_text=f"{rank:05}",
            filter_text=quote + offer.label + quote,
            insert_text_format=types.InsertTextFormat.Snippet if snippet else None,
            text_edit=types.TextEdit(edited, space + (snippet or offer.text)),
        )
        items.append(item)
    return items


def _word_at(snapshot: Snapshot, offset: int) -> _Word | None:
    """None in a comment, and just after a string."""
    text, line_start = snapshot.source.text, snapshot.lines.line_start(offset)
    start = end = offset
    for match in _WORD.finditer(text, line_start):
        if match.start() > offset or (match.start() == offset and match["comment"]):
            break
        if offset <= match.end():
            if match["comment"] or (match["closed"] and offset == match.end()):
                return None
            start, end = match.span()
            break
    before = _WORD.sub("_", text[line_start:start]).rstrip()
    in_list = before.rfind("[") > max(map(before.rfind, "]{<"))
    is_value = before.endswith(":") or (in_list and before.endswith(("[", ",")))
    is_bare = not re.compile(r"[ \t]*+[:{<]").match(text, end)
    return _Word(start, end, is_value, is_bare)


def _root_types(snapshot: Snapshot, root: Block) -> list[MessageType]:
    """A file that is barely begun may become a net or a solver. Another tool's file is neither."""
    analysis = snapshot.analysis
    if analysis.document.kind != "other":
        return [analysis.document.message.descriptor]
    messages = load_schema(analysis.options.proto).messages
    written = {node.name for node in root.fields} - {_STAND_IN}
    candidates = (messages["NetParameter"], messages["SolverParameter"])
    return [message for message in candidates if written <= message.fields.keys()]


@dataclass
class _Place:
    snapshot: Snapshot
    cursor: Cursor  # In the tree with the stand-in.
    word: _Word

    @property
    def block(self) -> Block:
        return self.cursor.blocks[-1]

    def fields(self) -> Iterator[Offer]:
        """Those that the block lacks or may repeat. In a layer, only its own `*_param` blocks."""
        message = self.cursor.message
        if message is None:
            return
        spec = all_specs().get(layer_type(self.block)) if self.block.name == "layer" else None
        written = {node.name for node in self.block.fields}
        for name, field in message.fields.items():
            if name in written and not field.repeated:
                continue
            if name in LAYER_FIELDS and message.name == "NetParameter":  # They cannot be mixed.
                is_offered = (name == "layers") == ("layers" in written)
            elif spec and name.endswith("_param"):
                is_offered = name in spec.blocks
            else:
                is_offered = self._is_in_use(field.fork)
            if is_offered:
                yield self._field_offer(field)
        layer = message.fields["layer"].message if message.name == "NetParameter" else None
        if layer and self.word.is_bare and "layers" not in written:
            yield from self._whole_layers(layer)

    def _field_offer(self, field: FieldType) -> Offer:
        name = field.name
        offer = Offer(name, Kind.Field, name, None, field_type(field), field_doc(field))
        if not self.word.is_bare:
            return offer
        text = name + (" {}" if field.message else ": ")
        return offer._replace(text=text, snippet=snippets.field_snippet(field))

    def _whole_layers(self, layer: MessageType) -> Iterator[Offer]:
        above = [m for m in mentions(self.block) if m.is_top and m.node.end <= self.word.start]
        last = [mention.name for mention in above if mention.parent is above[-1].parent]
        bottom = _literal(last[0])[1:-1] if last else None
        for spec in self._specs():
            text = f'layer {{ type: "{spec.type}" }}'
            snippet = snippets.layer_snippet(spec, layer, bottom)
            yield Offer(spec.type, Kind.Snippet, text, snippet, "new layer", layer_doc(spec.type))

    def values(self) -> Iterator[Offer]:
        message, field = self.cursor.message, self.cursor.field
        if message is None or field is None:
            return
        if field.enum:
            for name in field.enum.values:
                if self._is_in_use(field.enum.forks.get(name)):
                    detail = "default" if name == field.default else None
                    yield Offer(name, Kind.EnumMember, name, detail=detail)
        elif field.kind == "bool":
            yield from (Offer(word, Kind.Keyword, word) for word in ("true", "false"))
        elif (message.name, field.name) == ("LayerParameter", "type"):
            yield from self._layer_types(message)
        elif self.block.name in LAYER_FIELDS and field.name == "bottom":
            yield from self._blobs_in_scope()
        elif self.block.name in LAYER_FIELDS and field.name == "top":
            # A top is named after its layer, or after its bottom to work in place.
            nodes = [*self.block.entries("name"), *self.block.entries("bottom")]
            for name in dict.fromkeys(filter(None, map(string_of, nodes))):
                yield Offer(printable(name), Kind.Variable, _literal(name))
        else:
            for name in _KNOWN_STRINGS.get((message.name, field.name), ()):
                yield Offer(name, Kind.EnumMember, _literal(name))

    def _layer_types(self, layer: MessageType) -> Iterator[Offer]:
        written = {node.name for node in self.block.fields}
        for spec in self._specs():
            text = _literal(spec.type)
            lines = list(snippets.required_blocks(spec, layer, count(1), written))
            snippet = "\n".join([text, *lines]) if lines else None
            yield Offer(spec.type, Kind.Class, text, snippet, spec.fork, layer_doc(spec.type))

    def _blobs_in_scope(self) -> Iterator[Offer]:
        """The blobs of the layers above, in the states that have this layer; the nearest first."""
        net, here = self.cursor.blocks[-2], self.block.start
        graphs = own_graphs(self.snapshot.analysis)
        graphs = [graph for graph in graphs if _start(graph.net.block) == net.start]
        with_layer = [
            graph
            for graph in graphs
            if any(_start(layer.message.block) == here for layer in graph.layers)
        ]
        scope: dict[str, Blob] = {}
        for graph in with_layer or graphs:
            for layer in reversed(graph.layers):
                block = layer.message.block
                # The layer that stands for `input` fields comes first, wherever they are written.
                if block and (block.start < here or block.start == block.value_start):
                    scope.update((top.name, top) for top in layer.tops if top.name not in scope)
        for name, blob in scope.items():
            if name:
                shape = None if blob.shape is None else shape_text(blob.shape)
                yield Offer(printable(name), Kind.Variable, _literal(name), detail=shape)

    def _specs(self) -> list[type[Spec]]:
        """BVLC's layer types, then those of the forks that the dialect allows."""
        dialect = self.snapshot.analysis.options.dialect
        specs = [s for s in all_specs().values() if not s.fork or allows(dialect, s.fork)]
        return sorted(specs, key=lambda spec: (bool(spec.fork), spec.type))

    def _is_in_use(self, fork: str | None) -> bool:
        """Unless a dialect is set, a fork's fields are offered only to a file that has some."""
        analysis = self.snapshot.analysis
        dialect = analysis.options.dialect
        if fork is None:
            return True
        return fork in analysis.document.forks if dialect == "auto" else allows(dialect, fork)


def _start(block: Block | None) -> int | None:
    return block.start if block else None


def _literal(value: str) -> str:
    return '"' + printable(value.replace("\\", "\\\\").replace('"', '\\"')) + '"'
