"""Colour and width of a terminal."""

import os
from contextlib import suppress
from typing import NamedTuple, TextIO

from protolint.findings import Severity

BOLD, DIM, RED, GREEN, BLUE, CYAN = "1", "2", "31", "32", "1;34", "1;36"
SEVERITY_COLORS = {Severity.ERROR: "1;31", Severity.WARNING: "1;33", Severity.NOTE: "1;32"}


class Style(NamedTuple):
    color: bool = False
    width: int = 120
    is_terminal: bool = False

    @classmethod
    def of(cls, stream: TextIO, color: str = "auto") -> "Style":
        """`color` is "always", "never", or "auto", which heeds NO_COLOR and FORCE_COLOR."""
        is_terminal = stream.isatty()
        if color == "auto":
            capable = is_terminal and os.environ.get("TERM") != "dumb"
            wanted = capable or os.environ.get("FORCE_COLOR", "0") not in ("", "0")
            color = "always" if wanted and not os.environ.get("NO_COLOR") else "never"
        columns = 0
        if is_terminal:
            with suppress(OSError):  # Windows takes NUL for a terminal, but one without a size.
                columns = os.get_terminal_size(stream.fileno()).columns
        return cls(color == "always", max(columns or cls().width, 40), is_terminal)

    def paint(self, text: str, color: str) -> str:
        return f"\x1b[{color}m{text}\x1b[0m" if self.color and text and color else text
