"""The threads of a net. Each calls single-threaded BLAS on its own share of the work."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import count, pairwise
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from .arrays import Arena, draw_on
from .tape import Phase, Tape, current_lane

T = TypeVar("T")
R = TypeVar("R")

# Elements for one call of NumPy. Smaller blocks suit the cache better, but after each call a thread
# needs the interpreter's lock, and finding it taken costs as much as 100,000 additions.
BLOCK = 1 << 18
_UFUNC_BUFFER = 1024  # Elements. NumPy copies rows shorter than its buffer before it works on them.
_MOST_THREADS = 8  # By default. Beyond this they mostly wait for the interpreter's lock.
_WORTH_A_THREAD = 70_000  # Elements of a simple pass that take as long as waking a thread.


@cache
def blas_libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")


def default_threads() -> int:
    """As many as BLAS would use, which heeds CPU affinity and OMP_NUM_THREADS."""
    counts = [library["num_threads"] for library in blas_libraries().info()]
    return min(_MOST_THREADS, max(counts, default=os.cpu_count() or 1))


class _Abandoned(Exception):
    """Another thread has failed, so what this one waits for will never come."""


class _Current(threading.local):
    team: "Team | None" = None  # Set while the other threads are free to help.


_current = _Current()


class _Member:
    """One thread's arena and queues. Queues hand over work several times as fast as futures."""

    def __init__(self, rank: int, size: int) -> None:
        self.rank = rank
        self.arena = Arena()
        self.tasks: SimpleQueue[Callable[[], BaseException | None] | None] = SimpleQueue()
        self.outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
        self.mail: list[SimpleQueue[Any]] = [SimpleQueue() for _ in range(size)]  # By sender.
        self.gate: SimpleQueue[object] = SimpleQueue()  # Opens each phase of a tape.

    def wait(self) -> None:
        if self.gate.get() is _Abandoned:
            raise _Abandoned

    def serve(self) -> None:
        draw_on(self.arena)
        np.seterr(all="ignore")
        np.setbufsize(_UFUNC_BUFFER)
        while task := self.tasks.get():
            outcome = task()
            del task  # It holds arrays, and the team.
            self.outcomes.put(outcome)
            del outcome


def _stop(helpers: list[_Member]) -> None:
    for helper in helpers:
        helper.tasks.put(None)


class Team:
    """The calling thread and its helpers."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._members: list[_Member] = []
        self._process: int | None = None  # In which the helpers run: none survives a fork.

    @contextmanager
    def working(self) -> Iterator[None]:
        """Inside, `empty` and `parallel` use this team."""
        if self._process != os.getpid():
            self._recruit()
        # `ThreadpoolController.limit` would cost as much as a small net's whole pass.
        pools = [
            (x, n) for x in blas_libraries().lib_controllers if (n := x.get_num_threads()) != 1
        ]
        team, arena = _current.team, draw_on(self._members[0].arena)
        try:
            _current.team = self
            for library, _ in pools:
                library.set_num_threads(1)
            with np.errstate(all="ignore"):
                np.setbufsize(_UFUNC_BUFFER)  # Until the errstate ends.
                yield
        finally:
            _current.team = team
            draw_on(arena)
            for library, threads in pools:
                library.set_num_threads(threads)

    def run(self, task: Callable[[int], None]) -> None:
        """Call `task(rank)` on every thread at once. Call it inside `working`."""
        if lane := current_lane():
            lane.tape.meet()
            self._run(partial(_on_tape, lane.tape, task))
            lane.tape.meet()
        else:
            self._run(task)

    def repeat(self, phases: Sequence[Phase]) -> None:
        """Make the calls of a finished tape."""
        arrivals = count(1)

        def work(rank: int) -> None:
            for index, (serial, lanes) in enumerate(phases[:-1]):
                # The last thread to arrive is awake, so it takes the serial calls.
                if index and next(arrivals) % self.size:
                    self._members[rank].wait()
                elif index:
                    _call_all(serial)
                    for member in self._members:
                        if member.rank != rank:
                            member.gate.put(None)
                _call_all(lanes[rank])

        previous, _current.team = _current.team, None
        try:
            _call_all(phases[0].serial)
            if len(phases) > 1:
                self._run(work)
                _call_all(phases[-1].serial)
        finally:
            _current.team = previous

    def _run(self, task: Callable[[int], None]) -> None:
        leader, *helpers = self._members
        previous = _current.team
        _current.team = None
        try:
            for helper in helpers:
                helper.tasks.put(partial(self._attempt, task, helper.rank))
            outcomes = [self._attempt(task, leader.rank), *(h.outcomes.get() for h in helpers)]
            if any(outcomes):
                raise next(o for o in outcomes if o and not isinstance(o, _Abandoned))
        except BaseException:  # Ctrl-C too. The queues may be out of step now.
            self._abandon(leader.rank)
            self._dismiss()
            self._recruit()
            raise
        finally:
            _current.team = previous

    def exchange(self, rank: int, item: T) -> list[T]:
        """Every thread's item, in order of rank. All threads of a `run` must call it."""
        for member in self._members:
            member.mail[rank].put(item)
        items = [mailbox.get() for mailbox in self._members[rank].mail]
        if any(other is _Abandoned for other in items):
            raise _Abandoned
        if lane := current_lane():
            lane.meet()
        return items

    def _recruit(self) -> None:
        self._process = os.getpid()
        self._members = [_Member(rank, self.size) for rank in range(self.size)]
        helpers = self._members[1:]
        self._threads = [threading.Thread(target=h.serve, daemon=True) for h in helpers]
        self._release = weakref.finalize(self, _stop, helpers)
        for thread in self._threads:
            thread.start()

    def _dismiss(self) -> None:
        self._release()
        for thread in self._threads:
            thread.join()

    def _attempt(self, task: Callable[[int], None], rank: int) -> BaseException | None:
        try:
            task(rank)
        except BaseException as failure:
            self._abandon(rank)
            return failure
        return None

    def _abandon(self, rank: int) -> None:
        for member in self._members:
            member.mail[rank].put(_Abandoned)
            member.gate.put(_Abandoned)


def _on_tape(tape: Tape, task: Callable[[int], None], rank: int) -> None:
    with tape.lanes[rank].noting():
        task(rank)


def _call_all(calls: Sequence[Callable[[], object]]) -> None:
    for call in calls:
        call()


def free_threads() -> int:
    """How many threads `parallel` would use: one, where the batch is already split."""
    return _current.team.size if _current.team else 1


def parallel(function: Callable[[T], R], jobs: Sequence[T]) -> list[R]:
    """`map`, on the free threads."""
    team = _current.team
    if team is None or team.size == 1 or len(jobs) < 2:
        return [function(job) for job in jobs]
    results: list[Any] = [None] * len(jobs)
    waiting = iter(range(len(jobs)))

    def work(rank: int) -> None:
        # A tape must not depend on how fast each thread happened to be while it was made.
        own = range(len(jobs))[spans(len(jobs), team.size)[rank]]
        for index in own if current_lane() else waiting:
            results[index] = function(jobs[index])

    team.run(work)
    return results


def for_each(function: Callable[[T], object], hands: Sequence[Sequence[T]]) -> None:
    """`parallel` for jobs that are already dealt out, a list to each thread."""
    parallel(lambda hand: [function(job) for job in hand], hands)


def spans(length: int, pieces: int) -> list[slice]:
    """Cut a range into nearly equal pieces."""
    return [slice(*ends) for ends in pairwise(length * i // pieces for i in range(pieces + 1))]


def aligned_spans(length: int, pieces: int) -> list[slice]:
    """`spans` of a flat array that start on cache lines, so that no vector straddles two."""
    lines = max(1, -(-length // 16))
    return [
        slice(16 * s.start, min(length, 16 * s.stop))
        for s in spans(lines, max(1, min(lines, pieces)))
    ]


def shares(length: int, elements: int) -> list[slice]:
    """Cut a range into a piece for each free thread, if a job of so many elements is worth it."""
    pieces = min(free_threads(), length, elements // _WORTH_A_THREAD)
    return spans(length, pieces) if pieces > 1 else [slice(0, length)]


def balanced(jobs: Sequence[T], elements: Sequence[int]) -> list[list[T]]:
    """Deal jobs out to the free threads, the largest first."""
    hands: list[list[T]] = [[] for _ in shares(len(jobs), sum(elements))]
    totals = [0] * len(hands)
    for index in sorted(range(len(jobs)), key=lambda index: -elements[index]):
        lightest = totals.index(min(totals))
        hands[lightest].append(jobs[index])
        totals[lightest] += elements[index]
    return hands
