"""Turning the paths of a command line into the files to work on."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from protolint.files import absolute
from protolint.project.patterns import Patterns
from protolint.project.settings import Project
from protolint.source import decode

_SUFFIXES = (".prototxt", ".prototxt.txt")
_NEVER_WALKED = frozenset(
    {".git", ".hg", ".svn", ".tox", ".venv", "__pycache__", "node_modules", "site-packages"}
)


class Found(NamedTuple):
    files: list[str]
    unreadable: list[OSError]  # For the folders inside that could not be listed.


def find_files(paths: Iterable[str], project: Project) -> Found:
    """The files that are named or lie in the named folders, once each, less the excluded ones."""
    found: dict[str, str] = {}
    unreadable = []
    for path in paths:
        files: Iterable[str | OSError]
        if os.path.isdir(path):  # noqa: PTH112 - false for an empty or impossible name
            files = _walk(Path(path), project, _inherited_ignores(absolute(path)))
        else:
            files = [] if project.excludes(path) else [path]
        for file in files:
            if isinstance(file, OSError):
                unreadable.append(file)
            else:
                found.setdefault(os.path.realpath(file), file)
    return Found(list(found.values()), unreadable)


def _walk(folder: Path, project: Project, ignores: list[Patterns]) -> Iterator[str | OSError]:
    here = absolute(folder)
    ignores = [*_read_ignores(here, ".gitignore"), *ignores]
    include = project.config_in(here).include
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        name = entry.name
        if entry.is_dir(follow_symlinks=False):
            if not (
                name in _NEVER_WALKED
                or _ignored(here / name, ignores, folder=True)
                or project.excludes(here / name, folder=True)
            ):
                try:
                    yield from _walk(folder / name, project, ignores)
                except OSError as error:
                    yield error
        elif (
            (name.endswith(_SUFFIXES) or (include and include.match(here / name)))
            and entry.is_file()
            and not _ignored(here / name, ignores, folder=False)
            and not project.excludes(here / name)
        ):
            yield str(folder / name)


def _ignored(path: Path, ignores: list[Patterns], *, folder: bool) -> bool:
    """The nearest file that speaks of a path decides."""
    verdicts = (patterns.verdict(path, folder=folder) for patterns in ignores)
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _inherited_ignores(folder: Path) -> list[Patterns]:
    """Those from above, up to the top of the repository or else the working directory."""
    folders = [folder, *folder.parents]
    top = next((above for above in folders if os.path.exists(above / ".git")), Path.cwd())  # noqa: PTH110
    ignores = []
    for above in folder.parents:
        if above.is_relative_to(top):
            ignores += _read_ignores(above, ".gitignore")
    if folder.is_relative_to(top):
        ignores += _read_ignores(top, ".git/info/exclude")
    # Naming an ignored folder is asking for it.
    return [] if folder != top and _ignored(folder, ignores, folder=True) else ignores


def _read_ignores(folder: Path, name: str) -> list[Patterns]:
    try:
        text = decode((folder / name).read_bytes()).removeprefix("\ufeff")
    except OSError:  # Like git, go on without it.
        return []
    lines = []
    for line in text.splitlines():
        if line and not line.startswith("#"):
            with suppress(ValueError):  # For git, a malformed pattern matches nothing.
                Patterns(folder, [line])
                lines.append(line)
    return [Patterns(folder, lines)] if lines else []
