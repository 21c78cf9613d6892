"""Finding the files that a layer or a list names."""

import logging
import os
from functools import cache
from pathlib import Path

from protolint.errors import ProtolintError
from protolint.files import find_input

log = logging.getLogger(__name__)


def locate(name: str, named_in: str, what: str) -> Path:
    found = find_input(name, named_in)
    if found is None:
        raise ProtolintError(
            f"cannot find the {what} `{name}` from the working directory or from {named_in}"
        )
    if found != Path(name):
        _announce(name, found)
    return found


def base_folder(first_entry: str, *named_in: str | os.PathLike[str]) -> Path:
    """The folder from which a list's relative paths start, judged by its first entry."""
    for file in named_in:
        found = find_input(first_entry, os.fspath(file))
        if found == Path(first_entry):
            break
        if found is not None:
            _announce(first_entry, found)
            return found.parents[len(Path(first_entry).parts) - 1]
    return Path()


@cache  # Once is enough, however many nets name it.
def _announce(name: str, found: Path) -> None:
    log.warning("`%s` is not in the working directory; using %s", name, found)
