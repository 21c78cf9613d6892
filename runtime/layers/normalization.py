"""BatchNorm, alone or with the Scale and ReLU that usually follow it."""

from math import prod
from typing import NamedTuple

import numpy as np

from protolint.layers import normalization as specs

from ..arrays import empty, frozen
from ..kernels.channels import affine, combination, paired_sums
from ..kernels.copying import contiguous
from .base import Array, Context, Diffs, Layout, Param
from .scale import ChannelAffine

_FAR_OFF_CENTRE = 16  # With mean^2 / variance above this, raw moments lose too many digits.


class _Normalised(NamedTuple):
    """The normalised values are `(x - mean) * gain`."""

    x: Array
    mean: Array
    gain: Array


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
        mean, variance = self._running_moments()
        gain = 1 / np.sqrt(variance + self.spec.eps)
        scale, shift = _scale_and_shift(self.learned)
        return gain * scale, shift - mean * gain * scale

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
            mean, variance = self._running_moments()
        else:
            x, mean, variance = self._batch_moments(x, context)
        gain = 1 / np.sqrt(variance + self.spec.eps)
        scale, shift = _scale_and_shift(learned)
        if context.differentiated:
            context.saved = _Normalised(x, mean, gain)
        out = empty(x.shape) if context.differentiated else None
        y = affine(x, gain * scale, shift - mean * gain * scale, rectify=rectify, out=out)
        return _channels_restored(y)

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
        x, mean, gain = context.saved
        signs = None if rectified is None else _channels_last(rectified)
        dy, sums = paired_sums(_channels_last(diff), x, signs)
        along_one, along_x = context.total(sums)
        along_x = (along_x - mean * along_one) * gain  # Now against the normalised values.
        if context.part == 0:
            for param, gradient in zip(learned, (along_x, along_one), strict=False):
                param.add_gradient(gradient)
        scale = np.broadcast_to(_scale_and_shift(learned)[0], gain.shape)
        shown = _channels_restored(affine(frozen(dy), scale, None)) if shows_diff else None
        factor = gain * scale
        if self.spec.use_global_stats:
            dx = affine(dy, factor, None)
        else:
            slope = -factor * gain * along_x / self._count()
            dx = combination(
                dy, factor, x, slope, -factor * along_one / self._count() - slope * mean
            )
        return [_channels_restored(dx), shown]

    def _count(self) -> int:
        shape = self.bottom_shapes[0]
        return prod(shape) // shape[1]

    def _running_moments(self) -> tuple[Array, Array]:
        means, variances, weight = (param.value for param in self.params[:3])
        factor = 1 / weight if weight.item() else 0
        return means * factor, variances * factor

    def _batch_moments(self, x: Array, context: Context) -> tuple[Array, Array, Array]:
        """`x`, perhaps moved nearer to zero, with its mean and variance."""
        mean, variance = self._moments(x, context)
        true_mean = mean
        if (mean * mean > _FAR_OFF_CENTRE * variance).any():
            x = affine(x, None, -mean)
            mean, variance = self._moments(x, context)
        if context.part == 0:
            self._track(true_mean, variance)
        return x, mean, variance

    def _moments(self, x: Array, context: Context) -> tuple[Array, Array]:
        mean, mean_square = context.total(paired_sums(x, x)[1]) / self._count()
        return mean, np.maximum(mean_square - mean * mean, 0)

    def _track(self, mean: Array, variance: Array) -> None:
        count = self._count()
        unbiased = variance * (count / (count - 1) if count > 1 else 1)
        for param, addend in zip(self.params[:3], (mean, unbiased, np.ones(1)), strict=True):
            param.assign(param.value * self.spec.moving_average_fraction + addend)


def _scale_and_shift(learned: list[Param]) -> tuple[Array | int, Array | int]:
    return learned[0].value if learned else 1, learned[1].value if learned[1:] else 0


def _channels_last(array: Array) -> Array:
    return array if array.ndim in (2, 4) else contiguous(np.moveaxis(array, 1, -1))


def _channels_restored(array: Array) -> Array:
    return array if array.ndim in (2, 4) else np.moveaxis(array, -1, 1)
