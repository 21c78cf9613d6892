"""Stretches of a pass that run once, and are repeated from a tape for as long as it fits.

A tape reuses its scratch memory without asking the arena. So only recording draws on these arenas,
and to record a stretch anew is to drop the later ones, whose scratch may now be taken.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import is_

from ..arrays import Arena, Array, Layout, Shape, drawing_on, empty, frozen, oriented, same_view
from ..storage import Param
from ..tape import Phase, Tape
from ..threads import Team
from .values import Tensor, stored_shape

Parts = list[Array | None]


@dataclass
class Footprint:
    """What a stretch touches."""

    # What it reads or adds to and does not make, with the shape and the layout that it wants.
    given: Mapping[Tensor, tuple[Shape, Layout]]
    changed: Sequence[Tensor]  # What it makes, adds to or frees.
    params: Sequence[Param]


@dataclass
class Recording:
    phases: list[Phase]
    in_place: list[tuple[Tensor, Parts]]  # Given, in memory that stays where it is.
    copied: list[tuple[Tensor, Array]]  # Given in other memory each time, and copied to here.
    results: list[tuple[Tensor, Parts]]
    bindings: list[object]
    cleared: list[bool]  # The gradients that it overwrites rather than adds to.
    zeroed: bool = False  # Whether the last repeat had to zero some gradients first.


class Recordings:
    """The stretches of a forward or a backward pass, in order."""

    def __init__(self, team: Team, forward: "Recordings | None" = None) -> None:
        self._team = team
        self._arenas = [Arena(smallest=1) for _ in range(team.size)]
        self._learns = forward is not None
        self._copies: Arena = forward._copies if forward else Arena(smallest=1)
        self._others = [self._copies, *(forward._arenas if forward else ())]
        self._schedule: object = None
        self._recordings: list[Recording | None] = []

    def follow(self, schedule: object) -> bool:
        """Start a pass. Returns whether it has other steps than the last."""
        is_new, self._schedule = schedule is not self._schedule, schedule
        if is_new:
            self.drop()
        return is_new

    def drop(self, position: int = 0) -> None:
        del self._recordings[position:]

    def repeat(self, position: int, footprint: Footprint) -> bool:
        """Returns whether there was a tape that still fits."""
        recording = self._recordings[position] if position < len(self._recordings) else None
        if not (recording and self._fits(recording, footprint.params)):
            return False
        for tensor, copy in recording.copied:
            if len(tensor.parts) > 1 or not same_view(tensor.parts[0], copy):
                tensor.export(copy)
        self._team.repeat(recording.phases)
        for tensor, parts in recording.results:
            tensor.parts = parts.copy()
        return True

    def record(self, position: int, footprint: Footprint, run: Callable[[], object]) -> None:
        self.drop(position)
        self._recordings += [None] * (position - len(self._recordings))
        params = footprint.params
        cleared = [param.is_cleared for param in params]
        in_place, copied = [], []
        for tensor, (shape, layout) in footprint.given.items():
            if all(map(self._holds, tensor.arrays())):
                in_place.append((tensor, tensor.parts.copy()))
            else:
                copied.append((tensor, self._copy(tensor, shape, layout)))
        given = {tensor: tensor.parts.copy() for tensor in footprint.given}
        tape = Tape(self._arenas, self._others, [a for param in params for a in param.arrays()])
        with tape.lanes[0].noting():
            run()
        # A given array that was only converted goes back: the new one may lie in earlier scratch.
        for tensor in given.keys() - footprint.changed:
            tensor.parts = given[tensor]
        results = [(tensor, tensor.parts.copy()) for tensor in {*given, *footprint.changed}]
        bindings = [param.binding for param in params]
        recording = Recording(tape.finish(), in_place, copied, results, bindings, cleared)
        self._recordings.append(recording if tape.is_complete else None)

    def detach(self, tensor: Tensor, shape: Shape) -> None:
        """Move contents that an earlier pass left to memory which this pass cannot write over."""
        if any(map(self._holds, tensor.arrays())):
            copy = empty(shape)
            tensor.export(copy)
            tensor.parts = [frozen(copy)]

    def _holds(self, array: Array) -> bool:
        return any(arena.alias(array) is not None for arena in self._arenas + self._others)

    def _copy(self, tensor: Tensor, shape: Shape, layout: Layout) -> Array:
        with drawing_on(self._copies):
            copy = oriented(empty(stored_shape(shape, layout)), layout)
        tensor.export(copy)
        tensor.parts = [frozen(copy)]
        return copy

    def _fits(self, recording: Recording, params: Sequence[Param]) -> bool:
        for tensor, parts in recording.in_place:
            now = tensor.parts
            if len(now) != len(parts) or not (
                all(map(is_, now, parts)) or all(map(same_view, now, parts))
            ):
                return False
        return (
            all(tensor.present for tensor, _ in recording.copied)
            and [param.binding for param in params] == recording.bindings
            and (not self._learns or _match_gradients(recording, params))
        )


def _match_gradients(recording: Recording, params: Sequence[Param]) -> bool:
    """With `iter_size`, a tape that adds to the gradients also serves the pass that sets them."""
    cleared = [param.is_cleared for param in params]
    again, recording.zeroed = recording.zeroed, cleared != recording.cleared
    if not recording.zeroed:
        return True
    if again or any(then > now for then, now in zip(recording.cleared, cleared, strict=True)):
        return False
    for param, then in zip(params, recording.cleared, strict=True):
        if not then:
            param.settle_gradient()
    return True
