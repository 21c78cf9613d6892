"""A file's text, and places in it."""

import re
from bisect import bisect_right
from functools import cached_property
from typing import NamedTuple


def decode(data: bytes) -> str:
    """Bytes that are not UTF-8 survive as surrogates, so a rewrite loses nothing."""
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


class Source:
    """Text with the path to show for it. As in Caffe, only LF ends a line."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.text = text

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def position(self, offset: int) -> tuple[int, int]:
        """The 1-based line and column (in code points) of an offset."""
        line = bisect_right(self.line_starts, offset)
        return line, offset - self.line_starts[line - 1] + 1

    def line_span(self, line: int) -> "Span":
        """A 1-based line without its line end."""
        start = self.line_starts[line - 1]
        end = self.line_starts[line] - 1 if line < len(self.line_starts) else len(self.text)
        return Span(self, start, end - (end > start and self.text[end - 1] == "\r"))


class Span(NamedTuple):
    """A half-open range of offsets into a source."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.position(self.start)[0]

    @property
    def place(self) -> str:
        """`path:line`, to start a message with."""
        return f"{self.source.path}:{self.line}"
