"""The steps of one pass, in stretches that are either repeated from a tape or run each time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from ..arrays import Layout
from ..storage import Param
from .plan import Step
from .recordings import Footprint, Form
from .values import Tensor, Value


@dataclass
class Stretch:
    # Runs of steps that each thread takes alone, and single steps on the whole batch.
    segments: list[list[Step]]
    footprint: Footprint | None  # None if it cannot be recorded.


class Schedule:
    leaves_results = True

    def __init__(self, steps: Sequence[Step], *, backward: bool = False) -> None:
        """The steps are in the order in which they run."""
        self.steps = steps
        self.preparing = [step for step in steps if step.layer.prepares]
        self.preparation = Footprint({}, [], _params(self.preparing))
        self.stretches = []
        footprint = _backward_footprint if backward else _forward_footprint
        for repeats, group in groupby(steps, lambda step: step.repeats):
            run = list(group)
            self.stretches.append(
                Stretch(list(_segments(run)), footprint(run) if repeats else None)
            )


def read_backward(step: Step) -> list[Value]:
    """The values whose data a step's backward pass looks at."""
    return step.bottoms * step.layer.reads_bottoms + step.tops * step.layer.reads_tops


def _segments(steps: list[Step]) -> Iterator[list[Step]]:
    for parts, run in groupby(steps, lambda step: step.parts):
        if parts > 1:
            yield list(run)
        else:
            yield from ([step] for step in run)


def _params(steps: Sequence[Step]) -> list[Param]:
    return [param for step in steps for layer in step.members for param in layer.params]


def _forward_footprint(steps: list[Step]) -> Footprint:
    given: dict[Tensor, Form] = {}
    made = {top.data for step in steps for top in step.tops}
    freed = []
    for step in steps:
        layout = Layout.PLAIN if step.layer.strided else step.layout
        for value, last in zip(step.bottoms, step.frees, strict=True):
            if value.data not in made:
                given.setdefault(value.data, Form(value.shape, layout, step.parts))
                freed += [value.data] * last
    return Footprint(given, [*made, *freed], _params(steps))


def _backward_footprint(steps: list[Step]) -> Footprint:
    given: dict[Tensor, Form] = {}
    changed = []
    for step in steps:
        receivers = [value for _, value in step.receivers]
        for value in step.tops + receivers:
            given.setdefault(value.diff, Form(value.shape, step.layout, step.parts))
        for value in read_backward(step):
            given.setdefault(value.data, Form(value.shape, step.layout, step.parts))
        changed += [value.diff for value in receivers]
        changed += [value.diff for value in step.tops if not value.shows_diff]
    return Footprint(given, changed, _params(steps))
