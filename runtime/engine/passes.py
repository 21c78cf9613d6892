"""Forward and backward passes over a range of layers, in step with the arrays that users hold."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from protolint.errors import ProtolintError

from ..arrays import Shape
from ..layers.base import Layer
from ..threads import Team
from .executor import Executor
from .plan import Planner, Step
from .values import Value
from .wiring import Wiring


class Passes:
    """Ranges are of layer indices, and include both ends."""

    def __init__(self, wiring: Wiring, team: Team) -> None:
        self.wiring = wiring
        self.team = team
        self.executor = Executor(team)
        self._planner = Planner(wiring, team.size)
        self._cuts: set[int] = set()  # Where passes have started or ended: no fusing across these.
        self._steps = self._planner.plan(self._cuts)
        self._planned_shapes: list[Shape] | None = wiring.shapes()
        self._backward_reached: int | None = None
        with team.working():
            self.executor.forward(step for step in self._steps if step.layer.user_tops)

    def reshape(self, start: int = 0) -> None:
        self._planned_shapes = None
        self.wiring.follow_shapes(start)
        if start == 0:
            self._planned_shapes = self.wiring.shapes()
        self._steps = self._planner.plan(self._cuts)

    def forward(self, start: int, end: int) -> float:
        """Returns the weighted sum of the losses in the range."""
        wiring = self.wiring
        if wiring.shapes() != self._planned_shapes:
            self.reshape(start)
        self._cut(start, end + 1)
        self._backward_reached = None
        written = [top for tops in wiring.tops[start : end + 1] for top in tops]
        with self._working():
            self._gather_inputs(start, end)
            position = start
            while surprise := self.executor.forward(self._range(position, end)):
                position = surprise.last + 1
                surprise.layer.top_shapes = [top.shape for top in surprise.tops]
                self.reshape(position)
            for layer in wiring.layers[start : end + 1]:
                layer.passes += 1
            for name, value in {top.node.name: top for top in written}.items():
                if name:
                    wiring.blobs[name].data_mirror.push(value.data, value.shape)
            return sum(
                top.node.loss_weight * float(part.sum())
                for top in written
                if top.node.loss_weight
                for part in top.data.arrays()
            )

    def backward(self, start: int, end: int) -> None:
        wiring = self.wiring
        if not wiring.gradients:
            raise ProtolintError("this net was made for forward passes only; pass gradients=True")
        if wiring.shapes() != self._planned_shapes:
            self.reshape(end)
        self._cut(end, start + 1)
        steps = [step for step in self._range(end, start) if step.layer.differentiated]
        with self._working():
            for blob in wiring.blobs.values():
                blob.data_mirror.pull(blob.shape)
                blob.diff_mirror.pull(blob.shape)
            for step in steps:
                if not self._is_ready(step):
                    self._replay(step)
            steps.reverse()
            written = self._seed_gradients(steps, start)
            self.executor.backward(steps)
            for name, value in {value.node.name: value for value in written}.items():
                wiring.blobs[name].diff_mirror.push(value.diff, value.shape)
        self._backward_reached = end

    def first_non_finite(self) -> Layer | None:
        """Run the last batch again, a layer at a time, until a top is infinite or NaN."""
        with self._working():
            for step in self._planner.plan(range(len(self.wiring.layers))):
                if step.bottoms:
                    self._replay(step)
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

    def _range(self, first: int, last: int) -> list[Step]:
        if first == 0 and last == len(self.wiring.layers) - 1:
            return self._steps
        return [step for step in self._steps if first <= step.first <= last]

    def _cut(self, *boundaries: int) -> None:
        inside = {b for b in boundaries if 0 < b < len(self.wiring.layers)} - self._cuts
        if inside:
            self._cuts |= inside
            self._steps = self._planner.plan(self._cuts)

    def _gather_inputs(self, start: int, end: int) -> None:
        """Free what the pass will replace, and load what it reads but does not compute."""
        computed: set[Value] = set()
        given: list[Value] = []
        for step in self._range(start, end):
            given += [value for value in step.bottoms if value not in computed]
            given += [step.tops[position] for position in step.layer.user_tops]
            computed.update(step.tops)
            self.executor.forget(step)
        for value in dict.fromkeys(given):
            self._load(value)
        for value in computed.difference(given):
            value.data.parts = [None]

    def _load(self, value: Value) -> None:
        """Give a value what its name holds now, as Caffe's one array for the name would."""
        blob = self.wiring.blobs[value.node.name]
        blob.data_mirror.pull(value.shape)
        if blob.data_mirror.tensor.holds(value.shape):
            value.data.share(blob.data_mirror.tensor)
        elif blob.kept:
            value.data.fill(value.shape, 0)
        else:
            raise ProtolintError(f"to start a pass after blob `{value.node.name}`, `keep` it")

    def _is_ready(self, step: Step) -> bool:
        """Whether the last forward pass ran this very step, with these shapes."""
        ran = self.executor.last_steps.get(step.first)
        return bool(ran and ran.layer is step.layer and ran.bottom_shapes == step.bottom_shapes)

    def _replay(self, step: Step) -> None:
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
            self.executor.forward([step])
        finally:
            step.layer.passes = passes
            for param, values in statistics:
                param.assign(values)

    def _seed_gradients(self, steps: list[Step], start: int) -> list[Value]:
        """Set each gradient to what it is before the steps add to it. Returns those they add to."""
        resumed = self._backward_reached == start + 1
        written: dict[Value, None] = {}
        for step in steps:
            for top in step.tops:
                if top not in written:
                    self._seed_from_name(top)
            for _, value in step.receivers[::-1]:
                if value in written:
                    continue
                written[value] = None
                if resumed and self._has_gradient_after(value, start):
                    continue
                value.diff.parts = [None]
                if value.node.loss_weight:
                    value.diff.fill(value.shape, value.node.loss_weight)
        return list(written)

    def _seed_from_name(self, value: Value) -> None:
        blob = self.wiring.blobs.get(value.node.name)
        if blob and blob.diff_mirror.tensor.holds(value.shape):
            value.diff.share(blob.diff_mirror.tensor)
        else:
            value.diff.fill(value.shape, value.node.loss_weight)

    def _has_gradient_after(self, value: Value, index: int) -> bool:
        return any(
            self.wiring.index[reader] > index and reader.needs_backward and wanted
            for reader in value.node.readers
            for bottom, wanted in zip(reader.bottoms, reader.propagate_down, strict=False)
            if bottom is value.node
        )
