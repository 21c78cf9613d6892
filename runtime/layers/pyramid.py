"""Spatial pyramid pooling."""

from functools import reduce
from itertools import accumulate
from math import prod

import numpy as np

from protolint.layers import pooling as specs

from ..arrays import oriented, reuse
from ..kernels.copying import contiguous
from .base import Array, Context, Diffs, Layer, Layout
from .pooling import Pooler


class SPP(Layer):
    """A single level's top is (N, C, 1, 1), which has the same order in either layout."""

    type = "SPP"
    spec: specs.SPP
    layout = Layout.SPATIAL
    per_sample = True
    reads_bottoms = reads_tops = False

    def arrange(self) -> None:
        spec, (_, channels, height, width) = self.spec, self.bottom_shapes[0]
        levels = spec.levels(height, width)
        self._poolers = [
            Pooler(geometry, (height, width), grid, spec.method, spec.phase)
            for geometry, grid in levels
        ]
        self._ends = list(accumulate(channels * prod(grid) for _, grid in levels))

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        levels = [pooler.forward(bottoms[0], context) for pooler in self._poolers]
        grids = [oriented(grid, self.layout) for grid, _ in levels]
        context.saved = [saved for _, saved in levels]
        return [np.hstack([grid.reshape(len(grid), -1) for grid in grids])]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        pieces = np.split(diffs[0].reshape(-1, self._ends[-1]), self._ends[:-1], 1)
        gradients = []
        for pooler, piece, saved in zip(self._poolers, pieces, context.saved, strict=True):
            grid = oriented(piece.reshape(len(piece), -1, *pooler.window.out), self.layout)
            gradients.append(pooler.backward(contiguous(grid), saved))
        total = reuse(gradients[0])
        return [reduce(lambda so_far, more: np.add(so_far, more, out=total), gradients)]
