"""Holding a tree against the schema: typed messages, and a finding for each field that is wrong."""

from collections.abc import Container
from functools import cache

from protolint.findings import Finding, Label
from protolint.limits import MAX_DIMS, Findings, LimitError
from protolint.schema import mistakes
from protolint.schema.dialects import allows
from protolint.schema.message import RESERVED_NAMES, Message, message_class
from protolint.schema.model import FieldType, MessageType, Schema
from protolint.schema.scalars import read_scalar
from protolint.source import Source, Span
from protolint.syntax.tree import Block, Entry, Field, Scalar, ValueList


@cache
def _required_fields(descriptor: MessageType) -> list[str]:
    return [name for name, field in descriptor.fields.items() if field.required]


class Binder:
    """A field that is wrong is left out of its message, unless its meaning is beyond doubt."""

    def __init__(
        self, source: Source, schema: Schema, dialect: str, layer_types: Container[str]
    ) -> None:
        self.source = source
        self.schema = schema
        self.dialect = dialect
        self.layer_types = layer_types
        self.findings = Findings()
        self.forks: dict[str, Span] = {}  # The first use of each fork that the dialect allows.

    def bind(self, block: Block, descriptor: MessageType) -> Message:
        message = message_class(descriptor)(block, self.source)
        values = message.__dict__
        fields = descriptor.fields
        for node in block.fields:
            name = node.name
            field = fields.get(name)
            if field is None or (field.fork and self._is_misplaced(node, field, descriptor)):
                self._unknown(node, block, descriptor)
            elif field.fork and not self._may_use(field.fork, node, name):
                continue
            elif isinstance(node, ValueList):
                self._bind_list(node, field, message)
            elif (value := self._read(node, field)) is None or name in RESERVED_NAMES:
                continue
            elif name not in values:
                values[name] = [value] if field.repeated else value
            elif field.repeated:
                values[name].append(value)
            elif field.repeated_by_user:
                self.findings.append(mistakes.unread_values(node, self.source))
            else:
                self._repeated(node, message)
        if descriptor.name == "BlobShape" and len(message.dim) > MAX_DIMS:
            raise LimitError(f"this shape has more than {MAX_DIMS} axes", message.where())
        for name in _required_fields(descriptor):
            if block.first(name) is None:
                text = f"`{block.name}` needs `{name}`"
                self.findings.append(Finding(text, message.where(), "missing-field"))
        return message

    def _read(self, node: Entry, field: FieldType) -> object:
        if isinstance(node, Block):
            if field.message is not None:
                return self.bind(node, field.message)
            self.findings.append(mistakes.block_for_scalar(node, field, self.source))
            return None
        if not node.text:  # The parser has reported it.
            return None
        if field.message is not None:
            self.findings.append(mistakes.scalar_for_block(node, field, self.source))
            return None
        try:
            value = read_scalar(field, node.text)
        except (ValueError, OverflowError) as error:
            return self._misspelt(node, field, error)
        if field.enum and value in field.enum.forks:
            return value if self._may_use(field.enum.forks[value], node, value) else None
        return value

    def _misspelt(self, node: Scalar, field: FieldType, error: Exception) -> object:
        finding = mistakes.bad_value(node, field, error, self.source, self.dialect)
        self.findings.append(finding)
        if finding.fix is None or not finding.fix.safe:
            return None
        # Later stages, the lowering too, see the value that was meant.
        node.text = finding.fix.edits[0].text
        return read_scalar(field, node.text)

    def _bind_list(self, node: ValueList, field: FieldType, message: Message) -> None:
        if field.repeated_by_user:
            self.findings.append(mistakes.unread_values(node, self.source))
            return
        if not field.repeated:
            self.findings.append(mistakes.list_for_single(node, self.source))
            return
        if field.message and (first := next(iter(node.items), None)) and isinstance(first, Scalar):
            self._read(first, field)  # `shape: [1, 3, 8, 8]` is one slip.
            return
        if field.message is None and ":" not in self.source.text[node.start : node.value_start]:
            self.findings.append(mistakes.list_without_colon(node, self.source))
        values = [value for item in node.items if (value := self._read(item, field)) is not None]
        if values and node.name not in RESERVED_NAMES:
            message.__dict__.setdefault(node.name, []).extend(values)

    def _is_misplaced(self, node: Field, field: FieldType, descriptor: MessageType) -> bool:
        """A bare word for a fork's string (`engine: CAFFE`) is BVLC's enum in the wrong block."""
        is_word = isinstance(node, Scalar) and node.text.isidentifier()
        inner = (other.message for other in descriptor.fields.values() if other.message)
        return is_word and field.kind == "string" and any(node.name in m.fields for m in inner)

    def _may_use(self, fork: str, node: Field, name: str) -> bool:
        span = mistakes.name_span(node, self.source)
        if allows(self.dialect, fork):
            self.forks.setdefault(fork, span)
            return True
        self.findings.append(mistakes.outside_dialect(f"`{name}`", fork, span))
        return False

    def _unknown(self, node: Field, block: Block, descriptor: MessageType) -> None:
        if not node.name or (isinstance(node, Scalar) and not node.text):
            return  # The parser has reported it.
        own_block = isinstance(node, Block) and node.name.endswith("_param")
        if own_block and self.dialect != "bvlc" and self._is_custom_layer(block, descriptor):
            return  # The layer's type gets the one finding.
        self.findings.append(
            mistakes.unknown_field(node, block, descriptor, self.schema, self.source)
        )

    def _is_custom_layer(self, block: Block, descriptor: MessageType) -> bool:
        kind = block.first("type")
        if not descriptor.name.endswith("LayerParameter") or not isinstance(kind, Scalar):
            return False
        enum = descriptor.fields["type"].enum
        return kind.text.strip("\"'") not in (enum.values if enum else self.layer_types)

    def _repeated(self, node: Entry, message: Message) -> None:
        merged = isinstance(node, Block)
        self.findings.append(
            Finding(
                f"`{node.name}` is given twice, and may be given only once",
                mistakes.name_span(node, self.source),
                "duplicate-field",
                help="put the fields of both in one block" if merged else "remove one of them",
                related=(Label(message.where(node.name), "first given here"),),
            )
        )
