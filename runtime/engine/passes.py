"""Forward and backward passes over a range of layers, in step with the arrays that users hold."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from protolint.errors import ProtolintError

from ..arrays import Shape
from ..layers.base import Layer
from ..layers.convolution import Convolution
from ..threads import Team
from .executor import Executor
from .plan import Planner, Step
from .schedule import BackwardSchedule, ForwardSchedule
from .values import Tensor, Value
from .wiring import Wiring


class Passes:
    """Ranges are of layer indices, and include both ends."""

    def __init__(self, wiring: Wiring, team: Team) -> None:
        self.wiring = wiring
        self.team = team
        self.executor = Executor(team)
        self._planner = Planner(wiring, team.size)
        self._cuts: set[int] = set()  # Where passes have started or ended: no fusing across these.
        self._plan()
        self._planned_shapes: list[Shape] | None = wiring.shapes()
        self._backward_reached: int | None = None
        inputs = [step for step in self._steps if step.layer.user_tops]
        for step in inputs:
            for position in step.layer.user_tops:
                self._lend_in_place(step.tops[position])
        with team.working():
            self.executor.forward(ForwardSchedule(inputs, wiring, fills_inputs=True))

    def reshape(self, start: int = 0) -> None:
        self._planned_shapes = None
        self.wiring.follow_shapes(start)
        if start == 0:
            self._planned_shapes = self.wiring.shapes()
        if self.wiring.planned_shapes() != self._planned_for:
            self._plan()

    def forward(self, start: int, end: int) -> float:
        """Returns the weighted sum of the losses in the range."""
        if self.wiring.shapes() != self._planned_shapes:
            self.reshape(start)
        self._cut(start, end + 1)
        self._backward_reached = None
        whole = schedule = self._forward_schedule(start, end)
        with self._working():
            for value in whole.loaded:
                self._load(value, borrow=value in whole.copied_at_once)
            while surprise := self.executor.forward(schedule):
                self.reshape(surprise.last + 1)
                schedule = self._forward_schedule(surprise.last + 1, end)
            if whole.has_dead_ends and self._planned_shapes is not None:
                self._planned_shapes = self.wiring.shapes()
            for layer in whole.layers:
                layer.passes += 1
            for blob, value in whole.named:
                blob.data_mirror.push(value.data, value.shape)
            for blob, value in whole.passed_on:
                blob.data_mirror.tensor = value.data
            return sum(
                top.node.loss_weight * float(part.sum())
                for top in whole.losses
                for part in top.data.arrays()
            )

    def backward(self, start: int, end: int) -> None:
        wiring = self.wiring
        if not wiring.gradients:
            raise ProtolintError("this net was made for forward passes only; pass gradients=True")
        if wiring.shapes() != self._planned_shapes:
            self.reshape(end)
        self._cut(end, start + 1)
        schedule = self._backward_schedule(start, end)
        with self._working():
            for blob in wiring.blobs.values():
                blob.pull()
            for step in reversed(schedule.steps):
                if not self._is_ready(step):
                    self._rerun(step)
            self._seed_gradients(schedule, start)
            self.executor.backward(schedule)
            for blob, value in schedule.named:
                blob.diff_mirror.push(value.diff, value.shape)
        self._backward_reached = end

    def first_non_finite(self) -> Layer | None:
        """Run the last batch again, a layer at a time, until a top is infinite or NaN."""
        with self._working():
            for step in self._planner.plan(range(len(self.wiring.layers))):
                if step.bottoms:
                    self._rerun(step)
                if not all(np.isfinite(a).all() for top in step.tops for a in top.data.arrays()):
                    return step.layer
        return None

    @contextmanager
    def _working(self) -> Iterator[None]:
        try:
            with self.team.working():
                yield
        except MemoryError as error:
            raise ProtolintError(f"the net ran out of memory: {error}") from None

    def _lend_in_place(self, value: Value) -> None:
        """Let tapes read an image where the user writes it, if one convolution alone reads it.

        That converts it in any case, and does so anew in every pass that takes up an edit.
        """
        blob = self.wiring.blobs[value.node.name]
        if blob.values == [value] and len(value.node.readers) == 1:
            reader = self.wiring.layers[self.wiring.index[value.node.readers[0]]]
            if isinstance(reader, Convolution) and reader.strided:
                blob.data_mirror.home = self.executor.forward_tapes.inputs

    def _plan(self) -> None:
        self._steps = self._planner.plan(self._cuts)
        self._planned_for = self.wiring.planned_shapes()
        # Each holds the last range only.
        self._forward: dict[tuple[int, int], ForwardSchedule] = {}
        self._backward: dict[tuple[int, int], BackwardSchedule] = {}

    def _range(self, first: int, last: int) -> list[Step]:
        return [step for step in self._steps if first <= step.first <= last]

    def _forward_schedule(self, start: int, end: int) -> ForwardSchedule:
        if (start, end) not in self._forward:
            self._forward = {(start, end): ForwardSchedule(self._range(start, end), self.wiring)}
        return self._forward[start, end]

    def _backward_schedule(self, start: int, end: int) -> BackwardSchedule:
        if (start, end) not in self._backward:
            steps = [step for step in self._range(end, start) if step.runs_backward]
            self._backward = {(start, end): BackwardSchedule(steps[::-1], self.wiring)}
        return self._backward[start, end]

    def _cut(self, *boundaries: int) -> None:
        inside = {b for b in boundaries if 0 < b < len(self.wiring.layers)} - self._cuts
        if inside:
            self._cuts |= inside
            self._plan()

    def _load(self, value: Value, *, borrow: bool = False) -> None:
        """Give a value what its name holds now, as Caffe's one array for the name would."""
        blob = self.wiring.blobs[value.node.name]
        blob.data_mirror.pull(value.shape, borrow=borrow and blob.data_mirror.tensor is value.data)
        if blob.data_mirror.tensor.holds(value.shape):
            self._take(value.data, blob.data_mirror.tensor, value.shape)
        elif blob.kept:
            value.data.fill(value.shape, 0)
        else:
            raise ProtolintError(f"to start a pass after blob `{value.node.name}`, `keep` it")

    def _is_ready(self, step: Step) -> bool:
        """Whether the last forward pass ran this very step, with these shapes."""
        ran = self.executor.last_steps.get(step.first)
        return ran is step or bool(
            ran and ran.layer is step.layer and ran.bottom_shapes == step.bottom_shapes
        )

    def _rerun(self, step: Step) -> None:
        """Run a step forward with the random draws of its last pass, and leave no trace."""
        for value in step.bottoms:
            if not value.data.holds(value.shape):
                self._load(value)
        statistics = [
            (param, param.value.copy())
            for layer in step.members
            for param, use in zip(layer.params, layer.node.params, strict=False)
            if not use.slot.learned
        ]
        passes = step.layer.passes
        step.layer.passes = max(0, passes - 1)
        try:
            self.executor.forward(ForwardSchedule([step], self.wiring))
        finally:
            step.layer.passes = passes
            for param, values in statistics:
                param.assign(values)

    def _seed_gradients(self, schedule: BackwardSchedule, start: int) -> None:
        """Set each gradient to what it is before the steps add to it."""
        resumed = self._backward_reached == start + 1
        for top in schedule.seeded:
            self._seed_from_name(top)
        for value in schedule.written:
            if not (resumed and self._has_gradient_after(value, start)):
                value.diff.parts = [None]
                if value.node.loss_weight:
                    value.diff.fill(value.shape, value.node.loss_weight)

    def _take(self, tensor: Tensor, source: Tensor, shape: Shape) -> None:
        tensor.share(source)
        if source is not tensor:  # It may be a result of the pass that is about to be repeated.
            self.executor.backward_tapes.detach(tensor, shape)

    def _seed_from_name(self, value: Value) -> None:
        blob = self.wiring.blobs.get(value.node.name)
        if blob and blob.diff_mirror.tensor.holds(value.shape):
            self._take(value.diff, blob.diff_mirror.tensor, value.shape)
        else:
            value.diff.fill(value.shape, value.node.loss_weight)

    def _has_gradient_after(self, value: Value, index: int) -> bool:
        return any(
            self.wiring.index[reader] > index and reader.needs_backward and wanted
            for reader in value.node.readers
            for bottom, wanted in zip(reader.bottoms, reader.propagate_down, strict=False)
            if bottom is value.node
        )
