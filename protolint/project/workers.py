"""Spreading files over processes, when there is enough work to pay for starting them."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from protolint.errors import ProtolintError

Result = TypeVar("Result")

# Work is counted in bytes of text. A process takes about as long to start as 400 KB to check.
_WORK_PER_PROCESS = 400_000
_WORK_PER_FILE = 4_000
_WORK_PER_BATCH = 100_000
_MOST_PROCESSES = 61  # What Windows allows.


def map_files(
    function: Callable[[str], Result], paths: Sequence[str], jobs: int | None = None
) -> Iterator[Result]:
    """Results come in the order of the paths. The function and its results must pickle."""
    work = sum(map(_work, paths))
    processes = jobs or min(_cores(), work // _WORK_PER_PROCESS)
    processes = min(processes, len(paths), _MOST_PROCESSES)
    if processes < 2:
        yield from map(function, paths)
        return
    import signal
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    # On Ctrl-C only this process stops, and ends the others in good order.
    deaf = (signal.SIGINT, signal.SIG_IGN)
    pool = ProcessPoolExecutor(processes, initializer=signal.signal, initargs=deaf)
    try:
        batch = max(1, len(paths) * _WORK_PER_BATCH // work)
        yield from pool.map(function, paths, chunksize=min(batch, len(paths) // processes))
    except BrokenExecutor as error:
        raise ProtolintError("a worker process was killed; try again with --jobs 1") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _work(path: str) -> int:
    with suppress(OSError):  # Reported when the file is read.
        return _WORK_PER_FILE + Path(path).stat().st_size
    return _WORK_PER_FILE


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
