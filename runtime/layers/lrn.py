"""Local response normalisation."""

import numpy as np

from protolint.layers import normalization as specs

from ..arrays import empty, reuse
from ..kernels.bands import apply_spatially, window_means
from ..kernels.channels import in_blocks
from ..tape import do
from .base import Array, Context, Diffs, Layer, Layout

_CHANNEL_BLOCK = 32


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
        # For the backward pass: base^-beta, and y / base.
        factors, ratios = context.saved = empty((2, *(x.shape if context.differentiated else [0])))

        def normalise(block: slice) -> None:
            squares = do(np.square, x[block], out=empty(x[block].shape))
            base = self._means(squares)
            do(np.multiply, base, self.spec.alpha, out=base)
            do(np.add, base, self.spec.k, out=base)
            power = self._power(base, out=squares)
            if not context.differentiated:
                do(np.divide, x[block], power, out=y[block])
            else:
                do(np.reciprocal, power, out=factors[block])
                do(np.multiply, x[block], factors[block], out=y[block])
                do(np.divide, y[block], base, out=ratios[block])

        in_blocks(normalise, x, arrays=6)
        return [y]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        x, dy = self._units(bottoms[0]), self._units(diffs[0])
        factors, ratios = context.saved
        dx = reuse(dy)

        def differentiate(block: slice) -> None:
            shared = self._means(
                do(np.multiply, dy[block], ratios[block], out=empty(x[block].shape))
            )
            do(np.multiply, shared, x[block], out=shared)
            do(np.multiply, shared, -2 * self.spec.alpha * self.spec.beta, out=shared)
            do(np.multiply, dy[block], factors[block], out=dx[block])
            do(np.add, dx[block], shared, out=dx[block])

        in_blocks(differentiate, x, arrays=6)
        return [dx]

    def _units(self, array: Array) -> Array:
        """With a first axis that no window crosses."""
        return array.reshape(-1, array.shape[-1]) if self.spec.across_channels else array[None]

    def _means(self, units: Array) -> Array:
        size = self.spec.local_size
        if self.spec.across_channels:
            channels = units.shape[1]
            band = window_means(channels, channels, size, 1, size // 2, _CHANNEL_BLOCK)
            return band.apply_to_rows(units)
        down, across = (window_means(n, n, size, 1, size // 2) for n in units.shape[1:3])
        return apply_spatially(down, across, units[0])[None]

    def _power(self, base: Array, out: Array) -> Array:
        if self.spec.beta == 0.75:  # Two roots take a quarter of the time of a power.
            do(np.sqrt, base, out=out)
            do(np.multiply, out, base, out=out)
            do(np.sqrt, out, out=out)
        else:
            do(np.power, base, self.spec.beta, out=out)
        return out
