"""The outline and the folding ranges. Both come from the tree as it is written."""

from collections.abc import Iterator
from itertools import groupby

from lsprotocol import types

from protolint.lsp.blobs import LAYER_FIELDS
from protolint.lsp.cursor import blocks_of, layer_field, layer_type, string_of
from protolint.lsp.workspace import Snapshot
from protolint.report.text import printable
from protolint.syntax.tree import Block, Scalar


def symbols(snapshot: Snapshot) -> list[types.DocumentSymbol]:
    """A symbol for each layer and each other top-level field."""
    return list(_symbols_in(snapshot, snapshot.analysis.document.tree.root))


def flat_symbols(snapshot: Snapshot) -> list[types.SymbolInformation]:
    return [
        types.SymbolInformation(types.Location(snapshot.uri, found.range), found.name, found.kind)
        for symbol in symbols(snapshot)
        for found in (symbol, *(symbol.children or ()))
    ]


def _symbols_in(snapshot: Snapshot, block: Block) -> Iterator[types.DocumentSymbol]:
    lines = snapshot.lines
    for node in block.entries():
        name, kind, children = node.name, types.SymbolKind.Property, None
        selected = node.start, min(node.start + len(name), node.end)
        if isinstance(node, Scalar):
            detail = node.text
        elif node.name in LAYER_FIELDS:
            kind, detail = types.SymbolKind.Class, _layer_detail(node)
            name_node = layer_field(node, "name")
            if name_node and (written := string_of(name_node)):
                name, selected = written, (name_node.value_start, name_node.end)
        else:
            kind, detail = types.SymbolKind.Struct, ""
            children = list(_symbols_in(snapshot, node))
        yield types.DocumentSymbol(
            printable(name).strip() or "(unnamed)",  # The protocol forbids a blank name.
            kind,
            lines.range(node.start, node.end),
            lines.range(*selected),
            printable(detail) or None,
            children=children,
        )


def _layer_detail(layer: Block) -> str:
    """The type, and the phase that tells two layers of one name apart: Data TRAIN."""
    rules = (rule for rule in blocks_of(layer) if rule.name == "include")
    phases = [node.text for rule in rules if isinstance(node := rule.first("phase"), Scalar)]
    return " ".join([layer_type(layer), *phases])


def folds(snapshot: Snapshot) -> list[types.FoldingRange]:
    """Each block, up to the line of its closing bracket, and each run of comment lines."""
    tree, lines = snapshot.analysis.document.tree, snapshot.lines
    ranges = []
    blocks = list(blocks_of(tree.root))
    while blocks:
        block = blocks.pop()
        first, last = lines.line(block.start), lines.line(block.end) - 1
        if first < last:
            ranges.append(types.FoldingRange(first, last))
            blocks += blocks_of(block)
    comments = [lines.line(start) for start, _ in tree.comments if lines.starts_line(start)]
    for _, run in groupby(enumerate(comments), lambda numbered: numbered[1] - numbered[0]):
        numbers = [line for _, line in run]
        if len(numbers) > 1:
            kind = types.FoldingRangeKind.Comment
            ranges.append(types.FoldingRange(numbers[0], numbers[-1], kind=kind))
    return sorted(ranges, key=lambda fold: fold.start_line)
