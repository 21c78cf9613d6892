"""A change to a file, as a unified diff."""

import re
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

from protolint.report.style import BOLD, CYAN, GREEN, RED, Style
from protolint.report.text import printable

_WINDOW = 120  # Lines.


class _WindowedMatcher(SequenceMatcher[str]):
    """Compares a stretch at a time, as difflib takes quadratic time on many like layers."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self.old, self.new = old, new

    def get_matching_blocks(self) -> list[Match]:
        blocks: list[Match] = []
        i = j = 0
        while i < len(self.old) and j < len(self.new):
            stretches = self.old[i : i + _WINDOW], self.new[j : j + _WINDOW]
            *found, _ = SequenceMatcher(None, *stretches, autojunk=False).get_matching_blocks()
            # Near the end of a stretch, the right partner of a line may be out of sight.
            found[1:] = [match for match in found[1:] if max(match[:2]) < _WINDOW // 2]
            for a, b, size in found:
                last = blocks[-1] if blocks else None
                if last and (last.a + last.size, last.b + last.size) == (i + a, j + b):
                    blocks[-1] = last._replace(size=last.size + size)
                else:
                    blocks.append(Match(i + a, j + b, size))
            a, b, size = found[-1] if found else (_WINDOW, _WINDOW, 0)
            i, j = i + a + size, j + b + size
        return [*blocks, Match(len(self.old), len(self.new), 0)]


def diff(path: str, before: str, after: str, style: Style) -> str:
    """For a terminal the text is made inert; otherwise it is exact, so that `patch` can use it."""
    name = printable(path) + "\t" * (" " in path)  # The tab tells `patch` where the name ends.
    rows = [style.paint(f"{sign} {name}", BOLD) for sign in ("---", "+++")]
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    for line, color in _hunks(old, new):
        text = line.removesuffix("\n")
        if style.is_terminal:
            text = printable(text.removesuffix("\r").expandtabs(4))
        rows.append(style.paint(text, color))
        if not line.endswith("\n"):
            rows.append("\\ No newline at end of file")
    return "\n".join([*rows, ""])


def _hunks(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    for group in _WindowedMatcher(old, new).get_grouped_opcodes():
        first, last = group[0], group[-1]
        yield f"@@ -{_range(first[1], last[2])} +{_range(first[3], last[4])} @@\n", CYAN
        for tag, old_start, old_end, new_start, new_end in group:
            if tag == "equal":
                yield from ((f" {line}", "") for line in old[old_start:old_end])
            else:
                yield from ((f"-{line}", RED) for line in old[old_start:old_end])
                yield from ((f"+{line}", GREEN) for line in new[new_start:new_end])


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"
