"""Small pieces that messages are made of."""

from collections.abc import Iterable

_LONGEST_QUOTE = 60


def quoted(text: str) -> str:
    """Text from a file, in backticks, cut short if it is long."""
    return f"`{text[:_LONGEST_QUOTE]}...`" if len(text) > _LONGEST_QUOTE + 3 else f"`{text}`"


def listed(items: Iterable[str], conjunction: str = "and") -> str:
    *others, last = items
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def squashed(name: str) -> str:
    """A name without what people most often get wrong: case and underscores."""
    return name.replace("_", "").lower()


def closest(name: str, known: Iterable[str], cutoff: float = 0.75) -> str | None:
    """The known name that `name` is most likely a slip for."""
    from difflib import get_close_matches  # Not needed for a clean file.

    if len(name) > 200:  # Matching is quadratic.
        return None
    by_key = {squashed(candidate): candidate for candidate in known}
    matches = get_close_matches(squashed(name), by_key, 1, cutoff)
    return by_key[matches[0]] if matches else None


def shape_text(shape: Iterable[int | None] | None) -> str:
    """(64, 20, ?, ?)"""
    if shape is None:
        return "?"
    return f"({', '.join('?' if size is None else str(size) for size in shape)})"
