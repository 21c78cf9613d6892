"""What a training run shows as it goes, and the summary that it ends with."""

import time
from array import array
from collections.abc import Iterator, Sequence

import numpy as np

from protolint.graph.model import Layer
from protolint.graph.weights import WeightMatch
from protolint.schema.weights import StoredLayer
from protolint.wording import counted

from ..formats.weights import some_names
from ..solver.scores import Scores
from ..solver.solver import Observer, Solver
from .progress import Bar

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
