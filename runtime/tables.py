"""Rows of text, lined up in columns."""

from collections.abc import Iterator, Sequence

from protolint.report.text import width


def aligned(rows: Sequence[Sequence[str]], sides: str) -> Iterator[str]:
    """`sides` has a `<` or a `>` for each column."""
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = []
        for text, side, room in zip(row, sides, widths, strict=True):
            padding = " " * (room - width(text))
            cells.append(text + padding if side == "<" else padding + text)
        yield "  ".join(cells).rstrip()
