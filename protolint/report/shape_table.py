"""The tables that `protolint shapes` prints."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from protolint.graph.arithmetic import arithmetic
from protolint.graph.model import Blob, Graph, Layer
from protolint.graph.receptive import ReceptiveField, receptive_fields
from protolint.layers.dims import Dim, Shape, show_dim
from protolint.report.numbers import short_bytes, short_count
from protolint.report.shapes import (
    Total,
    Totals,
    rate_and_decay,
    reuses_memory,
    top_bytes,
    value_count,
)
from protolint.report.style import BOLD, CYAN, DIM, Style
from protolint.report.text import printable, width
from protolint.schema.message import Message
from protolint.wording import counted, listed

_GAP = "  "
_WIDEST_COLUMN = 500  # Every row is padded to it.


class _Column(NamedTuple):
    title: str
    color: str = ""
    is_number: bool = False
    is_name: bool = False  # The user's text, which may be of any length.


_Row = list[str] | str  # Cells, or a remark under the row above.

_LAYER_COLUMNS = (
    _Column("Layer", BOLD, is_name=True),
    _Column("Type", is_name=True),
    _Column("Top", is_name=True),
    _Column("Shape", CYAN),
    _Column("Values", is_number=True),
    _Column("Params", is_number=True),
    _Column("Mult-adds", is_number=True),
    _Column("Memory", is_number=True),
)
_RATE_COLUMNS = (
    _Column("Layer", BOLD, is_name=True),
    _Column("Blob", is_name=True),
    _Column("Shape", CYAN),
    _Column("lr_mult", is_number=True),
    _Column("Rate", BOLD, is_number=True),
    _Column("decay_mult", is_number=True),
    _Column("Decay", BOLD, is_number=True),
)
# Until a table fits its terminal, these columns go, and names are cut to these widths.
_ECONOMIES: tuple[str | int, ...] = (
    "Values",
    "Top",
    "lr_mult",
    "decay_mult",
    48,
    40,
    32,
    "Memory",
    *range(30, 9, -2),
)


def shape_table(graph: Graph, style: Style, solver: Message | None, explain: bool) -> str:
    fields = receptive_fields(graph) if explain else {}
    rows: list[_Row] = []
    for layer in graph.layers:
        rows += _layer_rows(layer)
        if explain:
            rows += _remarks(layer, fields)
    lines = [_heading(graph, style), "", *_table(_LAYER_COLUMNS, rows, style), ""]
    lines += _totals(Totals.of(graph), style)
    if solver is not None and (rates := list(_rate_rows(graph, solver))):
        rule = f"Rate = {solver.base_lr:g} * lr_mult; decay = {solver.weight_decay:g} * decay_mult"
        lines += ["", style.paint(rule, BOLD), "", *_table(_RATE_COLUMNS, rates, style)]
    return "\n".join([*lines, ""])


def _heading(graph: Graph, style: Style) -> str:
    phase, stages, level = graph.state
    facts = [f"{phase} phase"]
    if stages:
        facts.append(f"stage {listed(sorted(stages))}")
    if level:
        facts.append(f"level {level}")
    facts.append(counted(len(graph.layers), "layer"))
    name = printable(graph.net.name or graph.net.origin.path)
    return f"Net {style.paint(name, BOLD)}: {printable(', '.join(facts))}"


def _shape(shape: Shape | None) -> str:
    return "?" if shape is None else " x ".join(map(show_dim, shape)) or "scalar"


def _exact(number: int) -> str:
    return f"{number:,}"


def _amount(number: Dim, form: Callable[[int], str]) -> str:
    return "?" if number is None else form(number) if number else ""


def _layer_rows(layer: Layer) -> Iterator[_Row]:
    own = [layer.name, layer.type]
    costs = [_amount(layer.param_count, _exact), _amount(layer.multiply_adds, short_count)]
    if layer.params and not costs[0]:
        costs[0] = "shared"
    for top in layer.tops:
        memory = "reused" if reuses_memory(top) else _amount(top_bytes(top), short_bytes)
        values = _amount(value_count(top.shape), _exact)
        yield [*own, top.name, _shape(top.shape), values, *costs, memory]
        own = costs = ["", ""]
    if not layer.tops:
        yield [*own, "", "", "", *costs, ""]


def _remarks(layer: Layer, fields: dict[Blob, ReceptiveField]) -> Iterator[str]:
    yield from arithmetic(layer)
    if layer.params:
        yield "; ".join(f"{param.slot.role}: {_shape(param.shape)}" for param in layer.params)
    field = fields.get(layer.tops[0]) if layer.tops else None
    if field and any(fields.get(blob) != field for blob in layer.bottoms):
        yield f"receptive field: {field}"


def _rate_rows(graph: Graph, solver: Message) -> Iterator[_Row]:
    for layer in graph.layers:
        name = layer.name
        for param in layer.params:
            if param.slot.learned:
                role = param.slot.role + (f" of {param.owner.layer.name}" if param.owner else "")
                rate, decay = rate_and_decay(param, solver)
                numbers = (f"{x:g}" for x in (param.lr_mult, rate, param.decay_mult, decay))
                yield [name, role, _shape(param.shape), *numbers]
                name = ""


def _totals(totals: Totals, style: Style) -> list[str]:
    def shown(total: Total, form: Callable[[int], str]) -> str:
        figure = style.paint(form(total.known), BOLD)
        return figure if total.is_complete else f"at least {figure}" if total.known else "?"

    def exact_and_short(number: int) -> str:
        return _exact(number) + (f" ({short_count(number)})" if number >= 1000 else "")

    return [
        f"Parameters     {shown(totals.params, exact_and_short)}",
        f"Multiply-adds  {shown(totals.multiply_adds, exact_and_short)} for one batch",
        f"Memory         {shown(totals.blob_bytes, short_bytes)} of blobs,"
        f" {shown(totals.param_bytes, short_bytes)} of parameters",
    ]


def _table(columns: tuple[_Column, ...], rows: list[_Row], style: Style) -> Iterator[str]:
    rows = [printable(row) if isinstance(row, str) else list(map(printable, row)) for row in rows]
    cells = [row for row in rows if isinstance(row, list)]
    natural = [
        max([len(column.title), *(width(row[index]) for row in cells)])
        for index, column in enumerate(columns)
    ]
    widths = _fitted(columns, natural, style)

    def line(texts: list[str], color: str | None = None) -> str:
        parts = []
        for index, room in widths.items():
            column, text = columns[index], _cut(texts[index], room)
            padding = " " * (room - width(text))
            text = style.paint(text, color or (DIM if text == "reused" else column.color))
            parts.append(padding + text if column.is_number else text + padding)
        return _GAP.join(parts).rstrip()

    yield line([column.title for column in columns], BOLD)
    yield line(["-" * widths.get(index, 0) for index in range(len(columns))], DIM)
    for row in rows:
        yield f"    {style.paint(row, DIM)}" if isinstance(row, str) else line(row)


def _fitted(columns: tuple[_Column, ...], natural: list[int], style: Style) -> dict[int, int]:
    """The width of each column that is shown. Only a terminal loses anything of usual size."""
    widths = {index: min(room, _WIDEST_COLUMN) for index, room in enumerate(natural)}
    titles = [column.title for column in columns]
    for economy in _ECONOMIES if style.is_terminal else ():
        if sum(widths.values()) + len(_GAP) * (len(widths) - 1) <= style.width:
            break
        if isinstance(economy, int):
            widths |= {i: min(room, economy) for i, room in widths.items() if columns[i].is_name}
        elif economy in titles:
            del widths[titles.index(economy)]
    return widths


def _cut(text: str, room: int) -> str:
    """Names in a net tend to differ at their ends, so the middle goes."""
    if width(text) <= room:
        return text
    keep = (room - 2) // (1 if text.isascii() else 2)
    return f"{text[: keep // 3]}..{text[keep // 3 - keep :]}"
