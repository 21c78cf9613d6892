"""The threads of a net. Each calls single-threaded BLAS on its own share of the work."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import pairwise
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from .arrays import Arena, drawing_on

T = TypeVar("T")
R = TypeVar("R")

# Elements for one call of NumPy. Smaller blocks suit the cache better, but after each call a thread
# needs the interpreter's lock, and finding it taken costs as much as 100,000 additions.
BLOCK = 1 << 18
_UFUNC_BUFFER = 1024  # Elements. NumPy copies rows shorter than its buffer before it works on them.
_MOST_THREADS = 8  # By default. Beyond this they mostly wait for the interpreter's lock.
_WORTH_A_THREAD = 150_000  # Elements of a simple pass that take as long as waking a thread.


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

    @contextmanager
    def equipped(self) -> Iterator[None]:
        with drawing_on(self.arena), np.errstate(all="ignore"):
            np.setbufsize(_UFUNC_BUFFER)  # Until the errstate ends.
            yield

    def serve(self) -> None:
        with self.equipped():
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
        previous, _current.team = _current.team, self
        try:
            with _single_threaded_blas(), self._members[0].equipped():
                yield
        finally:
            _current.team = previous

    def run(self, task: Callable[[int], None]) -> None:
        """Call `task(rank)` on every thread at once. Call it inside `working`."""
        leader, *helpers = self._members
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
            _current.team = self

    def exchange(self, rank: int, item: T) -> list[T]:
        """Every thread's item, in order of rank. All threads of a `run` must call it."""
        for member in self._members:
            member.mail[rank].put(item)
        items = [mailbox.get() for mailbox in self._members[rank].mail]
        if any(other is _Abandoned for other in items):
            raise _Abandoned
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


@contextmanager
def _single_threaded_blas() -> Iterator[None]:
    """`ThreadpoolController.limit` does the same, and costs as much as a small net's whole pass."""
    libraries = blas_libraries().lib_controllers
    counts = [library.num_threads for library in libraries]
    for library in libraries:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, count in zip(libraries, counts, strict=True):
            library.set_num_threads(count)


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
        for index in waiting:
            results[index] = function(jobs[index])

    team.run(work)
    return results


def spans(length: int, count: int) -> list[slice]:
    """Cut a range into `count` nearly equal pieces."""
    return [slice(*ends) for ends in pairwise(length * i // count for i in range(count + 1))]


def shares(length: int, elements: int) -> list[slice]:
    """Cut a range into a piece for each free thread, if a job of so many elements is worth it."""
    count = min(free_threads(), length, elements // _WORTH_A_THREAD)
    return spans(length, count) if count > 1 else [slice(0, length)]
