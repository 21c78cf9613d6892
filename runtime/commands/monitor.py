"""What a training run shows and records as it goes, and the summary that it ends with."""

import csv
import logging
import time
from array import array
from collections.abc import Iterator, Sequence
from typing import TextIO

import numpy as np

from protolint.graph.model import Layer
from protolint.graph.weights import WeightMatch
from protolint.report.text import printable
from protolint.schema.weights import StoredLayer
from protolint.wording import counted

from ..solver.scores import Scores
from ..solver.solver import Observer, Solver
from ..weights import some_names
from .progress import Bar

log = logging.getLogger(__name__)

_MOST_COLUMNS = 100  # For one output. A larger one is no metric.
_CURVE_WIDTH, _CURVE_HEIGHT = 60, 8
_EIGHTHS, _PLAIN_EIGHTHS = " ▁▂▃▄▅▆▇█", " __..::##"


def brief(scores: Scores) -> str:
    """The outputs that are single numbers: `accuracy 0.8125, loss 0.5312`."""
    single = [
        f"{name} {values[0]:.4g}" for name, values in scores.outputs.items() if len(values) == 1
    ]
    return ", ".join(single) or "no output is a single number"


def weight_report(match: WeightMatch) -> Iterator[str]:
    groups: dict[str, Sequence[Layer | StoredLayer]] = {
        "Loaded weights into {}: {}": match.loaded,
        "No weights for {}, left to the fillers: {}": match.unloaded,
        "The net has no use for {} stored: {}": match.unused,
    }
    for text, layers in groups.items():
        if layers:
            names = [layer.name for layer in layers]
            yield text.format(counted(len(names), "layer"), some_names(names, 20))


class Monitor(Observer):
    def __init__(self, solver: Solver, bar: Bar) -> None:
        self._solver = solver
        self._bar = bar
        self._first = solver.iter
        self._started = time.perf_counter()
        self._losses = array("f")
        self._tests: dict[int, tuple[int, Scores]] = {}
        self._accuracy = ""

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def stepped(self, iteration: int, loss: float, rate: float) -> None:
        self._losses.append(loss)
        self._bar.advance(status=f"loss {loss:<7.4g} rate {rate:<8.3g}{self._accuracy}")

    def tested(self, iteration: int, net_index: int, scores: Scores) -> None:
        self._tests[net_index] = iteration, scores
        self._bar.say(self._test_line(net_index))
        latest = self._solver.test_nets[net_index].graph.latest
        for name, values in scores.outputs.items():
            if (layer := latest[name].producer) and layer.type == "Accuracy" and len(values) == 1:
                self._accuracy = f" accuracy {values[0]:.4f}"
                break

    def summary(self, encoding: str) -> Iterator[str]:
        """No line is blank or starts like a date, as it may end up in a log that is parsed."""
        seconds, steps = self.seconds, len(self._losses)
        if steps > 1:
            blocks = _EIGHTHS if encoding.lower().startswith("utf") else _PLAIN_EIGHTHS
            yield from loss_curve(self._losses, self._first, blocks)
        verb = "Stopped after" if self._solver.stopped_early else "Trained"
        yield f"{verb} {counted(steps, 'iteration')} in {seconds:.1f} s ({steps / seconds:.3g}/s)."
        if steps:
            recent = self._losses[-max(steps // _CURVE_WIDTH, 1) :]
            yield f"Training loss: {self._losses[0]:.4g} at first, {np.mean(recent):.4g} at last"
        yield from map(self._test_line, self._tests)
        if latest := self._solver.snapshots.latest:
            yield f"Weights: {latest.weights}"

    def _test_line(self, net_index: int) -> str:
        iteration, scores = self._tests[net_index]
        which = f" {net_index}" if len(self._solver.test_nets) > 1 else ""
        return f"Test{which} at iteration {iteration}: {brief(scores)}"


def loss_curve(losses: Sequence[float], first_iteration: int, blocks: str) -> Iterator[str]:
    """Each column is the mean of its iterations."""
    parts = np.array_split(np.asarray(losses, np.float64), min(len(losses), _CURVE_WIDTH))
    means = np.repeat([part.mean() for part in parts], _CURVE_WIDTH // len(parts))
    low, high = means.min(), means.max()
    heights = 1 + np.round((means - low) / (high - low or 1) * (8 * _CURVE_HEIGHT - 1)).astype(int)
    labels = {_CURVE_HEIGHT - 1: f"{high:.3g}", _CURVE_HEIGHT // 2: "loss", 0: f"{low:.3g}"}
    for row in reversed(range(_CURVE_HEIGHT)):
        cells = "".join(blocks[level] for level in np.clip(heights - 8 * row, 0, 8))
        yield f"{labels.get(row, ''):>9} |{cells}".rstrip()
    first, last = str(first_iteration), str(first_iteration + len(losses))
    yield f"iteration  {first} {last:>{len(means) - len(first) - 1}}"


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
        seconds = f"{time.perf_counter() - self._started:.3f}"
        if file := self._file:
            try:
                self._writer.writerow(
                    row | {"iteration": iteration, "seconds": seconds, "net": net}
                )
                file.flush()
            except OSError as error:
                self._file = None
                log.warning("the metrics in %s end here: %s", file.name, error.strerror)


def _columns(name: str, count: int) -> list[str]:
    name = printable(name)
    if count == 1:
        return [name]
    return [f"{name}[{index}]" for index in range(count if count <= _MOST_COLUMNS else 0)]
