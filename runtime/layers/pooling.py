"""Pooling."""

from typing import Any

import numpy as np

from protolint.layers import pooling as specs
from protolint.layers.window import Geometry

from ..kernels import pooling
from ..kernels.bands import apply_spatially, window_means
from ..kernels.copying import zeros
from ..kernels.windows import Window
from .base import Array, Context, Diffs, Layer, Layout, Shape


class Pooler:
    """Pools (H, W, N, C) by one method. `forward` also returns what `backward` needs."""

    def __init__(
        self, geometry: Geometry, size: Shape, out: Shape, method: str, phase: str
    ) -> None:
        self.window = Window(size, out, *geometry[1:])
        self.method = method
        self.samples = phase == "TRAIN"

    def forward(self, x: Array, context: Context, *, winners: bool = False) -> tuple[Array, Any]:
        if self.method == "AVE":
            return self._average(x, transposed=False), None
        if self.method == "STOCHASTIC":
            return self._sample(x, context.random()) if self.samples else self._expect(x)
        if winners or context.differentiated:
            return pooling.max_pool_with_winners(self.window, x)
        return pooling.max_pool(self.window, x), None

    def backward(self, dy: Array, saved: Any) -> Array:
        if self.method == "AVE":
            return self._average(dy, transposed=True)
        if self.method == "MAX":
            return pooling.max_pool_gradient(self.window, dy, saved)
        dx = zeros((*self.window.size, *dy.shape[2:]))
        for tap, (outputs, inputs) in enumerate(self.window.reaches(self.window.whole)):
            if self.samples:
                dx[inputs] += dy[outputs] * (saved[outputs] == tap)
            else:
                x, y, total = saved
                dx[inputs] += dy[outputs] * (2 * x[inputs] - y[outputs]) / total[outputs]
        return dx

    def _average(self, array: Array, *, transposed: bool) -> Array:
        window = self.window
        down, across = map(
            window_means, window.size, window.out, window.kernel, window.stride, window.pad
        )
        return apply_spatially(down, across, array, transposed=transposed)

    def _sums(self, x: Array) -> Array:
        total = zeros((*self.window.out, *x.shape[2:]))
        for outputs, inputs in self.window.reaches(self.window.whole):
            total[outputs] += x[inputs]
        return total

    def _sample(self, x: Array, random: "np.random.Generator") -> tuple[Array, Array]:
        """Draw one input of each window, with a chance in proportion to its value."""
        threshold = self._sums(x)
        threshold *= random.random(threshold.shape, np.float32)
        running, y = zeros(threshold.shape), zeros(threshold.shape)
        chosen = np.full(threshold.shape, -1, np.int32)
        for tap, (outputs, inputs) in enumerate(self.window.reaches(self.window.whole)):
            running[outputs] += x[inputs]
            hit = (running[outputs] >= threshold[outputs]) & (chosen[outputs] < 0)
            chosen[outputs] += hit * np.int32(tap + 1)
            y[outputs] += hit * x[inputs]
        return y, chosen

    def _expect(self, x: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        """The mean of what `_sample` draws."""
        total = self._sums(x) + np.finfo(np.float32).tiny
        y = self._sums(x * x) / total
        return y.copy(), (x, y, total)


class Pooling(Layer):
    type = "Pooling"
    spec: specs.Pooling
    layout = Layout.SPATIAL
    per_sample = recycles = True
    reads_bottoms = reads_tops = False

    def arrange(self) -> None:
        bottom, top, spec = self.bottom_shapes[0], self.top_shapes[0], self.spec
        self._pooler = Pooler(spec.geometry(bottom), bottom[2:], top[2:], spec.method, spec.phase)
        self.repeats = spec.method != "STOCHASTIC" and len(self.top_shapes) == 1

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        has_mask = len(self.top_shapes) > 1
        y, saved = self._pooler.forward(bottoms[0], context, winners=has_mask)
        if context.differentiated:
            context.saved = saved
        return [y, pooling.winner_positions(self._pooler.window, saved)] if has_mask else [y]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        return [self._pooler.backward(diffs[0], context.saved)]
