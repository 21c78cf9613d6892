"""Reads an LMDB's records in key order, with plain file reads.

The LMDB library maps the file instead. There a damaged or truncated database kills the process,
every page that was read stays in its memory, and it cannot open one database twice.
"""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from protolint.errors import ProtolintError

_MAGIC = 0xBEEFC0DE
_FORMAT = 1  # That of LMDB 0.9, which Caffe reads and writes.
_BRANCH, _LEAF, _OVERFLOW = 1, 2, 4  # Kinds of page.
_VALUE_ELSEWHERE = 1  # A node's flag: it holds the number of an overflow page.
_DEEPEST = 32
_READ_AHEAD = 1 << 16  # Pages mostly lie in the order of their keys.

_PAGE = struct.Struct("<Q2xHH2x")  # Own number, kind, end of the table of node offsets.
_NODE = struct.Struct("<IHH")  # Value size (or child page), flags (or its high bits), key size.
_META = struct.Struct("<16xII16xI44x6xH24xQQ8xQ")  # The fields of `_Meta`.


class _Meta(NamedTuple):
    magic: int
    format: int
    page_size: int
    depth: int
    entries: int
    root: int
    transaction: int


class LmdbReader:
    def __init__(self, folder: Path) -> None:
        self.path = folder
        self._file = folder / "data.mdb"
        with self._file.open("rb", buffering=0) as file:
            self._size = os.fstat(file.fileno()).st_size
            first = self._read_meta(file, 0)
            second = self._read_meta(file, first.page_size)
        self._meta = max(first, second, key=lambda meta: meta.transaction)
        self.count: int | None = self._meta.entries
        # The last few pages may be free ones that were never written.
        if self._meta.entries and self._meta.root >= self._size // self._meta.page_size:
            raise self._truncated()

    def records(self, start: int) -> Iterator[tuple[bytes, bytes]]:
        """The keys and values from the record numbered `start` to the last."""
        seen = 0
        with self._file.open("rb", buffering=_READ_AHEAD) as file:
            try:
                for page, nodes in self._leaves(file, self._meta.root, self._meta.depth):
                    for node in nodes[max(start - seen, 0) :]:
                        yield self._record(file, page, node)
                    seen += len(nodes)
                    if seen > self._meta.entries:
                        break
            except struct.error:
                raise self._damaged(f"a page near record {seen} cannot be read") from None
        if seen != self._meta.entries:
            raise self._damaged(f"it does not hold the {self._meta.entries} records that it lists")

    def _leaves(
        self, file: BinaryIO, number: int, depth: int
    ) -> Iterator[tuple[bytes, tuple[int, ...]]]:
        page = self._read(file, number * self._meta.page_size, self._meta.page_size)
        own_number, kind, table_end = _PAGE.unpack_from(page)
        expected = _BRANCH if depth > 1 else _LEAF
        if own_number != number or kind != expected or table_end < _PAGE.size + 2:
            raise self._damaged(f"page {number} is not what the index says")
        nodes = struct.unpack_from(f"<{(table_end - _PAGE.size) // 2}H", page, _PAGE.size)
        if kind == _LEAF:
            yield page, nodes
            return
        for node in nodes:
            low, high, _ = _NODE.unpack_from(page, node)
            yield from self._leaves(file, high << 32 | low, depth - 1)

    def _record(self, file: BinaryIO, page: bytes, node: int) -> tuple[bytes, bytes]:
        size, flags, key_size = _NODE.unpack_from(page, node)
        key_end = node + _NODE.size + key_size
        key = page[node + _NODE.size : key_end]
        if not flags & _VALUE_ELSEWHERE:
            return key, page[key_end : key_end + size]
        (number,) = struct.unpack_from("<Q", page, key_end)
        offset = number * self._meta.page_size
        if _PAGE.unpack(self._read(file, offset, _PAGE.size))[:2] != (number, _OVERFLOW):
            raise self._damaged(f"page {number} is not what the index says")
        return key, self._read(file, offset + _PAGE.size, size)

    def _read_meta(self, file: BinaryIO, offset: int) -> _Meta:
        meta = _Meta(*_META.unpack(self._read(file, offset, _META.size)))
        if meta.magic != _MAGIC or meta.format != _FORMAT:
            raise self._damaged("data.mdb does not start as a 64-bit LMDB 0.9 file does")
        if not _META.size <= meta.page_size <= 1 << 16 or meta.depth > _DEEPEST:
            raise self._damaged("its header is wrong")
        return meta

    def _read(self, file: BinaryIO, offset: int, size: int) -> bytes:
        if offset + size > self._size:
            raise self._truncated()
        file.seek(offset)
        return file.read(size)

    def _truncated(self) -> ProtolintError:
        return self._damaged(f"data.mdb ends early, at {self._size:,} bytes")

    def _damaged(self, reason: str) -> ProtolintError:
        return ProtolintError(f"the LMDB {self.path} is damaged: {reason}")
