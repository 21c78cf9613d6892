"""List files: one image and its label a line, or one HDF5 file a line."""

import codecs
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from protolint.errors import ProtolintError

_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,9})(?:\.0*)?")
_LONGEST_LINE = 8192  # Twice the longest path; a file with more is not a list.


class ListError(ProtolintError):
    def __init__(self, path: str | os.PathLike[str], line: int, message: str) -> None:
        super().__init__(f"{path}:{line}: {message}")


class ImageEntry(NamedTuple):
    line: int
    path: str
    label: int | None  # None if the line holds only a path.


def list_lines(path: str | os.PathLike[str]) -> Iterator[tuple[int, str]]:
    """The number and the trimmed text of each line that is not blank."""
    with Path(path).open(encoding="utf-8-sig", errors="surrogateescape") as file:
        if file.buffer.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):  # type: ignore[attr-defined]
            raise ListError(path, 1, "the list is in UTF-16; save it as UTF-8")
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
            if "\0" in line or len(line) == _LONGEST_LINE:
                raise ListError(path, number, "this is not a text file with one entry a line")
            if text := line.strip():
                yield number, text


def image_entries(path: str | os.PathLike[str]) -> Iterator[ImageEntry]:
    """The entries of an image list. The label is the last word, so a path may hold spaces."""
    for number, text in list_lines(path):
        *name, word = text.rsplit(maxsplit=1)
        if not name:
            yield ImageEntry(number, word, None)
        elif label := _WHOLE_NUMBER.fullmatch(word):
            yield ImageEntry(number, name[0], int(label[1]))
        else:
            raise ListError(
                path,
                number,
                f"the label `{word[:40]}` is not a whole number; a line is `PATH LABEL`",
            )
