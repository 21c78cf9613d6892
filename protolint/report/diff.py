"""A change to a file, as a unified diff."""

import re
from difflib import unified_diff

from protolint.report.style import BOLD, CYAN, GREEN, RED, Style
from protolint.report.text import printable

_COLORS = {"+": GREEN, "-": RED, "@": CYAN}


def diff(path: str, before: str, after: str, style: Style) -> str:
    """For a terminal the text is made inert; otherwise it is exact, so that `patch` can use it."""
    name = printable(path)
    name += "\t" * (" " in name)  # The tab tells `patch` where a name with spaces ends.
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    rows = []
    for number, line in enumerate(unified_diff(old, new, name, name)):
        text = line.removesuffix("\n")
        if style.is_terminal:
            text = printable(text.removesuffix("\r").expandtabs(4))
        rows.append(style.paint(text, BOLD if number < 2 else _COLORS.get(line[0], "")))
        if not line.endswith("\n"):
            rows.append("\\ No newline at end of file")
    return "\n".join([*rows, ""])
