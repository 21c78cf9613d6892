"""Working memory, and the two orders in which a blob's axes are stored."""

import threading
import weakref
from bisect import bisect
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

_LINE = 64  # Bytes in a cache line, to which every block is aligned.
_SMALL = 1 << 15  # Below this many bytes malloc is quicker, and it keeps its pages.
_SLABS = 1 << 23, 1 << 28  # The usual sizes. A page costs memory only once it is written.


class Layout(Enum):
    PLAIN = auto()  # Caffe's order.
    SPATIAL = auto()  # (H, W, N, C) for a blob of four axes; any other blob is plain.
    ANY = auto()  # Whichever of the two the first bottom has.


def oriented(array: Array, layout: Layout) -> Array:
    """A view with the axes taken from Caffe's order to the layout's, or back again."""
    return array.transpose(2, 3, 0, 1) if layout is Layout.SPATIAL and array.ndim == 4 else array


def spatial_axis(axis: int, rank: int) -> int:
    """Where one of Caffe's axes lies in the spatial layout."""
    return (axis + 2) % 4 if rank == 4 else axis


def address(array: Array) -> int:
    start: int = array.__array_interface__["data"][0]
    return start


def same_view(array: Array | None, other: Array | None) -> bool:
    """Whether two arrays of one shape are the same elements of memory."""
    if array is other or array is None or other is None:
        return array is other
    return array.strides == other.strides and address(array) == address(other)


def owner(array: Array) -> Array:
    """The array of which this one is a view."""
    return array.base if isinstance(array.base, np.ndarray) else array


class Arena:
    """One thread's memory. A block is free again as soon as the last view of it dies.

    malloc would hand large blocks back to the system, and every pass would pay for their pages
    anew. First fit keeps reusing the lowest addresses, which are also the ones in the cache.
    """

    def __init__(self, smallest: int = _SMALL) -> None:
        self.smallest = smallest  # `empty` leaves fewer bytes than this to malloc.
        self._slabs: list[memoryview] = []
        self._addresses: list[int] = []
        self._holes: list[tuple[int, int, int]] = []  # Slab, start and end, in order.
        self._leases: dict[int, tuple[object, int, int, int]] = {}
        self._expired: deque[object] = deque()  # Any thread may append, at any moment.

    def take(self, size: int, dtype: DTypeLike) -> Array:
        """A flat array of `size` bytes."""
        while self._expired:
            self._free(*self._leases.pop(id(self._expired.pop()))[1:])
        padded = -(-size // _LINE) * _LINE
        slab, start = self._claim(padded)
        # Views stop at an array whose base is no array, so they all keep this one alive.
        block = np.frombuffer(self._slabs[slab][start : start + size], dtype)
        lease = weakref.ref(block, self._expired.append)
        self._leases[id(lease)] = lease, slab, start, start + padded
        return block

    def alias(self, array: Array) -> Array | None:
        """If the array lies in this arena, a view of it that does not keep its block taken."""
        start = address(array)
        for slab, first in zip(self._slabs, self._addresses, strict=False):
            if 0 <= start - first < len(slab):
                return np.ndarray(array.shape, array.dtype, slab, start - first, array.strides)
        return None

    def _claim(self, size: int) -> tuple[int, int]:
        for index, (slab, start, end) in enumerate(self._holes):
            if end - start >= size:
                self._holes[index : index + 1] = [(slab, start + size, end)] * (end - start > size)
                return slab, start
        # Holes of different slabs never merge, so a slab has room for many such blocks.
        wanted = max(_SLABS[0], 32 * size, sum(map(len, self._slabs)))
        memory = np.empty(max(size, min(wanted, _SLABS[1])) + _LINE, np.uint8)
        self._holes.append((len(self._slabs), -address(memory) % _LINE, len(memory)))
        self._addresses.append(address(memory))
        self._slabs.append(memory.data)
        return self._claim(size)

    def _free(self, slab: int, start: int, end: int) -> None:
        holes = self._holes
        first = last = bisect(holes, (slab, start, end))
        if last < len(holes) and holes[last][:2] == (slab, end):
            end = holes[last][2]
            last += 1
        if first and holes[first - 1][::2] == (slab, start):
            first -= 1
            start = holes[first][1]
        holes[first:last] = [(slab, start, end)]


class _Current(threading.local):
    arena: Arena | None = None


_current = _Current()


def draw_on(arena: Arena | None) -> Arena | None:
    """Make `empty` use an arena on this thread. Returns the one that it used before."""
    previous, _current.arena = _current.arena, arena
    return previous


@contextmanager
def drawing_on(arena: Arena | None) -> Iterator[None]:
    previous = draw_on(arena)
    try:
        yield
    finally:
        draw_on(previous)


def empty(shape: Sequence[int], dtype: DTypeLike = np.float32) -> Array:
    """Like `np.empty`, from the running net's memory."""
    size = prod(shape) * (4 if dtype is np.float32 else np.dtype(dtype).itemsize)
    arena = _current.arena
    if arena is None or size < arena.smallest:
        return np.empty(shape, dtype)
    return arena.take(size, dtype).reshape(shape)


def aligned_zeros(shape: Shape) -> Array:
    """Memory of its own that starts on a cache line, so that no vector straddles two."""
    memory = np.zeros(prod(shape) + _LINE // 4, np.float32)
    start = -address(memory) % _LINE // 4
    return memory[start : start + prod(shape)].reshape(shape)


def odd_lines(length: int) -> int:
    """A row's length, padded to an odd number of cache lines. Such rows do not evict each other."""
    floats = _LINE // 4
    return floats * (-(-length // floats) | 1)


def reuse(array: Array) -> Array:
    """Where to write a result of this array's shape: over it, if nothing else needs it."""
    return array if array.flags.writeable else empty(array.shape)


def frozen(array: Array) -> Array:
    """A read-only view, which `reuse` leaves alone."""
    if not array.flags.writeable:
        return array
    view = array.view()
    view.setflags(write=False)
    return view


def constant_array(values: Array, dtype: DTypeLike = np.float32) -> Array:
    """A copy that nothing can change, so that a tape may use it."""
    array = np.array(values, dtype, order="C")
    array.setflags(write=False)
    return array
