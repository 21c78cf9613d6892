"""Typed messages: a block's values as attributes, with the schema's defaults behind them."""

from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

from protolint.schema.model import MessageType
from protolint.source import Source, Span
from protolint.syntax.tree import Block, Entry

_NOWHERE = Source("", "")


class Message:
    """`conv.num_output` is the value or its default, and `"num_output" in conv` tells which.

    A repeated field is a sequence, an enum is its name, and an unset block is a message of
    defaults. Messages are shared between graphs, so treat them as read-only.
    """

    # Only the fields that were written are in `__dict__`; the defaults are class attributes.
    __slots__ = ("__dict__", "block", "origin")
    descriptor: ClassVar[MessageType]

    def __init__(self, block: Block | None = None, origin: Source = _NOWHERE) -> None:
        self.block = block
        self.origin = origin

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __contains__(self, name: str) -> bool:
        return name in self.__dict__

    def __repr__(self) -> str:
        return f"{self.descriptor.name}({self.__dict__})"

    def where(self, *path: str | int) -> Span:
        """The span of a field, or of the nearest thing to it that was written.

        `layer.where("bottom", 1)`, `layer.where("pooling_param", "pad")`. A block's span is its
        name. An unset block has no place of its own, so start from the layer or the solver.
        """
        entry = self._nearest(path)
        if entry is None:
            return Span(self.origin, 0, 0)
        if isinstance(entry, Block) and entry.start == entry.value_start:  # It has no name to show.
            line_end = self.origin.line_span(self.origin.position(entry.start)[0]).end
            return Span(self.origin, entry.start, max(entry.start, min(entry.end, line_end)))
        if isinstance(entry, Block):
            heading = self.origin.text[entry.start : entry.value_start].rstrip(": \t\r\n")
            return Span(self.origin, entry.start, entry.start + len(heading))
        return Span(self.origin, entry.start, entry.end)

    def where_value(self, *path: str | int) -> Span:
        """Like `where`, for the value alone: what follows the colon, or the brackets."""
        entry = self._nearest(path)
        if entry is None:
            return Span(self.origin, 0, 0)
        return Span(self.origin, entry.value_start, entry.end)

    def _nearest(self, path: tuple[str | int, ...]) -> Entry | None:
        entry: Entry | None = self.block
        for position, name in enumerate(path):
            if isinstance(name, int):
                continue
            following = path[position + 1] if position + 1 < len(path) else 0
            index = following if isinstance(following, int) else 0
            found = entry.first(name, index) if isinstance(entry, Block) else None
            if found is None:
                break
            entry = found
        return entry


class _UnsetBlock:
    """Makes a block's defaults on first use, as message types may contain one another."""

    def __init__(self, name: str, descriptor: MessageType) -> None:
        self.name = name
        self.descriptor = descriptor

    def __get__(self, instance: object, owner: type) -> Message:
        defaults = message_class(self.descriptor)()
        setattr(owner, self.name, defaults)
        return defaults


RESERVED_NAMES = frozenset({*dir(Message), "descriptor"})


@cache
def message_class(descriptor: MessageType) -> type[Message]:
    namespace: dict[str, Any] = {"__slots__": (), "descriptor": descriptor}
    for name, field in descriptor.fields.items():
        if name in RESERVED_NAMES:  # A user's schema may have any name; no spec reads these.
            continue
        if field.repeated:
            namespace[name] = ()
        else:
            namespace[name] = _UnsetBlock(name, field.message) if field.message else field.default
    return type(descriptor.name, (Message,), namespace)
