"""The planner: which layers run as one, in which layout, on how many threads, and what is freed."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import prod

from ..arrays import Layout, Shape
from ..layers.base import Layer
from ..layers.fused import fuse
from .values import Value, part_shapes, stored_shape
from .wiring import Wiring

WORTH_SPLITTING = 2_000_000  # Multiply-adds that repay cutting up a batch which comes whole.
LARGEST = 1 << 21  # Elements of a passing value that one thread holds, if no backward pass follows.
_FEW_ITEMS = 8  # A smaller batch, or one of under two items for each thread, is split only if
EVEN_ENOUGH = 0.88  # its mean part is more than this share of the largest.
_LONGEST_CHAIN = 5


@dataclass(eq=False)
class Step:
    """One call: of a layer, or of a fused layer that stands for several in a row."""

    layer: Layer
    members: Sequence[Layer]
    bottoms: list[Value]
    tops: list[Value]
    # After its bottoms', a fused layer gives the gradient of its first member's top, if it shows.
    shown: list[Value]
    layout: Layout = Layout.PLAIN
    parts: int = 1  # Into how many the batch is cut: as a rule one, or one for each thread.
    # The shapes of the arrays, by part.
    bottom_shapes: list[list[Shape]] = field(default_factory=list)
    top_shapes: list[list[Shape]] = field(default_factory=list)
    frees: list[bool] = field(default_factory=list)  # Whether it is the last to need each bottom.

    def __post_init__(self) -> None:
        self.first, self.last = self.members[0].index, self.members[-1].index
        # After a Filter that kept nothing, say. Its tops are then zeros, and it is not called.
        self.is_idle = (
            not self.layer.dynamic
            and bool(self.bottoms)
            and any(
                values and all(0 in value.shape for value in values)
                for values in (self.bottoms, self.tops)
            )
        )
        self.runs_backward = self.layer.differentiated and not self.layer.is_data
        # Whether a later pass may repeat its calls of NumPy without asking it.
        self.repeats = not self.is_idle and all(member.repeats for member in self.members)
        # The values that get a gradient, by their place in the result of `backward`.
        wanted = [*self.layer.node.propagate_down, *[True] * len(self.shown)]
        values = enumerate(self.bottoms + self.shown)
        self.receivers = [(place, value) for place, value in values if wanted[place]]


class Planner:
    def __init__(self, wiring: Wiring, threads: int) -> None:
        self._wiring = wiring
        self._threads = threads
        self._fused: dict[tuple[Layer, ...], Layer | None] = {}  # They cache their weights.

    def plan(self, cuts: Collection[int]) -> list[Step]:
        """Steps for the current shapes. A layer whose index is in `cuts` starts a step."""
        steps = list(self._steps(cuts))
        producers: dict[Value, Step] = {}
        for step in steps:
            self._place(step, producers[step.bottoms[0]] if step.bottoms else None)
            producers.update(dict.fromkeys(step.tops, step))
        if not self._wiring.gradients:
            self._take_turns(steps)
        for step in steps:
            step.bottom_shapes = _part_shapes(step, step.bottoms + step.shown)
            step.top_shapes = _part_shapes(step, step.tops)
        _mark_last_uses(steps)
        return steps

    def _steps(self, cuts: Collection[int]) -> Iterator[Step]:
        wiring = self._wiring
        index = 0
        while index < len(wiring.layers):
            layer, members = self._longest_fusion(self._chain(index, cuts))
            tops = wiring.tops[members[-1].index]
            shown = [top for top in wiring.tops[index] if top.shows_diff and len(members) > 1]
            yield Step(layer, members, wiring.bottoms[index], tops, shown)
            index += len(members)

    def _chain(self, index: int, cuts: Collection[int]) -> list[Layer]:
        """The layers from `index` on that pass one value along, which nothing else sees."""
        wiring = self._wiring
        end = index + 1
        while end < min(len(wiring.layers), index + _LONGEST_CHAIN) and end not in cuts:
            link = wiring.tops[end - 1]
            if len(link) != 1 or link != wiring.bottoms[end]:
                break
            if link[0].shows_data or len(link[0].node.readers) > 1:
                break
            end += 1
        return wiring.layers[index:end]

    def _longest_fusion(self, chain: list[Layer]) -> tuple[Layer, Sequence[Layer]]:
        wiring = self._wiring
        for length in range(len(chain), 1, -1):
            members = tuple(chain[:length])
            backward = {member.differentiated for member in members}
            inner = [wiring.tops[member.index][0] for member in members[:-1]]
            if backward != {False} and (False in backward or any(v.shows_diff for v in inner[1:])):
                continue
            if members not in self._fused:
                self._fused[members] = fuse(members, shows_diff=inner[0].shows_diff)
            if fused := self._fused[members]:
                return fused, members
        return chain[0], chain[:1]

    def _place(self, step: Step, producer: Step | None) -> None:
        head = step.members[0]
        step.layout = head.layout
        if step.layout is Layout.ANY:
            step.layout = producer.layout if producer else Layout.PLAIN
        if producer and head.per_sample and self._splits(step, producer):
            step.parts = self._threads

    def _take_turns(self, steps: list[Step]) -> None:
        """Where passing values are large, each thread takes its items in several parts."""

        def size(step: Step) -> int:
            passing = [v for v in step.bottoms + step.tops if not v.shows_data]
            head = step.members[0]
            is_free = step.parts == self._threads and head.per_sample and head.takes_turns
            return max((prod(value.shape) for value in passing if is_free), default=0)

        for is_large, group in groupby(steps, lambda step: size(step) > LARGEST * self._threads):
            run = list(group)
            batches = {value.shape[:1] for step in run for value in step.bottoms + step.tops}
            if is_large and len(batches) == 1:
                ((batch,),) = batches
                turns = -(-max(map(size, run)) // (LARGEST * self._threads))
                for step in run:
                    step.parts *= max(1, min(turns, batch // self._threads))

    def _splits(self, step: Step, producer: Step) -> bool:
        batches = {value.shape[:1] for value in step.bottoms + step.tops}
        if len(batches) > 1 or () in batches:
            return False
        ((batch,),) = batches
        if not _divides_well(batch, self._threads):
            return False
        head = step.members[0]
        multiply_adds = head.spec.multiply_adds(head.bottom_shapes, head.top_shapes) or 0
        work = multiply_adds + 3 * prod(step.bottoms[0].shape)
        return producer.parts > 1 or work >= WORTH_SPLITTING


def _divides_well(batch: int, threads: int) -> bool:
    """With empty or very uneven parts, the threads share the rows of each layer instead."""
    evenness = batch / (threads * -(-batch // threads)) if batch >= threads else 0
    return evenness > EVEN_ENOUGH or batch >= max(_FEW_ITEMS, 2 * threads)


def _part_shapes(step: Step, values: list[Value]) -> list[list[Shape]]:
    shapes = [part_shapes(value.shape, step.parts) for value in values]
    return [[stored_shape(x[part], step.layout) for x in shapes] for part in range(step.parts)]


def _mark_last_uses(steps: list[Step]) -> None:
    needed: set[Value] = set()
    for step in steps:
        # A source's tops stay, so that the batch can be run again.
        if not step.bottoms or (step.layer.differentiated and step.layer.reads_tops):
            needed.update(step.tops)
        if step.layer.differentiated and step.layer.reads_bottoms:
            needed.update(step.bottoms)
    for step in reversed(steps):
        for value in reversed(step.bottoms):
            step.frees.insert(0, not value.shows_data and value not in needed)
            needed.add(value)
