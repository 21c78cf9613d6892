"""Runs planned steps. The threads meet only where a step needs the whole batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from time import perf_counter

import numpy as np

from ..arrays import Array, Shape, frozen, oriented, zeros
from ..layers.base import Context, Layer
from ..threads import Team, parallel
from .plan import Step
from .values import Tensor


@dataclass
class Timings:
    """Seconds by layer. Layers that run as one are all counted under the first."""

    forward: list[float]
    backward: list[float]


class Executor:
    def __init__(self, team: Team) -> None:
        self.team = team
        self.timings: Timings | None = None
        # By layer index: the step in which it last ran forward, and what each thread kept of that.
        self.last_steps: dict[int, Step] = {}
        self._contexts: dict[int, list[Context]] = {}

    def forget(self, step: Step) -> None:
        self.last_steps.pop(step.first, None)
        self._contexts.pop(step.first, None)

    def forward(self, steps: Iterable[Step]) -> Step | None:
        """Stops after a step whose tops did not have the planned shapes, and returns it."""
        for segment in _segments(steps):
            for step in segment:
                layer, team = step.layer, self.team if step.parts > 1 else None
                self.last_steps[step.first] = step
                self._contexts[step.first] = [
                    Context(layer, team, part) for part in range(step.parts)
                ]
                for value in step.bottoms:
                    value.data.regroup(step.parts, step.layout)
                for position, value in enumerate(step.tops):
                    if position not in layer.user_tops:
                        value.data.parts = [None] * step.parts
            self._prepare(segment)
            self._run(segment, self._forward, self.timings.forward if self.timings else None)
            step = segment[-1]
            if step.layer.dynamic and [top.shape for top in step.tops] != step.layer.top_shapes:
                return step
        return None

    def backward(self, steps: Iterable[Step]) -> None:
        for segment in _segments(steps):
            for step in segment:
                for tensor in _backward_tensors(step):
                    tensor.regroup(step.parts, step.layout)
            self._run(segment, self._backward, self.timings.backward if self.timings else None)

    def _prepare(self, segment: list[Step]) -> None:
        jobs = [(step, job) for step in segment if (job := step.layer.preparation())]
        if not jobs:
            return

        def prepare(job: tuple[Step, Callable[[], None]]) -> None:
            began = perf_counter()
            job[1]()
            if self.timings:
                sharers = min(len(jobs), self.team.size)
                self.timings.forward[job[0].first] += (perf_counter() - began) / sharers

        parallel(prepare, jobs[::-1])  # The last layers tend to be the largest.

    def _run(
        self, segment: list[Step], call: Callable[[Step, int], None], seconds: list[float] | None
    ) -> None:
        def work(part: int) -> None:
            for step in segment:
                began = perf_counter()
                call(step, part)
                if seconds and part == 0:
                    seconds[step.first] += perf_counter() - began

        if segment[0].parts == 1:
            work(0)
        else:
            self.team.run(work)

    def _forward(self, step: Step, part: int) -> None:
        layer, layout = step.layer, step.layout
        bottoms = [
            value.data.read(part, layout, strided=layer.strided, last=last, own=layer.recycles)
            for value, last in zip(step.bottoms, step.frees, strict=True)
        ]
        if step.is_idle:
            tops: Sequence[Array] = list(map(zeros, step.top_shapes[part]))
        else:
            tops = layer.forward(bottoms, self._contexts[step.first][part])
        for position, value in enumerate(step.tops):
            if position in layer.user_tops and value.data.present:
                continue
            top = tops[position]
            shape = np.shape(top) if layer.dynamic else step.top_shapes[part][position]
            value.data.parts[part] = top = oriented(_result(layer, top, shape), layout)
            if layer.dynamic:
                value.shape = top.shape

    def _backward(self, step: Step, part: int) -> None:
        if step.is_idle:
            return
        layer, layout = step.layer, step.layout
        diffs = [
            zeros(shape)
            if value.diff.parts[part] is None
            else value.diff.read(
                part, layout, strided=False, last=not value.shows_diff, own=layer.recycles
            )
            for value, shape in zip(step.tops, step.top_shapes[part], strict=True)
        ]
        bottoms, tops = (
            [v.data.read(part, layout, strided=strided, last=False, own=False) for v in values]
            for values, strided in (
                (step.bottoms if layer.reads_bottoms else (), layer.strided),
                (step.tops if layer.reads_tops else (), False),
            )
        )
        gradients = layer.backward(diffs, bottoms, tops, self._contexts[step.first][part])
        for place, value in step.receivers:
            if (gradient := gradients[place]) is not None:
                shape = step.bottom_shapes[part][place]
                value.diff.add(part, _result(layer, gradient, shape), layout)


def _segments(steps: Iterable[Step]) -> Iterator[list[Step]]:
    """Runs of steps that each thread takes alone, and single steps on the whole batch."""
    for split, run in groupby(steps, lambda step: step.parts > 1):
        if split:
            yield list(run)
        else:
            yield from ([step] for step in run)


def _backward_tensors(step: Step) -> Iterator[Tensor]:
    yield from (value.diff for value in step.tops)
    yield from (value.diff for _, value in step.receivers)
    if step.layer.reads_bottoms:
        yield from (value.data for value in step.bottoms)
    if step.layer.reads_tops:
        yield from (value.data for value in step.tops)


def _result(layer: Layer, array: Array, shape: Shape) -> Array:
    array = np.asarray(array, np.float32)
    if array.shape != shape:
        array = array.reshape(shape)
    return array if layer.recycles else frozen(array)
