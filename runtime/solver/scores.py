"""The values of a net's outputs, and Caffe's way of logging them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..net import Net


class Scores(NamedTuple):
    loss: float
    outputs: dict[str, Array]  # Flat.


def output_values(net: Net) -> dict[str, Array]:
    return {name: np.array(net.blobs[name].data, np.float64).ravel() for name in net.outputs}


def average_scores(net: Net, batches: int, go_on: Callable[[int, Scores], bool]) -> Scores | None:
    """Average over forward passes. `go_on` sees each; if it declines, there is no result."""
    loss = 0.0
    totals: dict[str, Array] = {}
    for batch in range(batches):
        scores = Scores(net.run_forward(), output_values(net))
        loss += scores.loss
        for name, values in scores.outputs.items():
            total = totals.get(name, np.zeros_like(values))
            # An output whose size changes from batch to batch is averaged where all have values.
            totals[name] = total[: len(values)] + values[: len(total)]
        if not go_on(batch, scores):
            return None
    return Scores(loss / max(batches, 1), {name: total / batches for name, total in totals.items()})


def score_lines(net: Net, outputs: dict[str, Array]) -> Iterator[str]:
    for name, values in outputs.items():
        weight = net.graph.latest[name].loss_weight
        for value in values.tolist():
            weighted = f" (* {weight:g} = {weight * value:g} loss)" if weight else ""
            yield f"{name} = {value:g}{weighted}"
