"""BatchNorm, alone or with the Scale and ReLU that usually follow it."""

from math import prod

import numpy as np

from protolint.layers import normalization as specs

from ..arrays import empty, frozen
from ..kernels.channels import affine, combination, paired_sums
from ..kernels.copying import contiguous
from ..tape import do
from .base import Array, Context, Diffs, Layout, Param
from .scale import ChannelAffine

_FAR_OFF_CENTRE = 16  # With mean square / variance above this, raw moments lose too many digits.


class BatchNorm(ChannelAffine):
    """A map has four rows: mean, gain, scale and shift.

    The normalised values are `(x - mean) * gain`, and the top is `x * scale + shift`.
    """

    type = "BatchNorm"
    spec: specs.BatchNorm
    layout = Layout.SPATIAL
    per_sample = recycles = repeats = True  # The threads add up their statistics.
    reads_tops = False

    @property
    def learned(self) -> list[Param]:
        """NVCaffe's has a scale and a shift of its own."""
        return self.params[3:]

    @property
    def is_affine(self) -> bool:
        return self.spec.use_global_stats

    def coefficients(self) -> tuple[Array, Array]:
        mapping = np.empty((4, self.params[0].count), np.float32)
        self._map_running(self.learned, mapping)
        return mapping[2], mapping[3]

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

        def settle(parts: list[tuple[Array, Array]]) -> Array:
            mapping = empty((4, x.shape[-1]))
            do(self._map_batch, parts, learned, mapping)
            return mapping

        if self.spec.use_global_stats:
            mapping = empty((4, x.shape[-1]))
            do(self._map_running, learned, mapping)
        else:
            mapping = context.jointly(paired_sums(x, x), settle)
        out = None
        if context.differentiated:
            context.saved, out = (x, mapping), empty(x.shape)
        return _channels_restored(affine(x, mapping[2], mapping[3], rectify=rectify, out=out))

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
        x, mapping = context.saved
        signs = None if rectified is None else _channels_last(rectified)
        dy, sums = paired_sums(_channels_last(diff), x, signs)

        def settle(parts: list[Array]) -> Array:
            numbers = empty(mapping.shape)
            do(self._learn, parts, mapping, learned, numbers)
            return numbers

        numbers = context.jointly(sums, settle)
        shown = _channels_restored(affine(frozen(dy), numbers[3], None)) if shows_diff else None
        if self.spec.use_global_stats:
            return [_channels_restored(affine(dy, numbers[0], None)), shown]
        return [_channels_restored(combination(dy, x, numbers[:3])), shown]

    def _learn(self, sums: list[Array], mapping: Array, learned: list[Param], out: Array) -> None:
        """Also find the gradients: `dy * out[0] + x * out[1] + out[2]`, and `dy * out[3]`."""
        mean, gain, scale, _ = mapping
        along_one, along_x = _total(sums)
        along_x = (along_x - mean * along_one) * gain  # Now against the normalised values.
        for param, gradient in zip(learned, (along_x, along_one), strict=False):
            param.add_gradient(gradient)
        share = scale / -self._count()
        slope = share * gain * along_x
        out[0], out[1], out[2], out[3] = (
            scale,
            slope,
            share * along_one - slope * mean,
            scale / gain,
        )

    def _map(self, mean: Array, variance: Array, learned: list[Param], out: Array) -> None:
        gain = 1 / np.sqrt(variance + self.spec.eps)
        scale = gain * learned[0].value if learned else gain
        shift = (learned[1].value if learned[1:] else 0) - mean * scale
        out[0], out[1], out[2], out[3] = mean, gain, scale, shift

    def _count(self) -> int:
        shape = self.bottom_shapes[0]
        return prod(shape) // shape[1]

    def _map_running(self, learned: list[Param], out: Array) -> None:
        means, variances, weight = (param.value for param in self.params[:3])
        factor = 1 / weight if weight.item() else 0
        self._map(means * factor, variances * factor, learned, out)

    def _map_batch(
        self, parts: list[tuple[Array, Array]], learned: list[Param], out: Array
    ) -> None:
        """Each part is values, and their sums and those of their squares."""
        count = self._count()
        mean, mean_square = _total([sums for _, sums in parts]) / count
        variance = mean_square - mean * mean
        (far,) = (mean_square > _FAR_OFF_CENTRE * variance).nonzero()
        if len(far):
            values = np.concatenate([x.reshape(-1, len(mean))[:, far] for x, _ in parts])
            mean[far], variance[far] = values.mean(0, np.float64), values.var(0, np.float64)
        self._map(mean, variance, learned, out)
        unbiased = variance * (count / (count - 1) if count > 1 else 1)
        for param, addend in zip(self.params[:3], (mean, unbiased, 1), strict=True):
            param.value[...] = param.value * self.spec.moving_average_fraction + addend
            param.touch()


def _total(sums: list[Array]) -> Array:
    return sum(sums[1:], sums[0].astype(np.float64))


def _channels_last(array: Array) -> Array:
    return array if array.ndim in (2, 4) else contiguous(np.moveaxis(array, 1, -1))


def _channels_restored(array: Array) -> Array:
    return array if array.ndim in (2, 4) else np.moveaxis(array, -1, 1)
