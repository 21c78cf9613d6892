"""Each layer's time, measured by calls that can stand on a tape."""

from collections.abc import Mapping
from dataclasses import dataclass
from time import perf_counter


@dataclass
class Timings:
    """Seconds by layer. Layers that run as one are all counted under the first."""

    forward: list[float]
    backward: list[float]


class Stopwatch:
    def __init__(self) -> None:
        self.timings: Timings | None = None  # While None, nothing is measured.
        self._last = 0.0

    def start(self) -> None:
        self._last = perf_counter()

    def lap(self, weights: Mapping[int, int], *, backward: bool = False) -> None:
        """Share the time since the last lap between the layers of these indices."""
        if self.timings:
            began, self._last = self._last, perf_counter()
            seconds = self.timings.backward if backward else self.timings.forward
            for index, weight in weights.items():
                seconds[index] += (self._last - began) * weight / (sum(weights.values()) or 1)
