"""The databases behind a Data layer, read as an endless sequence of records."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Protocol

from protolint.errors import ProtolintError
from protolint.extras import require

from .lmdb_reader import LmdbReader

Record = tuple[bytes, bytes]  # Key and value.

_TELLTALE_FILES = {"LMDB": "data.mdb", "LEVELDB": "CURRENT"}


class Database(Protocol):
    path: Path
    count: int | None  # None until it is known.

    def records(self, start: int) -> Iterator[Record]: ...


def open_database(path: Path, backend: str) -> Database:
    found = [name for name, file in _TELLTALE_FILES.items() if (path / file).exists()]
    if not found:
        raise ProtolintError(
            f"{path} is not a database: `source` should name a folder "
            f"that holds a file {_TELLTALE_FILES[backend]}"
        )
    if backend not in found:
        raise ProtolintError(
            f"{path} is not a {backend} database; write `backend: {found[0]}` in `data_param`"
        )
    return LmdbReader(path) if backend == "LMDB" else LevelDbReader(path)


def endless_records(database: Database, start: int) -> Iterator[Record]:
    """The records from a position on, going back to the first after the last."""
    while database.count != 0:
        if database.count is not None:
            start %= database.count
        yield from database.records(start)
        assert database.count is not None
        start = max(start - database.count, 0)
    raise ProtolintError(f"the database {database.path} is empty")


class LevelDbReader:
    """LevelDB locks and rewrites the folder that it opens, so it is given a folder of links."""

    def __init__(self, folder: Path) -> None:
        self.path = folder
        self.count: int | None = None
        self._plyvel = require("plyvel", "reading a LevelDB")
        links = tempfile.mkdtemp(prefix="protolint-")
        weakref.finalize(self, _remove_links, links, os.getpid())
        for file in folder.absolute().iterdir():
            if file.name != "LOCK":
                Path(links, file.name).symlink_to(file)
        try:
            # Open files are mapped, so their number bounds the memory.
            self._database = self._plyvel.DB(links, max_open_files=64, paranoid_checks=True)
        except self._plyvel.Error as error:
            raise self._damaged(error) from None

    def records(self, start: int) -> Iterator[Record]:
        try:
            with self._database.iterator(fill_cache=False, verify_checksums=True) as records:
                seen = sum(1 for _ in islice(records, start))
                for record in records:
                    seen += 1
                    yield record
        except self._plyvel.Error as error:
            raise self._damaged(error) from None
        self.count = seen

    def _damaged(self, error: Exception) -> ProtolintError:
        reason = error.args[0]
        text = reason.decode(errors="replace") if isinstance(reason, bytes) else reason
        return ProtolintError(f"the LevelDB {self.path} is damaged: {text}")


def _remove_links(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # Not in a forked child.
        shutil.rmtree(folder, ignore_errors=True)
