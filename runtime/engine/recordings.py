"""Stretches of a pass that run once, and are repeated from a tape for as long as it fits.

A tape reuses its scratch memory without asking the arena. So only recording draws on these arenas,
and to record a stretch anew is to drop the later ones, whose scratch may now be taken.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..arrays import Arena, Array, Layout, Shape, drawing_on, empty, frozen, same_view
from ..storage import Param
from ..tape import Phase, Tape
from ..threads import Team
from .values import Tensor, blank_parts

Parts = list[Array | None]


class Form(NamedTuple):
    """How a step wants a tensor."""

    shape: Shape
    layout: Layout
    parts: int


@dataclass
class Footprint:
    """What a stretch touches."""

    given: Mapping[Tensor, Form]  # What it reads or adds to, and does not make.
    changed: Sequence[Tensor]  # What it makes, adds to or frees.
    params: Sequence[Param]


@dataclass
class Recording:
    phases: list[Phase]
    in_place: list[tuple[Tensor, Parts]]  # Given in memory that stays where it is.
    # Given in other memory each time: where it is copied to, and the read-only views of that.
    copied: list[tuple[Tensor, list[Array], Parts]]
    results: dict[Tensor, Parts]
    bindings: list[object]
    cleared: list[bool]  # The gradients that it overwrites rather than adds to.
    just_differed: bool = False  # Whether the last pass found other gradients cleared.


class Recordings:
    """The stretches of a forward or a backward pass, in order."""

    def __init__(self, team: Team, forward: "Recordings | None" = None) -> None:
        self._team = team
        self._forward = forward
        self._own = [Arena(smallest=1) for _ in range(team.size)]
        self._in_use = self._own  # One for each thread.
        # For the inputs of all tapes. It is never scratch, so what lies there lasts.
        self.inputs: Arena = forward.inputs if forward else Arena(smallest=1)
        self._readable: list[Arena] = self._own + (forward._readable if forward else [self.inputs])
        self._schedule: object = None
        self._was_new = False
        self._expects_repeats = True
        self._recordings: list[Recording | None] = []

    def follow(self, schedule: object, *, in_forward_scratch: bool = False) -> bool:
        """Start a pass. Returns whether it has other steps than the last.

        A backward pass that leaves nothing behind can work in the forward pass's scratch.
        """
        is_new = schedule is not self._schedule
        # Where each pass differs from the last, as with images of any size, tapes only cost time.
        self._expects_repeats = not (is_new and self._was_new)
        self._was_new = is_new and self._schedule is not None
        self._schedule = schedule
        if is_new:
            self.drop()
            self._in_use = (self._forward if self._forward and in_forward_scratch else self)._own
        return is_new

    def drop(self, position: int = 0) -> None:
        del self._recordings[position:]

    def repeat(self, position: int, footprint: Footprint) -> bool:
        """Returns whether there was a tape that still fits."""
        recording = self._recordings[position] if position < len(self._recordings) else None
        if not (recording and self._fits(recording, footprint.params)):
            return False
        for tensor, copies, views in recording.copied:
            if not _same_parts(tensor.parts, views):
                tensor.export(*copies)
        self._team.repeat(recording.phases)
        for tensor, parts in recording.results.items():
            tensor.parts = parts.copy()
        return True

    def record(self, position: int, footprint: Footprint, run: Callable[[], object]) -> None:
        self.drop(position)
        self._recordings += [None] * (position - len(self._recordings))
        params = footprint.params
        cleared = [param.is_cleared for param in params]
        in_place, copied = [], []
        for tensor, form in footprint.given.items():
            if all(map(self._holds, tensor.arrays())):
                in_place.append((tensor, tensor.parts.copy()))
            else:
                copied.append((tensor, self._copy(tensor, form), tensor.parts.copy()))
        results = {tensor: tensor.parts.copy() for tensor in footprint.given}
        tape = Tape(self._in_use, self._readable, [a for param in params for a in param.arrays()])
        tape.is_kept = self._expects_repeats
        try:
            with tape.lanes[0].noting():
                run()
        except BaseException:  # Anything may have been left in the scratch of the earlier tapes.
            self.drop()
            (self._forward or self).drop()
            raise
        results |= {tensor: tensor.parts.copy() for tensor in footprint.changed}
        # A given array that was only converted goes back: the new one may lie in earlier scratch.
        for tensor, parts in results.items():
            tensor.parts = parts.copy()
        bindings = [param.binding for param in params]
        recording = Recording(tape.finish(), in_place, copied, results, bindings, cleared)
        self._recordings.append(recording if tape.is_kept else None)

    def detach(self, tensor: Tensor, shape: Shape) -> None:
        """Move contents that an earlier pass left to memory which this pass cannot write over."""
        if any(map(self._holds, tensor.arrays())):
            copy = empty(shape)
            tensor.export(copy)
            tensor.parts = [frozen(copy)]

    def _holds(self, array: Array) -> bool:
        return any(arena.alias(array) is not None for arena in self._readable)

    def _copy(self, tensor: Tensor, form: Form) -> list[Array]:
        with drawing_on(self.inputs):
            copies = blank_parts(*form)
        tensor.export(*copies)
        tensor.parts = list(map(frozen, copies))
        return copies

    def _fits(self, recording: Recording, params: Sequence[Param]) -> bool:
        return (
            all(_same_parts(tensor.parts, parts) for tensor, parts in recording.in_place)
            and all(tensor.present for tensor, _, _ in recording.copied)
            and [param.binding for param in params] == recording.bindings
            and (not self._forward or _match_gradients(recording, params))
        )


def _same_parts(parts: Parts, others: Sequence[Array | None]) -> bool:
    return len(parts) == len(others) and all(map(same_view, parts, others))


def _match_gradients(recording: Recording, params: Sequence[Param]) -> bool:
    """With `iter_size`, a tape that adds to the gradients also serves the pass that sets them."""
    cleared = [param.is_cleared for param in params]
    again, recording.just_differed = recording.just_differed, cleared != recording.cleared
    if not recording.just_differed:
        return True
    would_lose = any(then and not now for then, now in zip(recording.cleared, cleared, strict=True))
    if would_lose or again:  # If every pass sets them, a new tape saves writing the zeros.
        return False
    for param, then in zip(params, recording.cleared, strict=True):
        if not then:
            param.settle_gradient()
    return True
