"""BatchNorm, alone or with the Scale and ReLU that usually follow it."""

from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from protolint.layers import normalization as specs

from ..arrays import empty, frozen
from ..kernels.channels import affine, combination, paired_sums
from ..kernels.copying import contiguous
from .base import Array, Context, Diffs, Layout, Param
from .scale import ChannelAffine

_FAR_OFF_CENTRE = 16  # With mean square / variance above this, raw moments lose too many digits.


class _Map(NamedTuple):
    """The normalised values are `(x - mean) * gain`, and the top is `x * scale + shift`."""

    mean: Array
    gain: Array
    scale: Array
    shift: Array


class BatchNorm(ChannelAffine):
    type = "BatchNorm"
    spec: specs.BatchNorm
    layout = Layout.SPATIAL
    per_sample = recycles = True  # The threads add up their statistics.
    reads_tops = False

    @property
    def learned(self) -> list[Param]:
        """NVCaffe's has a scale and a shift of its own."""
        return self.params[3:]

    @property
    def is_affine(self) -> bool:
        return self.spec.use_global_stats

    def coefficients(self) -> tuple[Array, Array]:
        return self._map(*self._running_moments(), self.learned)[2:]

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return [self.normalise(bottoms[0], self.learned, context, rectify=False)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        return self.differentiate(diffs[0], None, self.learned, context)

    def normalise(
        self, bottom: Array, learned: list[Param], context: Context, *, rectify: bool
    ) -> Array:
        x = _channels_last(bottom)
        if self.spec.use_global_stats:
            mapping = self._map(*self._running_moments(), learned)
        else:
            x, mapping = self._map_batch(x, learned, context)
        out = None
        if context.differentiated:
            context.saved, out = (x, mapping), empty(x.shape)
        return _channels_restored(affine(x, mapping.scale, mapping.shift, rectify=rectify, out=out))

    def differentiate(
        self,
        diff: Array,
        rectified: Array | None,
        learned: list[Param],
        context: Context,
        *,
        shows_diff: bool = False,
    ) -> Diffs:
        """The gradient of the bottom and, if it shows, that of the normalised values.

        `rectified` is the top, if a ReLU made it.
        """
        x, (mean, gain, scale, _) = context.saved
        signs = None if rectified is None else _channels_last(rectified)
        dy, sums = paired_sums(_channels_last(diff), x, signs)

        def settle(totals: Array) -> tuple[Array, Array]:
            """Learn, and find what the statistics add to the gradient: `x * slope + offset`."""
            along_one, along_x = totals
            along_x = (along_x - mean * along_one) * gain  # Now against the normalised values.
            for param, gradient in zip(learned, (along_x, along_one), strict=False):
                param.add_gradient(gradient)
            share = scale / -self._count()
            slope = share * gain * along_x
            return slope.astype(np.float32), (share * along_one - slope * mean).astype(np.float32)

        slope, offset = context.jointly(sums, settle)
        shown = _channels_restored(affine(frozen(dy), scale / gain, None)) if shows_diff else None
        if self.spec.use_global_stats:
            return [_channels_restored(affine(dy, scale, None)), shown]
        return [_channels_restored(combination(dy, scale, x, slope, offset)), shown]

    def _map(self, mean: Array, variance: Array, learned: list[Param]) -> _Map:
        gain = (variance + self.spec.eps) ** -0.5
        scale = gain * learned[0].value if learned else gain
        shift = (learned[1].value if learned[1:] else 0) - mean * scale
        return _Map(mean, gain, scale.astype(np.float32), shift.astype(np.float32))

    def _count(self) -> int:
        shape = self.bottom_shapes[0]
        return prod(shape) // shape[1]

    def _running_moments(self) -> tuple[Array, Array]:
        means, variances, weight = (param.value for param in self.params[:3])
        factor = 1 / weight if weight.item() else 0
        return means * factor, variances * factor

    def _map_batch(self, x: Array, learned: list[Param], context: Context) -> tuple[Array, _Map]:
        """`x`, moved nearer to zero if it is far off, and its map."""

        def settle(totals: Array, centre: Array | None = None) -> _Map | Array:
            mean, mean_square = totals / self._count()
            variance = np.maximum(mean_square - mean * mean, 0)
            if centre is None and (mean_square > _FAR_OFF_CENTRE * variance).any():
                return np.asarray(mean, np.float32)
            self._track(mean if centre is None else centre + mean, variance)
            return self._map(mean, variance, learned)

        found = context.jointly(paired_sums(x, x)[1], settle)
        if not isinstance(found, _Map):
            x = affine(x, None, -found)
            found = context.jointly(paired_sums(x, x)[1], partial(settle, centre=found))
        assert isinstance(found, _Map)
        return x, found

    def _track(self, mean: Array, variance: Array) -> None:
        count = self._count()
        unbiased = variance * (count / (count - 1) if count > 1 else 1)
        for param, addend in zip(self.params[:3], (mean, unbiased, np.ones(1)), strict=True):
            param.value[...] = param.value * self.spec.moving_average_fraction + addend
            param.touch()


def _channels_last(array: Array) -> Array:
    return array if array.ndim in (2, 4) else contiguous(np.moveaxis(array, 1, -1))


def _channels_restored(array: Array) -> Array:
    return array if array.ndim in (2, 4) else np.moveaxis(array, -1, 1)
