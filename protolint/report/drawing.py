"""A net in Graphviz's language: a box for each layer, and an arrow for each use of a blob."""

import html
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

from protolint.diagnostics import Diagnostic
from protolint.findings import Severity
from protolint.graph.model import Blob, Graph, Layer
from protolint.graph.receptive import receptive_fields
from protolint.layers import all_specs
from protolint.layers.dims import total
from protolint.layers.elementwise import Eltwise
from protolint.layers.pooling import Pooling
from protolint.layers.window import Sliding
from protolint.report.facts import blob_facts, layer_facts
from protolint.report.numbers import short_count
from protolint.report.text import printable
from protolint.wording import counted, shape_text

# A family is a module of `protolint.layers`. Red and orange are kept for findings.
_FAMILY_COLORS = {
    "data": "#e2e8f0",
    "convolution": "#bfdbfe",
    "dense": "#c7d2fe",
    "recurrent": "#c7d2fe",
    "pooling": "#a5f3fc",
    "activation": "#bbf7d0",
    "normalization": "#fef9c3",
    "elementwise": "#e9d5ff",
    "joining": "#e7e0d0",
    "reshaping": "#e7e0d0",
    "loss": "#fbcfe8",
}
_OTHER_COLOR = "#f8fafc"
_MARK_COLORS = {Severity.ERROR: "#dc2626", Severity.WARNING: "#c2660a"}
_INK, _FAINT_INK, _LINE = "#0f172a", "#475569", "#94a3b8"
_FONT = "Helvetica,Arial,sans-serif"
_LONGEST_NAME = 48
_LONGEST_TOOLTIP_LINE = 200
_MAX_FINDINGS = 4  # Listed at one place.
_CHIPS_IN_A_ROW = 4
_LONGEST_LABEL_ARROW = 10  # In boxes.


def to_dot(graph: Graph, diagnostics: Sequence[Diagnostic], title: str) -> str:
    return "".join(f"{line}\n" for line in _Drawing(graph, diagnostics).lines(title))


class _Drawing:
    def __init__(self, graph: Graph, diagnostics: Sequence[Diagnostic]) -> None:
        self.graph = graph
        self.fields = receptive_fields(graph)
        self.findings = _by_layer(graph, diagnostics)
        self.node_of: dict[Layer, str] = {}
        self.boxes: dict[str, list[Layer]] = {}  # A layer, then those folded into it.
        self.depth: dict[str, int] = {}  # The number of boxes on the longest path to each.
        for index, layer in enumerate(graph.layers):
            host = _host(layer)
            self.node_of[layer] = node = self.node_of[host] if host else f"layer{index}"
            self.boxes.setdefault(node, []).append(layer)
            above = (self.node_of[blob.producer] for blob in layer.bottoms if blob.producer)
            self.depth.setdefault(node, 1 + max((self.depth[box] for box in above), default=0))

    def lines(self, title: str) -> Iterator[str]:
        yield "digraph net {"
        yield f'  graph [fontname="{_FONT}" labelloc=t nodesep=0.25 ranksep=0.16 pad=0.25]'
        yield f'  graph [label=<{self._heading(title)}> tooltip="{_tooltip([title])}"]'
        yield f'  node [fontname="{_FONT}" fontsize=12 fontcolor="{_INK}" shape=plain]'
        yield f'  edge [fontname="{_FONT}" fontsize=10 fontcolor="{_FAINT_INK}"]'
        yield f'  edge [color="{_LINE}" arrowsize=0.6]'
        for node, layers in self.boxes.items():
            tooltip = _tooltip(self._about(layers[0]))
            yield f'  {node} [label=<{self._box(layers)}> tooltip="{tooltip}"]'
        blobs = (blob for layer in self.graph.layers for blob in (*layer.bottoms, *layer.tops))
        for index, blob in enumerate(dict.fromkeys(blobs)):
            yield from self._arrows(blob, f"blob{index}")
        yield "}"

    def _heading(self, title: str) -> str:
        layers = self.graph.layers
        totals = [self.graph.state.phase, counted(len(layers), "layer")]
        for noun, number in (
            ("parameters", total(layer.param_count for layer in layers)),
            ("multiply-adds", total(layer.multiply_adds for layer in layers)),
        ):
            totals += [f"{short_count(number)} {noun}"] if number else []
        rows = [
            f"<b>{_text(title, 16)}</b>",
            _text(", ".join(totals), 10, _FAINT_INK, longest=100),
            *_marks(self.findings.get(None, [])),
            " ",
        ]
        return _table("".join(f"<tr><td>{row}</td></tr>" for row in rows), 'border="0"')

    def _box(self, layers: list[Layer]) -> str:
        """The layer, a chip for each that works on its top in place, and their findings."""
        layer, *folded = layers
        columns = max(1, min(len(folded), _CHIPS_IN_A_ROW))
        name = f"<b>{_text(layer.name, 12)}</b><br/>" if layer.name.strip() else ""
        summary = _text(_summary(layer), 10, _FAINT_INK)
        rows = [_cell(name + summary, _color(layer), columns, padding=5)]
        for start in range(0, len(folded), columns):
            chips = folded[start : start + columns]
            spans = [1] * (len(chips) - 1) + [columns - len(chips) + 1]
            rows.append("".join(map(self._chip, chips, spans)))
        found = [finding for layer in layers for finding in self.findings.get(layer, ())]
        rows += [_cell(mark, "white", columns, padding=5) for mark in _marks(found)]
        mark = _mark_color(found)
        frame = f'border="3" color="{mark}"' if mark else f'border="1" color="{_LINE}"'
        return _table("".join(f"<tr>{row}</tr>" for row in rows), frame)

    def _chip(self, layer: Layer, columns: int) -> str:
        # Graphviz keeps a cell's tooltip only if the cell has a link or a link's target.
        tooltip = f' target="_self" tooltip="{_cell_tooltip(self._about(layer))}"'
        mark = _mark_color(self.findings.get(layer, []))
        text = _text(layer.type or "?", 10, "white" if mark else _INK)
        return _cell(text, mark or _color(layer), columns, attributes=tooltip)

    def _about(self, layer: Layer) -> list[str]:
        found = self.findings.get(layer, [])[:_MAX_FINDINGS]
        messages = [f"{finding.severity}: {finding.message}" for finding in found]
        return [*layer_facts(layer, self.fields), *messages]

    def _arrows(self, blob: Blob, key: str) -> Iterator[str]:
        """Where there is no box to start or to end at, the blob's name stands in for one."""
        producer = blob.producer
        source = self.node_of[producer] if producer else None
        targets = list(dict.fromkeys(self.node_of[reader] for reader in blob.readers))
        if targets == [source] or not blob.name:
            return
        tooltip = _tooltip(blob_facts(blob, self.fields))
        name = _text(blob.name, 11, _FAINT_INK if producer else _MARK_COLORS[Severity.ERROR])
        is_one_of_several = producer is not None and len(producer.tops) > 1
        is_label = producer is not None and not producer.bottoms and producer.tops[0] is not blob
        for index, target in enumerate(targets or [""]):
            length = self.depth[target] - self.depth[source] if source and target else 1
            # A label's line would run the whole height of the picture, once for each loss.
            start = None if is_label and length > _LONGEST_LABEL_ARROW else source
            caption = shape_text(blob.shape)
            stand_in = f"{key}_{index}"
            if not (start and target):
                look = "shape=none margin=0.02 height=0.25"
                yield f'  {stand_in} [label=<<i>{name}</i>> tooltip="{tooltip}" {look}]'
            elif is_one_of_several:
                caption = f"{_shortened(blob.name, _LONGEST_NAME)} {caption}"
            attributes = [
                f"label=<{_text(f'  {caption}  ', 10, _FAINT_INK, longest=120)}>",
                f'tooltip="{tooltip}" labeltooltip="{tooltip}"',
                f"style={'dashed' if blob.broken else 'solid'}",
                f"weight={16 if length == 1 else 1}",  # Shortcuts bend, and the trunk is straight.
            ]
            yield f"  {start or stand_in} -> {target or stand_in} [{' '.join(attributes)}]"


def _host(layer: Layer) -> Layer | None:
    """The layer that an in-place one is folded into, if no other arrow would lose its meaning."""
    if not (layer.in_place and len(layer.bottoms) == len(layer.tops) == 1):
        return None
    blob = layer.bottoms[0]
    is_alone = blob.producer and len(blob.producer.tops) == len(blob.readers) == 1
    return blob.producer if is_alone else None


def _by_layer(
    graph: Graph, diagnostics: Sequence[Diagnostic]
) -> dict[Layer | None, list[Diagnostic]]:
    """The gravest come first. Those that lie in no layer of the graph are under None."""
    blocks = [(layer.message.block, layer) for layer in graph.layers]
    places = sorted(((b.start, b.end, layer) for b, layer in blocks if b), key=lambda p: p[:2])
    findings: dict[Layer | None, list[Diagnostic]] = {}
    for found in sorted(diagnostics, key=lambda found: list(Severity).index(found.severity)):
        index = bisect_right(places, found.span.start, key=lambda place: place[0]) - 1
        is_inside = index >= 0 and found.span.start < places[index][1]
        layer = places[index][2] if is_inside and found.span.source is graph.net.origin else None
        findings.setdefault(layer, []).append(found)
    return findings


def _marks(diagnostics: Iterable[Diagnostic]) -> list[str]:
    """A line for each rule that has an error or a warning. Notes are left to the tooltips."""
    marks = {
        _text(f"{found.severity}: {found.name}", 10, _MARK_COLORS[found.severity]): None
        for found in diagnostics
        if found.severity in _MARK_COLORS
    }
    return list(marks)[:_MAX_FINDINGS]


def _mark_color(diagnostics: Sequence[Diagnostic]) -> str | None:
    severities = {found.severity for found in diagnostics}
    return next((color for level, color in _MARK_COLORS.items() if level in severities), None)


def _summary(layer: Layer) -> str:
    """Pooling MAX 3x3, stride 2"""
    spec, text = layer.spec, layer.type or "?"
    if isinstance(spec, Eltwise):
        return f"{text} {layer.message.eltwise_param.operation}"
    if isinstance(spec, Pooling):
        text += f" {layer.message.pooling_param.pool}"
        if spec.is_global:
            return f"{text}, global"
    if isinstance(spec, Sliding) and (shape := layer.bottoms[0].shape) and layer.tops[0].shape:
        window = spec.geometry(shape)
        text += f" {'x'.join(map(str, window.kernel))}"
        strides = window.stride if len(set(window.stride)) > 1 else window.stride[:1]
        if any(stride != 1 for stride in strides):
            text += f", stride {'x'.join(map(str, strides))}"
    return text


def _color(layer: Layer) -> str:
    """A fork's layer has the colour of the BVLC family that it derives from, if any."""
    spec = all_specs().get(layer.type)
    families = (base.__module__.rpartition(".")[2] for base in (spec.__mro__ if spec else ()))
    return next((_FAMILY_COLORS[name] for name in families if name in _FAMILY_COLORS), _OTHER_COLOR)


def _table(rows: str, attributes: str) -> str:
    return f'<table {attributes} cellborder="0" cellspacing="0">{rows}</table>'


def _cell(content: str, color: str, columns: int, padding: int = 3, attributes: str = "") -> str:
    layout = f'bgcolor="{color}" colspan="{columns}" cellpadding="{padding}"'
    return f"<td {layout}{attributes}>{content}</td>"


def _text(text: str, size: int, color: str = _INK, longest: int = _LONGEST_NAME) -> str:
    return f'<font point-size="{size}" color="{color}">{_escaped(text, longest)}</font>'


def _tooltip(lines: Iterable[str]) -> str:
    """Outside a table, Graphviz reads a tooltip's backslashes twice."""
    return _cell_tooltip(lines).replace("\\", "\\\\")


def _cell_tooltip(lines: Iterable[str]) -> str:
    return "&#10;".join(_escaped(line, _LONGEST_TOOLTIP_LINE) for line in lines)


def _escaped(text: str, longest: int) -> str:
    """Graphviz reads both entities and backslash escapes, in labels and in tooltips."""
    return html.escape(printable(_shortened(text, longest))).replace("\\", "\\\\")


def _shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 3] + "..."
