"""File patterns, written as in `.gitignore`."""

import re
from collections.abc import Sequence
from pathlib import Path


class Patterns:
    """Patterns that are relative to a folder. A malformed one raises ValueError."""

    def __init__(self, root: Path, lines: Sequence[str] = ()) -> None:
        self.root = root
        self.lines = lines
        self._spec = None
        if lines:
            from pathspec import GitIgnoreSpec  # Slow to import, and most runs have no patterns.

            try:
                self._spec = GitIgnoreSpec.from_lines(lines)
            except re.error as error:
                raise ValueError(error.msg) from error

    def verdict(self, path: Path, *, folder: bool = False) -> bool | None:
        """True if an absolute path matches, False if a `!` pattern takes it back, else None."""
        if self._spec is None:
            return None
        return self._spec.check_file(_relative(path, self.root) + "/" * folder).include

    def match(self, path: Path, *, folder: bool = False) -> bool:
        return bool(self.verdict(path, folder=folder))


def pattern_for(path: Path, root: Path) -> str:
    """A pattern that matches this path."""
    return re.sub(r"[][*?\\]|^[!#]| $", r"\\\g<0>", _relative(path, root))


def _relative(path: Path, root: Path) -> str:
    return path.relative_to(root if path.is_relative_to(root) else path.anchor).as_posix()
