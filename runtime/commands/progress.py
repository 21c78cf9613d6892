"""A progress bar, shown only on a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from protolint.report.text import printable

from .logs import on_terminal


class Bar:
    """This one shows nothing."""

    def advance(self, steps: int = 1, status: str | None = None) -> None:
        pass

    def say(self, line: str) -> None:
        """Print a line that stays, above the bar."""


class _TerminalBar(Bar):
    def __init__(self, done: int, total: int) -> None:
        from rich import progress  # Slow to import, and of no use to a log.
        from rich.console import Console
        from rich.table import Column

        self.progress = progress.Progress(
            progress.BarColumn(None, table_column=Column(ratio=1, min_width=4)),
            progress.MofNCompleteColumn(table_column=Column(no_wrap=True)),
            progress.TextColumn("{task.description}", markup=False),
            progress.TimeRemainingColumn(compact=True, table_column=Column(no_wrap=True)),
            "left",
            console=Console(stderr=True),
            expand=True,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._task = self.progress.add_task("", completed=done, total=total)

    def advance(self, steps: int = 1, status: str | None = None) -> None:
        self.progress.update(self._task, advance=steps, description=status and printable(status))

    def say(self, line: str) -> None:
        with suppress(OSError):  # A run outlives its terminal.
            self.progress.console.out(printable(line), highlight=False)


@contextmanager
def progress_bar(total: int, done: int = 0) -> Iterator[Bar]:
    if not on_terminal():
        yield Bar()
        return
    bar = _TerminalBar(done, total)
    with bar.progress:
        yield bar
