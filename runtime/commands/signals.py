"""Signals, turned into requests that a solver answers between iterations."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

from ..solver.solver import Request

_ECHO_SECONDS = 1.0  # Launchers send a signal to the process, and then again to its group.


class Signals:
    def __init__(self, sigint_effect: str, sighup_effect: str) -> None:
        effects = {"SIGINT": sigint_effect, "SIGTERM": "stop", "SIGHUP": sighup_effect}
        self._requests: dict[int, Request] = {
            getattr(signal, name): Request[effect.upper()]
            for name, effect in effects.items()
            if hasattr(signal, name)
        }
        self._pending = Request.NONE
        self._stop_time = 0.0
        self.stopped_by: int | None = None

    @contextmanager
    def caught(self) -> Iterator[None]:
        with ExitStack() as stack:
            for number in self._requests:
                stack.callback(signal.signal, number, signal.signal(number, self._receive))
            yield

    def poll(self) -> Request:
        if self.stopped_by:
            return Request.STOP
        request, self._pending = self._pending, Request.NONE
        return request

    def _receive(self, number: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        if self._requests[number] is Request.SNAPSHOT:
            self._pending = Request.SNAPSHOT
        elif self._requests[number] is Request.STOP and not self.stopped_by:
            self.stopped_by, self._stop_time = number, now
        elif self.stopped_by == number == signal.SIGINT and now > self._stop_time + _ECHO_SECONDS:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait for the snapshot.
