"""What stands at an offset in a tree, and what the schema says of it."""

from collections.abc import Iterator
from dataclasses import dataclass

from protolint.analysis import Analysis
from protolint.schema.model import FieldType, MessageType
from protolint.schema.scalars import read_string
from protolint.syntax.tree import Block, Entry, Field, Scalar, ValueList


@dataclass(slots=True)
class Cursor:
    blocks: list[Block]  # Those whose brackets enclose it, from the root inwards.
    message: MessageType | None  # The type of the innermost; None if the schema has no such block.
    node: Field | None  # The field of that block that it touches; in a list, the item.
    on_name: bool

    @property
    def field(self) -> FieldType | None:
        return self.message.fields.get(self.node.name) if self.message and self.node else None


def locate(root: Block, message: MessageType | None, offset: int) -> Cursor:
    blocks = [root]
    while True:
        node = _touched(blocks[-1].fields, offset)
        if isinstance(node, ValueList):
            node = _touched(node.items, offset) or node
        if not (isinstance(node, Block) and node.value_start < offset < node.end):
            name_end = min(node.start + len(node.name), node.value_start) if node else -1
            on_name = node is not None and node.start < name_end and offset <= name_end
            return Cursor(blocks, message, node, on_name)
        field = message.fields.get(node.name) if message else None
        message = field.message if field else None
        blocks.append(node)


def cursor_in(analysis: Analysis, offset: int) -> Cursor:
    document = analysis.document
    message = None if document.kind == "other" else document.message.descriptor
    return locate(document.tree.root, message, offset)


def _touched(fields: list[Field] | list[Entry], offset: int) -> Field | None:
    return next((node for node in reversed(fields) if node.start <= offset <= node.end), None)


def string_of(node: Field | None) -> str | None:
    """The value of a string field, if it is one and can be read."""
    try:
        return read_string(node.text) if isinstance(node, Scalar) else None
    except ValueError:
        return None


def blocks_of(block: Block) -> Iterator[Block]:
    return (entry for entry in block.entries() if isinstance(entry, Block))


def layer_field(layer: Block, name: str) -> Entry | None:
    """A layer's `name` or `type`, which V0 keeps one block further in."""
    inner = layer.first("layer")
    return (inner if isinstance(inner, Block) else layer).first(name)


def layer_type(layer: Block) -> str:
    """As it is written: a string, or V1's bare name."""
    node = layer_field(layer, "type")
    return (string_of(node) or node.text.strip("\"'")) if isinstance(node, Scalar) else ""
