"""Adding the threads' gradients of parameters to the parameters' own."""

from .arrays import Array, empty
from .kernels.copying import add_into, contiguous, copy_into
from .storage import Param
from .tape import do
from .threads import Team, aligned_spans

_MOST_PENDING = 1 << 20  # Elements that may wait, so that the threads meet less often.
_WORTH_CUTTING = 1 << 16


class Ledger:
    """One thread's gradients that are still to be added. Without a team, none has to wait."""

    def __init__(self, team: Team | None = None, part: int = 0) -> None:
        self._team = team
        self._part = part
        self._pending: list[tuple[Param, Array | None]] = []

    def room(self, param: Param) -> Array:
        """Where to compute a gradient before `add`: in place, if it is the first."""
        if self._part == 0 and param.is_cleared:
            return do(param.open_gradient)[0]
        return empty(param.shape)

    def add(self, param: Param, gradient: Array) -> None:
        if not param.learns:
            return
        # What was computed in its `room` needs no adding, but the threads must still meet.
        flat = None if param.is_gradient(gradient) else contiguous(gradient).reshape(-1)
        if self._team is None:
            _add_up(do(param.open_gradient), [flat], slice(None))
            return
        self._pending.append((param, flat))
        if sum(param.count for param, _ in self._pending) > _MOST_PENDING:
            self.settle()

    def settle(self) -> None:
        """The threads meet. Each then adds up one run of the elements, in a fixed order."""
        if not (self._team and self._pending):
            return
        mine = [
            (flat, do(param.open_gradient) if self._part == 0 else None)
            for param, flat in self._pending
        ]
        self._pending = []
        for parts in zip(*self._team.exchange(self._part, mine), strict=True):
            opened = parts[0][1]
            assert opened
            size = opened[0].size
            runs = aligned_spans(size, len(parts) if size >= _WORTH_CUTTING else 1)
            if self._part < len(runs):
                _add_up(opened, [flat for flat, _ in parts], runs[self._part])


def _add_up(opened: tuple[Array, bool], addends: list[Array | None], run: slice) -> None:
    gradient, overwrite = opened
    target = gradient.reshape(-1)[run]
    terms = [addend[run] for addend in addends if addend is not None]
    if not terms:
        return
    total, *others = terms if overwrite else [target, *terms]
    if not others:
        copy_into(target, total)
    for addend in others:
        total = add_into(target, total, addend)
