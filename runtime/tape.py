"""A list of NumPy calls, noted while a pass runs, that later passes repeat.

Working out views and buffers takes Python as long as NumPy needs for a small layer, and other
threads wait for the interpreter's lock meanwhile. A tape has only the calls that compute.
"""

import operator
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .arrays import Arena, Array, drawing_on, owner

T = TypeVar("T")
Calls = list[Callable[[], object]]

_KEYWORD_ONLY = np.maximum, np.minimum  # The ufuncs that insist on `out=`.


class Phase(NamedTuple):
    """The threads meet; one makes the `serial` calls; then each makes those of its lane."""

    serial: Calls
    lanes: Sequence[Calls]


class Lane:
    """What one thread does."""

    def __init__(self, tape: "Tape", arena: Arena) -> None:
        self.tape = tape
        self.arena = arena
        self.intervals: list[Calls] = [[]]  # Between meetings.
        # A repeat has other timing, so no thread may reuse what another has used since they met.
        self._borrowed: list[Array] = []

    def meet(self) -> None:
        self.intervals.append([])
        self._borrowed.clear()

    @contextmanager
    def noting(self) -> Iterator[None]:
        previous, _current.lane = _current.lane, self
        try:
            with drawing_on(self.arena):
                yield
        finally:
            _current.lane = previous

    def note(self, function: Callable[..., object], args: Any, options: dict[str, Any]) -> None:
        # A keyword, or two views of the same memory, would double the time of a small call.
        if (
            isinstance(function, np.ufunc)
            and function not in _KEYWORD_ONLY
            and [*options] == ["out"]
        ):
            args, options = (*args, options["out"]), {}
        fixed = {id(item): item for item in (*args, *options.values())}
        fixed = {key: self._fixed(item) for key, item in fixed.items()}
        options = {name: fixed[id(item)] for name, item in options.items()}
        self.intervals[-1].append(partial(function, *(fixed[id(x)] for x in args), **options))

    def _fixed(self, item: Any) -> Any:
        """The same memory, through views that do not keep the arenas from reusing it."""
        if type(item) in (list, tuple):
            return type(item)(map(self._fixed, item))
        if not isinstance(item, np.ndarray):
            return item
        if not item.size:
            return item.copy()
        if (alias := self.arena.alias(item)) is not None:
            return alias
        for arena in self.tape.arenas:
            if (alias := arena.alias(item)) is not None:
                self._borrowed.append(item)
                return alias
        memory = owner(item)
        if memory.flags.writeable and id(memory) not in self.tape.lasting:
            self.tape.is_kept = False  # A call that is not on the tape made this array.
        return item


class Tape:
    def __init__(
        self, own: Sequence[Arena], arenas: Sequence[Arena], lasting: Collection[Array]
    ) -> None:
        """Each thread draws on one of the `own` arenas.

        Calls may take arrays from any of the `arenas`, `lasting` ones, and read-only constants.
        """
        self.lanes = [Lane(self, arena) for arena in own]
        self.arenas = arenas
        self.lasting = {id(owner(array)) for array in lasting}
        self.is_kept = True  # Once false, nothing more is noted and it must not be repeated.

    def meet(self) -> None:
        for lane in self.lanes:
            lane.meet()

    def finish(self) -> list[Phase]:
        """Meetings with nothing between them become one. The last phase has no lanes."""
        phases: list[Phase] = []
        serial: Calls = []
        for lanes in zip(*(lane.intervals for lane in self.lanes), strict=True):
            if sum(map(bool, lanes)) > 1:
                phases.append(Phase(serial, lanes))
                serial = []
            else:
                serial += max(lanes, key=len)
        self.lanes.clear()  # They refer to the tape, and may hold arrays.
        return [*phases, Phase(serial, ())]


class _Current(threading.local):
    lane: Lane | None = None


_current = _Current()


def current_lane() -> Lane | None:
    return _current.lane


def do(function: Callable[..., T], /, *args: Any, **options: Any) -> T:
    """Call a function now, and again whenever the pass is repeated.

    A repeat drops the result, so the function must write what it computes to its arguments.
    """
    lane = _current.lane
    if lane is None or not lane.tape.is_kept:
        return function(*args, **options)
    lane.note(function, args, options)
    _current.lane = None
    try:
        return function(*args, **options)
    finally:
        _current.lane = lane


def put(target: Array, source: Array | float) -> Array:
    """`target[...] = source`"""
    if target.size:
        do(operator.setitem, target, ..., source)
    return target
