"""The syntax tree. Nodes hold offsets; lines and columns are worked out only for a report."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from protolint.findings import Finding
from protolint.source import Source


@dataclass(slots=True, eq=False)
class Scalar:
    """`name: text`, with the value as it is spelled: quotes, escapes, sign and all.

    Adjacent strings are joined by one space. The text is empty where a syntax error left none.
    """

    name: str
    text: str
    start: int
    value_start: int
    end: int


@dataclass(slots=True, eq=False)
class Block:
    """`name { fields }` or `name < fields >`. `value_start` is the opening bracket."""

    name: str
    fields: list["Field"]
    start: int
    value_start: int
    end: int
    _by_name: dict[str, list["Entry"]] | None = dataclasses.field(default=None, init=False)

    def entries(self, name: str | None = None) -> Iterator["Entry"]:
        """The scalars and blocks in file order, with lists flattened; all, or those of a name."""
        for field in self.fields:
            if name is None or field.name == name:
                if isinstance(field, ValueList):
                    yield from field.items
                else:
                    yield field

    def first(self, name: str, skip: int = 0) -> "Entry | None":
        """The first entry of a name, after skipping that many of them."""
        if self._by_name is None:  # Indexed, since each of many findings may look here.
            self._by_name = {}
            for entry in self.entries():
                self._by_name.setdefault(entry.name, []).append(entry)
        found = self._by_name.get(name, ())
        return found[skip] if skip < len(found) else None


@dataclass(slots=True, eq=False)
class ValueList:
    """`name: [a, b]`. Each item bears the list's name, and starts where its value does."""

    name: str
    items: list["Entry"]
    start: int
    value_start: int
    end: int


Entry = Scalar | Block
Field = Scalar | Block | ValueList


def wrap(name: str, fields: Sequence[Field]) -> Block:
    """A block that is not in the text, around fields that are. Its start and bracket coincide."""
    start = min(field.start for field in fields)
    return Block(name, list(fields), start, start, max(field.end for field in fields))


@dataclass(slots=True, eq=False)
class Tree:
    """All that could be read from a source, and the syntax errors met on the way."""

    source: Source
    root: Block  # Nameless; spans the file.
    comments: list[tuple[int, int]]  # From the `#` to the end of the line, without CR or LF.
    findings: list[Finding]
