"""Edits that rules offer. None of them is safe: each changes what a net computes."""

import re
from collections.abc import Iterable

from protolint.findings import Edit, Fix
from protolint.schema.message import Message
from protolint.source import Span
from protolint.wording import quoted

_SEPARATOR = re.compile(r"[ \t]*[,;]?[ \t]*")


def unsafe(title: str, edits: Iterable[Edit | None]) -> Fix | None:
    """None unless every edit can be made."""
    wanted = list(edits)
    possible = tuple(edit for edit in wanted if edit is not None)
    return Fix(title, possible, safe=False) if len(possible) == len(wanted) else None


def whole(message: Message, *path: str | int) -> Span:
    """A field from its name to the end of its value."""
    return message.where(*path)._replace(end=message.where_value(*path).end)


def set_field(message: Message, field: str, value: str) -> Edit | None:
    """Give a field this value or block, adding the field if it is not written."""
    block = message.block
    if block is None:
        return None
    if entry := block.first(field):
        return Edit(entry.value_start, entry.end, value)
    text = message.origin.text
    line = f"{field} {value}" if value.startswith("{") else f"{field}: {value}"
    if not block.name:  # The file itself.
        return Edit(len(text), len(text), ("" if text.endswith("\n") else "\n") + line + "\n")
    closing = block.end - 1
    if block.start == block.value_start or text[closing] not in "}>":  # Legacy, or damaged.
        return None
    margin = _margin(text, closing)
    if margin is not None and block.fields:
        indent = _margin(text, block.fields[0].start) or margin + "  "
        return Edit(closing - len(margin), closing - len(margin), f"{indent}{line}\n")
    return Edit(closing, closing, ("" if text[closing - 1] == " " else " ") + line + " ")


def set_nested(layer: Message, block: str, field: str, value: str) -> Edit | None:
    """Like `set_field`, for a field of one of a layer's blocks."""
    if block in layer:
        return set_field(getattr(layer, block), field, value)
    return set_field(layer, block, f"{{ {field}: {value} }}")


def remove_field(message: Message, field: str) -> Edit | None:
    """Remove a field that is written once, and its line if nothing else is on it."""
    source, start, end = whole(message, field)
    text = source.text
    if not text.startswith(field, start):  # It was lowered from legacy syntax.
        return None
    separator = _SEPARATOR.match(text, end)
    end = separator.end() if separator else end
    margin = _margin(text, start)
    if margin is not None and text.startswith(("\n", "\r\n"), end):
        return Edit(start - len(margin), text.index("\n", end) + 1, "")
    return Edit(start, end, "")


def rename(message: Message, field: str, index: int, name: str) -> Edit | None:
    """Replace a string. None if the new one would need escapes."""
    span = message.where_value(field, index)
    if field not in message or not name or not name.isprintable() or '"' in name or "\\" in name:
        return None
    return Edit(span.start, span.end, f'"{name}"')


def rename_layer(layer: Message, name: str) -> Fix | None:
    return unsafe(f"Rename to {quoted(name)}", [rename(layer, "name", 0, name)])


def _margin(text: str, offset: int) -> str | None:
    """The indentation before an offset, if nothing else stands before it on its line."""
    start = offset
    while start and text[start - 1] in " \t":
        start -= 1
    return text[start:offset] if start == 0 or text[start - 1] == "\n" else None
