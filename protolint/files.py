"""Finding the files that a prototxt names, and writing files so that nothing is lost."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path


def absolute(path: str | os.PathLike[str]) -> Path:
    """Without `..`, but with symbolic links left as they are."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def find_input(name: str, named_in: str) -> Path | None:
    """Look from the working directory, as Caffe does, then from the file's folder and above."""
    if not name:
        return None
    for folder in (Path(), *Path(named_in).absolute().parents):
        # Unlike Path.exists, this is false for a name that the system refuses.
        if os.path.exists(folder / name):  # noqa: PTH110
            return folder / name
    return None


def read_grammar(name: str) -> str:
    """The text of a file of `grammar/`, such as "forks/ssd.proto"."""
    return Path(import_module("protolint.grammar").__path__[0], name).read_text(encoding="utf-8")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` whole or not at all.

    A symbolic link is followed, and a file that is replaced keeps its mode and owner.
    """
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name[:64]}.{os.getpid()}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            _inherit(temporary, target.stat())
        temporary.replace(target)
    except OSError as error:
        if error.filename in (None, str(temporary), temporary):
            error.filename = os.fspath(path)
        raise
    finally:
        if temporary.exists():
            temporary.unlink()


def _inherit(path: Path, replaced: os.stat_result) -> None:
    if hasattr(os, "chown"):
        with suppress(OSError):  # Only root may give a file away.
            os.chown(path, replaced.st_uid, replaced.st_gid)
    path.chmod(stat.S_IMODE(replaced.st_mode))


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(data)
