"""Where the runtime's messages go: to a person at a terminal, or to a log in Caffe's format."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO, cast

from protolint.report.streams import discard
from protolint.report.text import printable

_RUNTIME = logging.getLogger(__name__.rpartition(".commands")[0])


class CaffeFormat(logging.Formatter):
    """The lines of Google's logging library, which Caffe's `parse_log.py` reads."""

    def format(self, record: logging.LogRecord) -> str:
        clock = time.strftime("%m%d %H:%M:%S", time.localtime(record.created))
        place = f"{record.process:5d} {record.filename}:{record.lineno}"
        microseconds = int(record.created % 1 * 1e6)
        return f"{record.levelname[0]}{clock}.{microseconds:06d} {place}] {_text(record)}"


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up anew, as a progress bar takes the stream over to print above itself.
        with suppress(OSError):  # A run outlives its terminal.
            print(f"note: {_text(record)}", file=sys.stderr)


class _Log(logging.Handler):
    """A log that can no longer be written, as on a full disk, must not end the training."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(logging.INFO)
        self._stream = stream

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(CaffeFormat().format(record), file=self._stream, flush=True)
        except OSError as error:
            self.setLevel(logging.CRITICAL)  # Above anything that the runtime logs.
            discard(self._stream)
            _RUNTIME.warning("the log %s ends here: %s", self._stream.name, error.strerror)


def on_terminal() -> bool:
    return sys.stderr.isatty()


@contextmanager
def logging_to(file: str | None, *, quiet: bool = False) -> Iterator[None]:
    """`file` is appended to, so that it holds a resumed run whole and no earlier log is lost."""
    handlers = [_Notices(logging.WARNING) if on_terminal() else _Log(sys.stderr)]
    with ExitStack() as stack:
        if file and not quiet:
            handlers.append(_Log(stack.enter_context(open_output(file, "a"))))
        stack.callback(_RUNTIME.setLevel, _RUNTIME.level)
        _RUNTIME.setLevel(logging.ERROR if quiet else logging.INFO)
        for handler in handlers:
            _RUNTIME.addHandler(handler)
            stack.callback(_RUNTIME.removeHandler, handler)
        yield


@contextmanager
def open_output(file: str, mode: str) -> Iterator[TextIO]:
    """For files that are flushed line by line: what could not be written has been reported."""
    path = Path(file)
    path.parent.mkdir(parents=True, exist_ok=True)
    stream = cast(TextIO, path.open(mode, encoding="utf-8", errors="backslashreplace", newline=""))
    try:
        yield stream
    finally:
        with suppress(OSError):
            stream.close()


def _text(record: logging.LogRecord) -> str:
    return "\t".join(map(printable, record.getMessage().split("\t")))
