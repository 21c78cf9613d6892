"""Applying fixes to a text."""

from bisect import bisect_left
from collections.abc import Iterable

from protolint.findings import Edit, Fix


def line_end(text: str) -> str:
    """The line end that most lines of a text have."""
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def with_line_ends(replacement: str, newline: str) -> str:
    return replacement if "\r" in replacement else replacement.replace("\n", newline)


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """The edits must not overlap. Lines that they add end as the text's own do."""
    newline = line_end(text)
    pieces: list[str] = []
    position = 0
    for start, end, replacement in sorted(edits, key=lambda edit: edit[:2]):
        pieces += (text[position:start], with_line_ends(replacement, newline))
        position = end
    return "".join([*pieces, text[position:]])


def compatible(fixes: Iterable[Fix]) -> list[Fix]:
    """Fixes that can be applied together. Of two that clash, the later waits for the next round."""
    taken: list[Edit] = []  # Sorted.
    chosen = []
    for fix in fixes:
        if fix.edits and not any(_clashes(edit, taken) for edit in fix.edits):
            chosen.append(fix)
            for edit in fix.edits:
                taken.insert(bisect_left(taken, edit), edit)
    return chosen


def _clashes(edit: Edit, taken: list[Edit]) -> bool:
    index = bisect_left(taken, edit)
    return any(
        other.start == edit.start or (other.start < edit.end and edit.start < other.end)
        for other in taken[max(index - 1, 0) : index + 1]
    )
