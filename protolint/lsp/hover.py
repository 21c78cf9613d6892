"""Hover on a blob, a layer or a field."""

import json
from collections.abc import Iterable
from inspect import getdoc
from typing import NamedTuple

from lsprotocol import types

from protolint.analysis import Analysis
from protolint.graph.model import Graph
from protolint.graph.receptive import receptive_fields
from protolint.layers import all_specs
from protolint.lsp.blobs import LAYER_FIELDS, blobs_of, layers_at, mention_at, state_name
from protolint.lsp.cursor import Cursor, cursor_in
from protolint.lsp.workspace import Snapshot
from protolint.report.facts import blob_facts, layer_facts
from protolint.report.text import printable
from protolint.schema.dialects import FORKS
from protolint.schema.model import FieldType
from protolint.syntax.tree import Scalar


class _Card(NamedTuple):
    facts: list[str]  # Shown verbatim, so that names from the file stay text.
    prose: str = ""


def hover(snapshot: Snapshot, params: types.HoverParams, *, markdown: bool) -> types.Hover | None:
    cursor = cursor_in(snapshot.analysis, snapshot.lines.offset(params.position))
    node, field = cursor.node, cursor.field
    if node is None or field is None or not (cursor.on_name or isinstance(node, Scalar)):
        return None
    card = (
        _blob_card(snapshot.analysis, cursor)
        or _layer_card(snapshot.analysis, cursor)
        or _field_card(field)
    )
    facts = "\n".join(card.facts)
    text = f"```text\n{facts}\n```" if markdown else facts
    kind = types.MarkupKind.Markdown if markdown else types.MarkupKind.PlainText
    start = node.start if cursor.on_name else node.value_start
    end = node.start + len(node.name) if cursor.on_name else node.end
    content = types.MarkupContent(kind, f"{text}\n\n{card.prose}".rstrip())
    return types.Hover(content, snapshot.lines.range(start, end))


def _blob_card(analysis: Analysis, cursor: Cursor) -> _Card | None:
    mention = None if cursor.on_name else mention_at(cursor)
    blobs = blobs_of(analysis, mention) if mention else ()
    facts = _by_state((graph, blob_facts(blob, receptive_fields(graph))) for graph, blob in blobs)
    return _Card(facts) if facts else None


def _layer_card(analysis: Analysis, cursor: Cursor) -> _Card | None:
    """For the `layer` keyword, and for the values of its `name` and `type`."""
    node = cursor.node
    if node is None:
        return None
    is_heading = node.name in ("name", "type") and cursor.blocks[-1].name in LAYER_FIELDS
    if not (node.name in LAYER_FIELDS if cursor.on_name else is_heading):
        return None
    layers = list(layers_at(analysis, node.start))
    if not layers:
        return None
    facts = _by_state(
        (graph, layer_facts(layer, receptive_fields(graph))) for graph, layer in layers
    )
    return _Card(facts, layer_doc(layers[0][1].type))


def _by_state(found: Iterable[tuple[Graph, list[str]]]) -> list[str]:
    """The facts of the first state, then those of each other state that are new."""
    lines: list[str] = []
    per_state = list(found)
    for graph, facts in per_state:
        if not lines:
            differ = any(other != facts for _, other in per_state)
            lines = [f"# {state_name(graph.state)}"] * differ + facts
        elif new := [line for line in facts if line not in lines]:
            lines += ["", f"# {state_name(graph.state)}", *new]
    return lines


def _field_card(field: FieldType) -> _Card:
    heading = f"{field.name}: {field_type(field)}"
    if field.default not in (None, ""):
        heading += f" (default: {_spelling(field)})"
    values = [" | ".join(field.enum.values)] if field.enum else []
    return _Card([printable(heading), *values], field_doc(field))


def _spelling(field: FieldType) -> str:
    if isinstance(field.default, float):
        return f"{field.default:.9g}"
    return field.default if field.enum else json.dumps(field.default, default=repr)


def field_type(field: FieldType) -> str:
    declared = field.message or field.enum
    name = declared.name.rpartition(".")[2] if declared else field.kind
    return f"repeated {name}" if field.repeated else name


def field_doc(field: FieldType) -> str:
    parts = (field.doc, field.message.doc if field.message else "", _fork_note(field.fork))
    return "\n\n".join(dict.fromkeys(filter(None, parts)))


def layer_doc(layer_type: str) -> str:
    spec = all_specs().get(layer_type)
    return f"{getdoc(spec)}\n\n{_fork_note(spec.fork)}".rstrip() if spec else ""


def _fork_note(fork: str | None) -> str:
    return f"From {FORKS[fork]}; not in BVLC Caffe." if fork else ""
