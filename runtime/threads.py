"""The threads of a net. Each calls single-threaded BLAS on its own share of the work."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from .arrays import Arena, drawing_on

T = TypeVar("T")
R = TypeVar("R")

BLOCK = 1 << 16  # Elements of each of a few arrays that fit a core's cache together.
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


class Team:
    """The calling thread and its helpers, each with its own arena."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._arenas = [Arena() for _ in range(size)]
        self._recruit()

    def _recruit(self) -> None:
        self._process = os.getpid()
        self._helpers = [ThreadPoolExecutor(1, "protolint") for _ in range(1, self.size)]
        self._mail: list[list[SimpleQueue[Any]]] = [  # By receiver, then by sender.
            [SimpleQueue() for _ in range(self.size)] for _ in range(self.size)
        ]

    @contextmanager
    def working(self) -> Iterator[None]:
        """Inside, `empty` and `parallel` use this team."""
        if self._process != os.getpid():  # Threads do not survive a fork.
            self._recruit()
        previous, _current.team = _current.team, self
        try:
            with blas_libraries().limit(limits=1), self._equipped(0):
                yield
        finally:
            _current.team = previous

    def run(self, task: Callable[[int], None]) -> None:
        """Call `task(rank)` on every thread at once. Call it inside `working`."""
        futures = [
            helper.submit(self._help, task, rank) for rank, helper in enumerate(self._helpers, 1)
        ]
        _current.team = None
        try:
            failures = [self._attempt(task, 0)] + [future.result() for future in futures]
        except BaseException:  # Ctrl-C while waiting: no helper may outlive the pass.
            for future in futures:
                future.result()
            raise
        finally:
            _current.team = self
        if any(failures):
            self._recruit()
            raise next(f for f in failures if f and not isinstance(f, _Abandoned))

    def exchange(self, rank: int, item: T) -> list[T]:
        """Every thread's item, in order of rank. All threads of a `run` must call it."""
        for mailboxes in self._mail:
            mailboxes[rank].put(item)
        items = [mailbox.get() for mailbox in self._mail[rank]]
        if any(other is _Abandoned for other in items):
            raise _Abandoned
        return items

    @contextmanager
    def _equipped(self, rank: int) -> Iterator[None]:
        with drawing_on(self._arenas[rank]), np.errstate(all="ignore"):
            np.setbufsize(_UFUNC_BUFFER)  # Until the errstate ends.
            yield

    def _help(self, task: Callable[[int], None], rank: int) -> BaseException | None:
        with self._equipped(rank):
            return self._attempt(task, rank)

    def _attempt(self, task: Callable[[int], None], rank: int) -> BaseException | None:
        try:
            task(rank)
        except BaseException as failure:
            for mailboxes in self._mail:
                mailboxes[rank].put(_Abandoned)
            return failure
        return None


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
    return spans(length, max(1, min(free_threads(), length, elements // _WORTH_A_THREAD)))
