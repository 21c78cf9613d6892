"""The steps of one pass, in stretches that are either repeated from a tape or run each time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from ..arrays import Layout
from ..storage import Param
from .blobs import Blob
from .plan import Step
from .recordings import Footprint, Form
from .values import Tensor, Value
from .wiring import Wiring, is_dead_end


@dataclass
class Stretch:
    # Runs of steps that each thread takes alone, and single steps on the whole batch.
    segments: list[list[Step]]
    footprint: Footprint | None  # None if it cannot be recorded.


class ForwardSchedule:
    """With what the pass loads and leaves."""

    def __init__(self, steps: list[Step], wiring: Wiring, *, fills_inputs: bool = False) -> None:
        # Once its tops have their first values, an Input layer has nothing to do.
        working = [s for s in steps if fills_inputs or len(s.layer.user_tops) < max(1, len(s.tops))]
        self.stretches = _stretches(working, _forward_footprint)
        self.preparing = [step for step in steps if step.layer.prepares]
        self.preparation = Footprint({}, [], _params(self.preparing))
        self.layers = [layer for step in steps for layer in step.members]
        self.loaded: dict[Value, None] = {}  # What it reads or shows, and does not compute.
        computed: set[Value] = set()
        for step in steps:
            self.loaded |= {value: None for value in step.bottoms if value not in computed}
            self.loaded |= {step.tops[position]: None for position in step.layer.user_tops}
            computed.update(step.tops)
        first_readers = {value: step for step in steps[::-1] for value in step.bottoms}
        self.copied_at_once = {value for value, step in first_readers.items() if step.repeats}
        written = [top for layer in self.layers for top in wiring.tops[layer.index]]
        named = _by_name(written, wiring)
        self.named = [(blob, value) for blob, value in named if value not in self.loaded]
        # Inputs that it leaves as they are, so that the user's copy stays right.
        self.passed_on = [(blob, value) for blob, value in named if value in self.loaded]
        self.losses = [top for top in written if top.node.loss_weight]
        self.has_dead_ends = any(map(is_dead_end, self.layers))


class BackwardSchedule:
    def __init__(self, steps: list[Step], wiring: Wiring) -> None:
        """The last layer's step comes first."""
        self.steps = steps
        self.stretches = _stretches(steps, _backward_footprint)
        self.seeded: list[Value] = []  # The tops whose gradients come from outside the steps.
        self.written: dict[Value, None] = {}
        for step in steps:
            self.seeded += [top for top in step.tops if top not in self.written]
            self.written |= {value: None for _, value in step.receivers[::-1]}
        self.named = _by_name(self.written, wiring)
        used_up = {top for step in steps for top in step.tops if not top.shows_diff}
        self.leaves_gradients = not used_up.issuperset(self.written)


def _by_name(values: Iterable[Value], wiring: Wiring) -> list[tuple[Blob, Value]]:
    """The last value of each name."""
    last = {value.node.name: value for value in values if value.node.name}
    return [(wiring.blobs[name], value) for name, value in last.items()]


def _stretches(steps: list[Step], footprint: Callable[[list[Step]], Footprint]) -> list[Stretch]:
    runs = [list(run) for _, run in groupby(steps, lambda step: step.repeats)]
    return [Stretch(list(_segments(x)), footprint(x) if x[0].repeats else None) for x in runs]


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
        changed += [value.diff for value in step.tops if not value.shows_diff]  # They are freed.
    return Footprint(given, changed, _params(steps))
