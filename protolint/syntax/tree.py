"""The syntax tree. Nodes hold offsets; lines and columns are worked out only for a report."""

from collections.abc import Iterator
from dataclasses import dataclass

from protolint.findings import Finding
from protolint.source import Source


@dataclass(slots=True, eq=False)
class Scalar:
    """`name: text`, with the value as it is spelled: quotes, escapes, sign and all."""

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

    def entries(self, name: str | None = None) -> Iterator["Entry"]:
        """The scalars and blocks in file order, with lists flattened; all, or those of a name."""
        for field in self.fields:
            if name is None or field.name == name:
                if isinstance(field, ValueList):
                    yield from field.items
                else:
                    yield field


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


@dataclass(slots=True, eq=False)
class Tree:
    """All that could be read from a source, and the syntax errors met on the way."""

    source: Source
    root: Block  # Nameless; spans the file.
    comments: list[tuple[int, int]]  # From the `#` to the end of the line, without CR or LF.
    findings: list[Finding]
