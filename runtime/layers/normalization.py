"""BatchNorm, alone or with the Scale and ReLU that usually follow it."""

from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np

from protolint.layers import normalization as specs

from ..arrays import empty, frozen
from ..kernels.channels import affine, combination, masked_sums
from ..kernels.copying import contiguous
from ..tape import do
from .base import Array, Context, Diffs, Layout, Param
from .scale import ChannelAffine

_FAR_OFF_CENTRE = 128  # With mean square / variance above this, raw moments lose too many digits.


class BatchNorm(ChannelAffine):
    """A `mapping` has four rows: mean, gain, scale and shift.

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

    def arrange(self) -> None:
        self.takes_turns = self.spec.use_global_stats
        shape = self.bottom_shapes[0]
        self._count = prod(shape[:1] + shape[2:])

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
            mapping = context.jointly(masked_sums(x, None, x, None), settle)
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
        dy, sums = masked_sums(_channels_last(diff), signs, x, None)

        def settle(parts: list[tuple[Array, Array, Array]]) -> Array:
            numbers = empty((3, mapping.shape[1]))
            do(self._learn, parts, mapping, learned, numbers)
            return numbers

        numbers = context.jointly((x, dy, sums), settle)
        shown = None
        if shows_diff and learned:
            shown = _channels_restored(affine(frozen(dy), learned[0].value, None))
        elif shows_diff:
            dy = frozen(dy)
            shown = _channels_restored(dy)
        if self.spec.use_global_stats:
            return [_channels_restored(affine(dy, numbers[0], None)), shown]
        return [_channels_restored(combination(dy, x, numbers)), shown]

    def _learn(
        self,
        parts: list[tuple[Array, Array, Array]],
        mapping: Array,
        learned: list[Param],
        out: Array,
    ) -> None:
        """Also find the gradient: `(dy + x * out[1] + out[2]) * out[0]`."""
        xs, dys, sums = zip(*parts, strict=True)
        mean, gain, scale, _ = mapping
        along_x, along_one = reduce(np.add, sums)
        along_x = (along_x - mean * along_one) * gain  # Now against the normalised values.
        (far,) = (np.square(mean * gain) > _FAR_OFF_CENTRE).nonzero()
        if len(far):
            x = _exactly(xs, far)
            x -= mean[far] if self.spec.use_global_stats else x.mean(0)
            along_x[far] = np.einsum("ij,ij->j", x, _exactly(dys, far)) * gain[far]
        for param, gradient in zip(learned, (along_x, along_one), strict=False):
            param.add_gradient(gradient)
        out[0], share = scale, -1 / self._count
        slope = np.multiply(share * gain, along_x, out=out[1])
        np.subtract(share * along_one, slope * mean, out=out[2])

    def _map(self, mean: Array, variance: Array, learned: list[Param], out: Array) -> None:
        out[0] = mean
        gain = np.reciprocal(np.sqrt(variance + self.spec.eps), out=out[1])
        scale = np.multiply(gain, learned[0].value if learned else 1, out=out[2])
        np.subtract(learned[1].value if learned[1:] else 0, mean * scale, out=out[3])

    def _map_running(self, learned: list[Param], out: Array) -> None:
        means, variances, weight = (param.value for param in self.params[:3])
        factor = 1 / weight if weight.item() else 0
        self._map(means * factor, variances * factor, learned, out)

    def _map_batch(
        self, parts: list[tuple[Array, Array]], learned: list[Param], out: Array
    ) -> None:
        """Each part is values, and the sums of their squares and of themselves."""
        count = self._count
        mean_square, mean = reduce(np.add, [sums for _, sums in parts]) / count
        variance = mean_square - mean * mean
        (far,) = (mean_square > _FAR_OFF_CENTRE * variance).nonzero()
        if len(far):
            values = _exactly([x for x, _ in parts], far)
            mean[far], variance[far] = values.mean(0), values.var(0)
        self._map(mean, variance, learned, out)
        variance *= count / max(1, count - 1)
        for param, addend in zip(self.params, (mean, variance, 1), strict=False):
            total = param.value
            total *= self.spec.moving_average_fraction
            total += addend
            param.touch()


def _exactly(parts: Sequence[Array], channels: Array) -> Array:
    """Some channels of the whole batch, as columns in double precision."""
    columns = [part.reshape(-1, part.shape[-1])[:, channels] for part in parts]
    return np.concatenate(columns, dtype=np.float64)


def _channels_last(array: Array) -> Array:
    return array if array.ndim in (2, 4) else contiguous(np.moveaxis(array, 1, -1))


def _channels_restored(array: Array) -> Array:
    return array if array.ndim in (2, 4) else np.moveaxis(array, -1, 1)
