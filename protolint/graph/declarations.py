"""Shapes that comments declare for the tops of a layer: `# protolint: shape rois=300,5`."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from protolint.layers.base import Shape
from protolint.schema.message import Message
from protolint.source import Span
from protolint.syntax.tree import Tree

_DIRECTIVE = re.compile(r"#[ \t]*protolint:[ \t]*shapes?\b([^#]*)")
_SIZE = r"(?:\?|0*[1-9][0-9]{0,9})"
# A well-formed item, or else the rest of the comment.
_ITEM = re.compile(rf"(\S+?)\s*=\s*({_SIZE}(?:\s*,\s*{_SIZE})*+)(?!\S)|\S(?:.*\S)?")


class Declaration(NamedTuple):
    span: Span
    layer: Message | None  # None if no layer follows the comment.
    top: str
    shape: Shape | None  # None if the text is malformed.


def declared_shapes(tree: Tree, net: Message) -> dict[Message | None, dict[str, Shape]]:
    """The shape of each declared top, by layer."""
    shapes: dict[Message | None, dict[str, Shape]] = {}
    for declaration in declarations(tree, net):
        if declaration.shape is not None:
            shapes.setdefault(declaration.layer, {})[declaration.top] = declaration.shape
    return shapes


def declarations(tree: Tree, net: Message) -> Iterator[Declaration]:
    """A comment is about the layer that it stands in or after on one line, or else the next."""
    source = tree.source
    if "protolint:" not in source.text:
        return
    places = sorted((layer.block.end, layer.block.start, i) for i, layer in enumerate(net.layer))
    ends = [end for end, _, _ in places]
    for start, end in tree.comments:
        directive = _DIRECTIVE.search(source.text, start, end)
        if directive is None:
            continue
        index = bisect_right(ends, start)
        inside = index < len(places) and places[index][1] < start
        if index and not inside and "\n" not in source.text[ends[index - 1] : start]:
            index -= 1
        layer = net.layer[places[index][2]] if index < len(places) else None
        items = list(_ITEM.finditer(source.text, *directive.span(1)))
        if not items:
            yield Declaration(Span(source, *directive.span()), layer, "", None)
        for item in items:
            shape = _shape(item[2]) if item[2] else None
            yield Declaration(Span(source, *item.span()), layer, item[1] or "", shape)


def _shape(sizes: str) -> Shape:
    return tuple(None if "?" in size else int(size) for size in sizes.split(","))
