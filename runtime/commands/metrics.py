"""The CSV file of `protolint run --metrics`."""

import csv
import logging
import time
from typing import TextIO

from protolint.report.text import printable

from ..solver.scores import Scores
from ..solver.solver import Observer, Solver

log = logging.getLogger(__name__)

_MOST_COLUMNS = 100  # For one output. A larger one is no metric.


class Metrics(Observer):
    """A CSV row for each displayed iteration (each one, without `display`) and for each test."""

    def __init__(self, solver: Solver, file: TextIO) -> None:
        self._solver = solver
        self._file: TextIO | None = file
        self._started = time.perf_counter()
        outputs = {
            column: None
            for net in (solver.net, *solver.test_nets)
            for name in net.outputs
            for column in _columns(name, net.blobs[name].count)
        }
        columns = ["iteration", "seconds", "net", "learning_rate", "total_loss", *outputs]
        self._writer = csv.DictWriter(file, columns, extrasaction="ignore", lineterminator="\n")
        if not (file.seekable() and file.tell()):
            self._writer.writeheader()

    def displayed(self, iteration: int, scores: Scores) -> None:
        self._write(iteration, "train", scores, self._solver.lr)

    def stepped(self, iteration: int, loss: float, rate: float) -> None:
        if self._solver.param.display <= 0:
            self._write(iteration - 1, "train", Scores(loss, {}), rate)

    def tested(self, iteration: int, net_index: int, scores: Scores) -> None:
        name = f"test{net_index if len(self._solver.test_nets) > 1 else ''}"
        self._write(iteration, name, scores, self._solver.lr)

    def _write(self, iteration: int, net: str, scores: Scores, rate: float) -> None:
        numbers = {"learning_rate": rate, "total_loss": scores.loss}
        for name, values in scores.outputs.items():
            numbers.update(zip(_columns(name, len(values)), values, strict=False))
        row = {column: f"{number:g}" for column, number in numbers.items()}
        seconds = time.perf_counter() - self._started
        row |= {"iteration": str(iteration), "seconds": f"{seconds:.3f}", "net": net}
        if file := self._file:
            try:
                self._writer.writerow(row)
                file.flush()
            except OSError as error:
                self._file = None
                log.warning("the metrics in %s end here: %s", file.name, error.strerror)


def _columns(name: str, count: int) -> list[str]:
    name = printable(name)
    if count == 1:
        return [name]
    return [f"{name}[{index}]" for index in range(count if count <= _MOST_COLUMNS else 0)]
