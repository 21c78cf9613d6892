"""Keeping text from users' files inert when it is printed."""

import unicodedata
from functools import cache


def printable(text: str) -> str:
    """Spell out control characters, line ends, invisible marks and bytes that are not UTF-8."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else _spelt(character) for character in text
    )


def with_help(message: str, help: str | None) -> str:
    """A message, and under it each line of its help."""
    return "\nhelp: ".join(map(printable, [message, *(help.split("\n") if help else ())]))


def _spelt(character: str) -> str:
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def width(text: str) -> int:
    """How many cells of a terminal printable text fills."""
    return len(text) if text.isascii() else sum(map(_cells, text))


@cache
def _cells(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
