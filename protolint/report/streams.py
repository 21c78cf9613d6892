"""Standard streams that cannot take all that is written, such as a closed pipe."""

import io
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TextIO


def prepare_output() -> None:
    """Let any text be printed, even if a stream was closed before the start, as by `>&-`."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name) or Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
        setattr(sys, name, stream)


def discard(stream: TextIO) -> None:
    """Let later writes succeed, and keep Python from trying again at exit."""
    # A stream that a caller put in the place of a standard one may have no descriptor.
    with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
