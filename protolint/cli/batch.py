"""What `check`, `fmt` and `upgrade` share: finding files, working through them, saving changes."""

import argparse
import errno
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from protolint.cli.arguments import add_color_argument, add_schema_arguments, project_from
from protolint.diagnostics import Diagnostic
from protolint.document import read_source
from protolint.errors import ProtolintError, UsageError
from protolint.files import write_atomically
from protolint.findings import Severity
from protolint.limits import MAX_FILE_BYTES
from protolint.project.discovery import find_files
from protolint.project.settings import Project
from protolint.project.workers import map_files
from protolint.report.style import SEVERITY_COLORS, Style
from protolint.report.text import printable
from protolint.source import Source, decode, encode

_STDIN = "-"


class Change(NamedTuple):
    path: str
    before: str
    after: str

    @classmethod
    def of(cls, source: Source, text: str) -> "Change | None":
        return None if text == source.text else cls(source.path, source.text, text)


class Outcome(NamedTuple):
    """What became of one file. It may come from another process."""

    path: str
    is_caffe: bool
    change: Change | None = None
    diagnostics: Sequence[Diagnostic] = ()
    fixes: int = 0
    nets: Sequence[str] = ()  # The files that a solver names.
    open_tops: Sequence[str] = ()  # The blobs that `--input` can give a shape.


Task = Callable[[Source, Project], Outcome]


def add_batch_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="files or folders (default: .); - reads stdin"
    )
    parser.add_argument(
        "--exclude",
        action="append",
        metavar="PATTERN",
        help="skip files that match, written as in .gitignore; may be repeated",
    )
    parser.add_argument("--stdin-filename", metavar="PATH", help="the path that stdin stands for")
    add_schema_arguments(parser)
    add_color_argument(parser)
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="processes to use (default: as many as pay off)"
    )


class Batch:
    """A file that fails is reported, sets the status, and does not stop the others."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.project = project_from(args)
        self.status = 0
        self.stdin: Source | None = None
        self._color: str = args.color
        self._jobs: int | None = args.jobs
        self._said: set[str] = set()
        if _STDIN in args.paths or args.stdin_filename:
            if args.paths not in ([], [_STDIN]):
                raise UsageError("give either paths, or `-` to read stdin, but not both")
            self.stdin = _read_stdin(args.stdin_filename or "<stdin>")
            self.paths = [] if self.project.excludes(self.stdin.path) else [self.stdin.path]
        else:
            self.paths, unreadable = find_files(args.paths or ["."], self.project)
            for error in unreadable:
                self.say(Severity.WARNING, f"{error.filename}: not searched: {error.strerror}")

    def outcomes(self, task: Task, paths: Sequence[str] | None = None) -> Iterator[Outcome]:
        attempt = partial(_attempt, task, self.project, self.stdin)
        for result in map_files(attempt, self.paths if paths is None else paths, self._jobs):
            if isinstance(result, ProtolintError):
                self._fail(result)
            else:
                yield result

    def save(self, change: Change) -> bool:
        """The changed text of stdin is kept for `echo`."""
        if self.stdin:
            self.stdin = Source(change.path, change.after)
            return True
        try:
            if not os.access(change.path, os.W_OK):  # A rename would go round the file's mode.
                raise PermissionError(errno.EACCES, "the file is read-only")
            write_atomically(change.path, encode(change.after))
        except OSError as error:
            self._fail(UsageError(f"{change.path}: not rewritten: {error.strerror}"))
            return False
        return True

    def echo(self) -> None:
        """As a filter, always give the text back, so that an editor's buffer is never emptied."""
        if self.stdin:
            _write_exactly(self.stdin.text)

    def show(self, change: Change) -> None:
        from protolint.report.diff import diff

        _write_exactly(diff(*change, Style.of(sys.stdout, self._color)))

    def _fail(self, error: ProtolintError) -> None:
        self.status = max(self.status, error.exit_code)
        self.say(Severity.ERROR, str(error))

    def say(self, severity: Severity, message: str) -> None:
        if message not in self._said:  # A bad schema fails every file alike.
            self._said.add(message)
            kind = Style.of(sys.stderr, self._color).paint(
                f"{severity}:", SEVERITY_COLORS[severity]
            )
            print(kind, printable(message), file=sys.stderr)


def _attempt(
    task: Task, project: Project, stdin: Source | None, path: str
) -> Outcome | ProtolintError:
    try:
        return task(stdin or read_source(path), project)
    except OSError as error:
        return UsageError(f"{error.filename or path}: {error.strerror}")
    except ProtolintError as error:
        return error
    except MemoryError:
        return UsageError(f"{path}: out of memory")
    except Exception as error:  # Among hundreds of files, the user must learn which one it was.
        from traceback import extract_tb

        frame = extract_tb(error.__traceback__)[-1]
        cause = f"{error!r} at {frame.filename}:{frame.lineno}"
        return UsageError(f"{path}: internal error, which is a bug in protolint: {cause}")


def _read_stdin(path: str) -> Source:
    if not sys.stdin:
        raise UsageError("stdin is closed")
    data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ProtolintError(f"{path}: the text is larger than {MAX_FILE_BYTES // 2**20} MB")
    return Source(path, decode(data))


def _write_exactly(text: str) -> None:
    sys.stdout.flush()
    data = memoryview(encode(text))
    while data:  # Under PYTHONUNBUFFERED a write may stop short, and only the next says why.
        data = data[sys.stdout.buffer.write(data) :]
    sys.stdout.buffer.flush()
