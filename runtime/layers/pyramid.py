"""Spatial pyramid pooling."""

from functools import reduce
from itertools import accumulate
from math import prod

import numpy as np

from protolint.layers import pooling as specs

from ..arrays import empty, oriented
from ..kernels.copying import add_into, contiguous
from ..tape import put
from .base import Array, Context, Diffs, Layer, Layout
from .pooling import Pooler


class SPP(Layer):
    """A single level's top is (N, C, 1, 1), which has the same order in either layout."""

    type = "SPP"
    spec: specs.SPP
    layout = Layout.SPATIAL
    per_sample = recycles = True
    reads_bottoms = reads_tops = False

    def arrange(self) -> None:
        spec, (_, channels, height, width) = self.spec, self.bottom_shapes[0]
        levels = spec.levels(height, width)
        self._poolers = [
            Pooler(geometry, (height, width), grid, spec.method, spec.phase)
            for geometry, grid in levels
        ]
        self.repeats = spec.method != "STOCHASTIC"
        self._ends = list(accumulate(channels * prod(grid) for _, grid in levels))

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        levels = [pooler.forward(bottoms[0], context) for pooler in self._poolers]
        context.saved = [saved for _, saved in levels]
        top = empty((bottoms[0].shape[2], self._ends[-1]))
        for part, (grid, _) in zip(self._grids(top), levels, strict=True):
            put(part, grid)
        return [top]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        levels = zip(self._poolers, self._grids(diffs[0]), context.saved, strict=True)
        gradients = (pooler.backward(contiguous(grid), saved) for pooler, grid, saved in levels)
        return [reduce(lambda total, more: add_into(total, total, more), gradients)]

    def _grids(self, top: Array) -> list[Array]:
        """Views of each level, in the spatial layout."""
        pieces = np.split(top.reshape(-1, self._ends[-1]), self._ends[:-1], 1)
        return [
            oriented(piece.reshape(len(piece), -1, *pooler.window.out), self.layout)
            for pooler, piece in zip(self._poolers, pieces, strict=True)
        ]
