"""Standard streams that can no longer be written, such as a closed pipe."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TextIO


def discard(stream: TextIO) -> None:
    """Let later writes succeed, and keep Python from trying again at exit."""
    # A stream that a caller put in the place of a standard one may have no descriptor.
    with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
