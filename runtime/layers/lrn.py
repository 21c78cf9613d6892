"""Local response normalisation."""

from types import EllipsisType

import numpy as np

from protolint.layers import normalization as specs

from ..arrays import empty, reuse
from ..kernels.bands import apply_spatially, window_means
from ..kernels.channels import blocks
from ..tape import do
from ..threads import parallel, spans
from .base import Array, Context, Diffs, Layer, Layout

_CHANNEL_BLOCK = 32
_ARRAYS = 16  # It has four. Counting more gives the smaller blocks that its many passes favour.
_SHORTEST_RUN = 2048

Index = slice | tuple[EllipsisType, slice]


class LRN(Layer):
    """y = x * base^-beta, where base = k + alpha * the mean of x^2 over a window."""

    type = "LRN"
    spec: specs.LRN
    layout = Layout.SPATIAL
    per_sample = recycles = repeats = True
    reads_tops = False

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        x = self._units(bottoms[0])
        y = reuse(x)

        def normalise(block: Index) -> Array | None:
            squares = do(np.square, x[block], out=empty(x[block].shape))
            means = self._means(squares, self.spec.alpha)
            base = do(np.add, means, self.spec.k, out=means)
            do(np.divide, x[block], self._power(base, out=squares), out=y[block])
            return base if context.differentiated else None

        pieces = self._blocks(x)
        context.saved = list(zip(pieces, parallel(normalise, pieces), strict=True))
        return [y]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        x, dy = self._units(bottoms[0]), self._units(diffs[0])
        dx = reuse(dy)

        def differentiate(block: Index, base: Array) -> None:
            direct = self._power(base, out=empty(base.shape))
            do(np.divide, dy[block], direct, out=direct)
            spare = do(np.divide, direct, base, out=empty(base.shape))
            do(np.multiply, spare, x[block], out=spare)
            shared = self._means(spare, -2 * self.spec.alpha * self.spec.beta)
            do(np.multiply, shared, x[block], out=shared)
            do(np.add, direct, shared, out=dx[block])

        parallel(lambda saved: differentiate(*saved), context.saved)
        return [dx]

    def _units(self, array: Array) -> Array:
        """(positions, C), or else (H, W, N * C)."""
        if self.spec.across_channels:
            return array.reshape(-1, array.shape[-1])
        return array.reshape(*array.shape[:2], -1)

    def _blocks(self, units: Array) -> list[Index]:
        """Cut along an axis that no window crosses."""
        if self.spec.across_channels:
            return list(blocks(units, _ARRAYS))
        runs = blocks(units.T, _ARRAYS)
        runs = spans(units.shape[2], max(1, min(len(runs), units.shape[2] // _SHORTEST_RUN)))
        return [(..., run) for run in runs]

    def _means(self, units: Array, gain: float) -> Array:
        size = self.spec.local_size
        if self.spec.across_channels:
            channels = units.shape[1]
            band = window_means(channels, channels, size, 1, size // 2, _CHANNEL_BLOCK, gain)
            return band.apply_to_rows(units)
        down, across = (
            window_means(n, n, size, 1, size // 2, gain=factor)
            for n, factor in zip(units.shape, (gain, 1), strict=False)
        )
        return apply_spatially(down, across, units)

    def _power(self, base: Array, out: Array) -> Array:
        if self.spec.beta == 0.75:  # Two roots take a quarter of the time of a power.
            do(np.sqrt, base, out=out)
            do(np.multiply, out, base, out=out)
            do(np.sqrt, out, out=out)
        else:
            do(np.power, base, self.spec.beta, out=out)
        return out
