"""Printing a tree in the style of Caffe's own models.

The tree becomes lines that remember where in the source they came from, and comments and blank
lines are then placed by those offsets alone. So a tree whose fields were moved prints as well.
"""

import re
from bisect import bisect_left
from collections.abc import Container
from dataclasses import dataclass

from protolint.syntax.edits import line_end
from protolint.syntax.tree import Block, Field, Scalar, Tree, ValueList

_INDENT = "  "
_WIDTH = 80  # A block that was written on one line stays so only if it fits.
_NEVER_ON_ONE_LINE = ("layer", "layers")

_VALUE_PART = re.compile(r"""#.*|"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|[^\s#"']+""")
_GAP = re.compile(r"\n[^\S\n]*\n\s*")


@dataclass(slots=True, eq=False)
class _Line:
    depth: int
    text: str
    start: int | None  # None if no comment can belong to it.
    end: int
    opens: bool = False
    closes: bool = False
    trailing: str = ""


def format_tree(tree: Tree, verbatim: Container[Field] = ()) -> str:
    """The text of a tree without syntax errors. Top-level `verbatim` fields keep their layout."""
    text = tree.source.text
    layout = _Layout(text)
    comments = tree.comments
    copied: list[tuple[int, int]] = []
    for field in tree.root.fields:
        if field in verbatim:
            layout.lines.append(_Line(0, text[field.start : field.end], field.start, field.end))
            copied.append((field.start, field.end))
        else:
            layout.add_top(field)
    if copied:
        copied.sort()
        comments = [comment for comment in comments if not _within(copied, comment[0])]
    return _join(layout.lines, comments, text)


def _within(ranges: list[tuple[int, int]], offset: int) -> bool:
    index = bisect_left(ranges, (offset, 0))
    return index > 0 and offset < ranges[index - 1][1]


class _Layout:
    """Breaks fields into lines.

    When one line of the source becomes many, only the first is `anchored` to it, so that a comment
    at its end stays with the heading of the block that it describes.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.lines: list[_Line] = []

    def add_top(self, field: Field) -> None:
        first = len(self.lines)
        self.add(field, 0, anchored=True)
        for line in self.lines[first:]:
            if line.start is not None and line.start < field.start:
                line.start = None  # Taken from a dropped layer, whose comments go above this one.

    def add(self, field: Field, depth: int, *, anchored: bool, item: bool = False) -> None:
        start = field.start if anchored else None
        heading = "" if item else _heading(field)
        if isinstance(field, Scalar):
            self._add_scalar(field, depth, heading, start)
            return
        # A block that the lowering of old syntax made up has no brackets in the source.
        written = self.text.startswith(("{", "<", "["), field.value_start)
        one_line = written and self.text.find("\n", field.start, field.end) < 0
        if one_line and (value := _on_one_line(field, depth, anchored)):
            self.lines.append(_Line(depth, heading + value, start, field.end))
            return
        brackets = "{}" if isinstance(field, Block) else "[]"
        end = field.end if one_line else field.value_start + 1
        self.lines.append(_Line(depth, heading + brackets[0], start, end, opens=True))
        anchored = anchored and not one_line
        if isinstance(field, Block):
            for child in field.fields:
                self.add(child, depth + 1, anchored=anchored)
        else:
            self._add_items(field, depth + 1, anchored)
        start = field.end - 1 if anchored and written else None
        self.lines.append(_Line(depth, brackets[1], start, field.end, closes=True))

    def _add_scalar(self, scalar: Scalar, depth: int, heading: str, start: int | None) -> None:
        """Adjacent strings keep their line breaks."""
        value, written = _value(scalar.text), self.text[scalar.value_start : scalar.end]
        if "\n" not in written or value[0] not in "\"'" or _value(written) != value:
            self.lines.append(_Line(depth, heading + value, start, scalar.end))
            return
        offset = scalar.value_start
        for number, row in enumerate(written.split("\n")):
            parts = [part for part in _VALUE_PART.finditer(row) if part[0][0] != "#"]
            if number == 0:
                end = offset + parts[-1].end()
                self.lines.append(_Line(depth, heading + _value(row), start, end))
            elif parts:
                first, last = offset + parts[0].start(), offset + parts[-1].end()
                self.lines.append(_Line(depth + 2, _value(row), first, last))
            offset += len(row) + 1

    def _add_items(self, values: ValueList, depth: int, anchored: bool) -> None:
        """Scalars that shared a line still do."""
        rows: list[list[Scalar | Block]] = []
        for item in values.items:
            last = rows[-1][-1] if rows else None
            scalars = isinstance(item, Scalar) and isinstance(last, Scalar)
            if last and scalars and self.text.find("\n", last.start, item.end) < 0:
                rows[-1].append(item)
            else:
                rows.append([item])
        for row in rows:
            if len(row) == 1:
                self.add(row[0], depth, anchored=anchored, item=True)
            else:
                start = row[0].start if anchored else None
                self.lines.append(_Line(depth, ", ".join(map(_flat, row)), start, row[-1].end))
            if row is not rows[-1]:
                self.lines[-1].text += ","


def _heading(field: Field) -> str:
    return f"{field.name} " if isinstance(field, Block) else f"{field.name}: "


def _on_one_line(field: Block | ValueList, depth: int, anchored: bool) -> str | None:
    """The value of a field that was written on one line, if it may stay so."""
    if isinstance(field, ValueList) and all(isinstance(item, Scalar) for item in field.items):
        return _flat(field)
    if isinstance(field, Block) and not field.fields:
        return "{}"
    if not anchored or field.name in _NEVER_ON_ONE_LINE:
        return None
    value = _flat(field)
    return value if len(_INDENT * depth + _heading(field) + value) <= _WIDTH else None


def _flat(field: Field) -> str:
    if isinstance(field, Scalar):
        return _value(field.text)
    if isinstance(field, ValueList):
        return f"[{', '.join(map(_flat, field.items))}]"
    inside = " ".join(_heading(child) + _flat(child) for child in field.fields)
    return f"{{ {inside} }}" if inside else "{}"


def _value(text: str) -> str:
    """A value as it is spelled, but in double quotes where that needs no escape."""
    parts = (part for part in _VALUE_PART.findall(text) if part[0] != "#")
    return " ".join(
        f'"{part[1:-1]}"' if part[0] == "'" and '"' not in part else part for part in parts
    )


def _place(
    lines: list[_Line], comments: list[tuple[int, int]], text: str
) -> dict[_Line | None, list[tuple[int, str]]]:
    """Put comments at the ends of lines, and return those that go above each line or at the end."""
    anchored = [line for line in lines if line.start is not None]
    anchored.sort(key=lambda line: line.start or 0)
    starts = [line.start or 0 for line in anchored]
    above: dict[_Line | None, list[tuple[int, str]]] = {}
    for start, end in comments:
        comment = text[start:end].rstrip(" \t\r")
        index = bisect_left(starts, start)
        owner = anchored[index] if index < len(anchored) else None
        if index:
            previous = anchored[index - 1]
            if start < previous.end:
                owner = previous
            elif text.rfind("\n", previous.end, start) < 0:
                previous.trailing = f"  {comment}"
                continue
        above.setdefault(owner, []).append((start, comment))
    return above


def _join(lines: list[_Line], comments: list[tuple[int, int]], text: str) -> str:
    above = _place(lines, comments, text)
    after_gap = {match.end() for match in _GAP.finditer(text)}
    rows: list[str] = []
    at_top = True  # Of the file or of a block, where no blank line goes.
    for line in (*lines, None):
        depth = line.depth + line.closes if line else 0
        for start, comment in above.get(line, ()):
            if start in after_gap and not at_top:
                rows.append("")
            rows.append(_INDENT * depth + comment)
            at_top = False
        if line is None:
            break
        if line.start in after_gap:
            after_gap.remove(line.start)
            if not at_top and not line.closes:
                rows.append("")
        rows.append(_INDENT * line.depth + line.text + line.trailing)
        at_top = line.opens
    return line_end(text).join([*rows, ""])
