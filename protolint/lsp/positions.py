"""Offsets into a text, to and from the protocol's lines and code units."""

import re
from bisect import bisect_right
from functools import cached_property

from lsprotocol import types

# The protocol ends a line at a lone CR, which Caffe does not, and at nothing else that
# `str.splitlines` knows.
_LINE_END = re.compile(r"\r\n?|\n")
# For each encoding, the characters that take more than one code unit.
_WIDE = {"utf-8": re.compile(r"[^\x00-\x7f]"), "utf-16": re.compile(r"[\U00010000-\U0010ffff]")}


class LineIndex:
    """Each conversion is a few binary searches, however long the line."""

    def __init__(self, text: str, encoding: str = "utf-16") -> None:
        self.text = text
        self.encoding = encoding

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in _LINE_END.finditer(self.text))]

    @cached_property
    def _after_wide(self) -> tuple[list[int], list[int]]:
        """The offset just after each wide character, and the same place in code units."""
        offsets, units = [0], [0]
        if self.encoding in _WIDE and not self.text.isascii():
            for match in _WIDE[self.encoding].finditer(self.text):
                width = 2
                if self.encoding == "utf-8":
                    width = len(match[0].encode("utf-8", "surrogatepass"))
                units.append(units[-1] + match.start() - offsets[-1] + width)
                offsets.append(match.end())
        return offsets, units

    def _units_before(self, offset: int) -> int:
        offsets, units = self._after_wide
        index = bisect_right(offsets, offset) - 1
        return units[index] + offset - offsets[index]

    def line(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset) - 1

    def line_start(self, offset: int) -> int:
        return self._line_starts[self.line(offset)]

    def starts_line(self, offset: int) -> bool:
        """Whether only indentation comes before an offset."""
        return not self.text[self.line_start(offset) : offset].strip()

    def position(self, offset: int) -> types.Position:
        line = self.line(offset)
        column = self._units_before(offset) - self._units_before(self._line_starts[line])
        return types.Position(line, column)

    def range(self, start: int, end: int) -> types.Range:
        return types.Range(self.position(start), self.position(end))

    def offset(self, position: types.Position) -> int:
        """Past a line's end is its end, and inside a character is its start."""
        if position.line >= len(self._line_starts):
            return len(self.text)
        start = self._line_starts[position.line]
        line_end = _LINE_END.search(self.text, start)
        offsets, units = self._after_wide
        wanted = self._units_before(start) + position.character
        index = bisect_right(units, wanted)
        offset = offsets[index - 1] + wanted - units[index - 1]
        if index < len(offsets):
            offset = min(offset, offsets[index] - 1)
        return min(offset, line_end.start() if line_end else len(self.text))
