"""Runs planned steps. The threads meet only where a step needs the whole batch."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import call

import numpy as np

from ..arrays import Array, Shape, frozen, oriented
from ..gradients import Ledger
from ..kernels.copying import contiguous, zeros
from ..layers.base import Context, Layer
from ..tape import do
from ..threads import Team, balanced, for_each
from .plan import Step
from .recordings import Recordings
from .schedule import BackwardSchedule, ForwardSchedule, Stretch, read_backward
from .stopwatch import Stopwatch
from .wiring import is_dead_end

_PREPARATION = 0  # The place of its tape. Those of the forward stretches follow.


class Executor:
    def __init__(self, team: Team) -> None:
        self.team = team
        self.stopwatch = Stopwatch()
        # By layer index: the step in which it last ran forward, and what each thread kept of that.
        self.last_steps: dict[int, Step] = {}
        self._contexts: dict[int, list[Context]] = {}
        self.forward_tapes = Recordings(team)
        self.backward_tapes = Recordings(team, self.forward_tapes)
        self._sources: dict[Layer, object] = {}  # What each layer was last prepared from.
        self._prepared_on_tape: set[Step] = set()

    def forward(self, schedule: ForwardSchedule) -> Step | None:
        """Stops after a step whose tops need another plan, and returns it."""
        self.stopwatch.start()
        if self.forward_tapes.follow(schedule):
            self._release(schedule.stretches)
        self._prepare(schedule)
        for index, stretch in enumerate(schedule.stretches):
            position = _PREPARATION + 1 + index
            if not stretch.footprint:
                if surprise := self._run_forward(stretch):
                    return surprise
            elif not self.forward_tapes.repeat(position, stretch.footprint):
                self._release(schedule.stretches[index:])
                run = partial(self._run_forward, stretch)
                self.forward_tapes.record(position, stretch.footprint, run)
        return None

    def backward(self, schedule: BackwardSchedule) -> None:
        self.stopwatch.start()
        self.backward_tapes.follow(schedule, in_forward_scratch=not schedule.leaves_gradients)
        for position, stretch in enumerate(schedule.stretches):
            if not stretch.footprint:
                self._run_backward(stretch)
            elif not self.backward_tapes.repeat(position, stretch.footprint):
                run = partial(self._run_backward, stretch)
                self.backward_tapes.record(position, stretch.footprint, run)

    def _release(self, stretches: Sequence[Stretch]) -> None:
        """Free what the stretches are about to replace."""
        self.backward_tapes.drop()
        for step in (step for x in stretches for segment in x.segments for step in segment):
            self.last_steps.pop(step.first, None)
            self._contexts.pop(step.first, None)
            for position, value in enumerate(step.tops):
                if position not in step.layer.user_tops:
                    value.data.parts = [None]

    def _prepare(self, schedule: ForwardSchedule) -> None:
        sources = {step: step.layer.sources() for step in schedule.preparing}
        stale = [step for step, now in sources.items() if now != self._sources.get(step.layer)]
        if not stale:
            return
        self._sources.update((step.layer, None) for step in stale)  # In case it is interrupted.
        weights = {step.first: step.members[0].params[0].count for step in stale}
        if not (
            self._prepared_on_tape.issuperset(stale)
            and self.forward_tapes.repeat(_PREPARATION, schedule.preparation)
        ):
            self._release(schedule.stretches)
            self._prepared_on_tape = set(stale)
            hands = balanced([step.layer.prepare for step in stale], list(weights.values()))
            run = partial(for_each, call, hands)
            self.forward_tapes.record(_PREPARATION, schedule.preparation, run)
        self._sources.update((step.layer, sources[step]) for step in stale)
        self.stopwatch.lap(weights)

    def _run_forward(self, stretch: Stretch) -> Step | None:
        for segment in stretch.segments:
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
            self._run(segment, self._forward_part)
            step = segment[-1]
            if step.layer.dynamic and [top.shape for top in step.tops] != step.layer.top_shapes:
                step.layer.top_shapes = [top.shape for top in step.tops]
                if not is_dead_end(step.layer):
                    return step
        return None

    def _run_backward(self, stretch: Stretch) -> None:
        for segment in stretch.segments:
            for step in segment:
                for value in (*step.tops, *(value for _, value in step.receivers)):
                    value.diff.regroup(step.parts, step.layout)
                for value in read_backward(step):
                    value.data.regroup(step.parts, step.layout)
            self._run(segment, self._backward_part)

    def _run(self, segment: list[Step], work: Callable[[list[Step], int], None]) -> None:
        parts, threads = segment[0].parts, self.team.size

        def take_parts(rank: int) -> None:
            for part in range(rank, parts, threads):
                work(segment, part)

        if parts == 1:
            work(segment, 0)
        else:
            self.team.run(take_parts)

    def _forward_part(self, segment: list[Step], part: int) -> None:
        for step in segment:
            self._forward(step, part)
            if part % self.team.size == 0:
                do(self.stopwatch.lap, {step.first: 1})

    def _backward_part(self, segment: list[Step], part: int) -> None:
        ledger = Ledger(self.team if segment[0].parts > 1 else None, part)
        for step in segment:
            self._contexts[step.first][part].ledger = ledger
            self._backward(step, part)
            if step is segment[-1]:
                ledger.settle()
            if part == 0:
                do(self.stopwatch.lap, {step.first: 1}, backward=True)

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


def _result(layer: Layer, array: Array, shape: Shape) -> Array:
    array = np.asarray(array, np.float32)
    if array.shape != shape:
        array = contiguous(array).reshape(shape)
    return array if layer.recycles else frozen(array)
