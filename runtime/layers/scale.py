"""Scale and Bias: layers that combine a blob with an operand that covers some of its axes."""

from math import prod

import numpy as np

from protolint.layers import elementwise as specs

from ..arrays import empty, reuse
from ..kernels.channels import affine, channel_sums
from ..tape import do
from .base import Array, Context, Diffs, Layer, Layout, Param


class ChannelAffine(Layer):
    """A layer that may be a fixed `x * scale + shift` for each channel, and so can be folded."""

    @property
    def is_affine(self) -> bool:
        raise NotImplementedError

    def coefficients(self) -> tuple[Array, Array]:
        raise NotImplementedError


class _Broadcast(ChannelAffine):
    """Arrays are seen as (outer, operand, inner), or with the operand last where that is free."""

    spec: specs.Broadcast
    reads_tops = False
    recycles = repeats = True

    @property
    def scale(self) -> Param | None:
        return self._param("scale")

    @property
    def bias(self) -> Param | None:
        return self._param("bias")

    @property
    def is_affine(self) -> bool:
        return self._axes == (1, 2) and not self.spec.has_operand

    def coefficients(self) -> tuple[Array, Array]:
        channels = self.bottom_shapes[0][1]
        return (
            self.scale.value if self.scale else np.ones(channels, np.float32),
            self.bias.value if self.bias else np.zeros(channels, np.float32),
        )

    def arrange(self) -> None:
        shape = self.bottom_shapes[0]
        self._axes = start, end = self.spec.covered_axes(list(self.bottom_shapes))
        by_item = self.spec.has_operand and start == 0 < end
        self.per_sample = (by_item and not self.spec.params) or (
            not self.spec.has_operand and (start > 0 or start == end)
        )
        # In the spatial layout an operand of channels, or of items and channels, comes last.
        is_spatial = len(shape) == 4 and (start, end) in ((1, 2), (0, 2))
        self.layout = Layout.SPATIAL if is_spatial else Layout.PLAIN
        self._inner = 1 if is_spatial or start == end else prod(shape[end:])

    def _param(self, role: str) -> Param | None:
        roles = [slot.role for slot in self.spec.params]
        return self.params[roles.index(role)] if role in roles else None

    def _combine(self, array: Array, scale: Array | None, shift: Array | None) -> Array:
        if self._inner == 1:
            flat = [None if numbers is None else numbers.reshape(-1) for numbers in (scale, shift)]
            size = max(len(numbers) for numbers in flat if numbers is not None)
            return affine(array.reshape(-1, size), *flat)
        out = reuse(array)
        for operation, numbers in ((np.multiply, scale), (np.add, shift)):
            if numbers is not None:
                shape = -1, numbers.size, self._inner
                do(operation, array.reshape(shape), numbers.reshape(-1, 1), out=out.reshape(shape))
                array = out
        return out

    def _sums(self, size: int, array: Array, weights: Array | None = None) -> Array:
        """The sum of `array`, or of `array * weights`, for each element of the operand."""
        arrays = [array] if weights is None else [array, weights]
        if self._inner == 1:
            return channel_sums(*(factor.reshape(-1, size) for factor in arrays))
        subscripts = ",".join(["ijk"] * len(arrays)) + "->j"
        sums = empty((size,))
        do(np.einsum, subscripts, *(a.reshape(-1, size, self._inner) for a in arrays), out=sums)
        return sums


class Scale(_Broadcast):
    type = "Scale"

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        shift = self.bias.value if self.bias else None
        return [self._combine(bottoms[0], self._factor(bottoms), shift)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        dy, factor = diffs[0], self._factor(bottoms)
        if self.bias and self.bias.learns:
            context.accumulate(self.bias, self._sums(factor.size, dy))
        factor_gradient = self._sums(factor.size, dy, bottoms[0])
        if self.scale:
            context.accumulate(self.scale, factor_gradient)
        dx = self._combine(dy, factor, None) if self.node.propagate_down[0] else None
        return [dx, factor_gradient]

    def _factor(self, bottoms: list[Array]) -> Array:
        return self.scale.value if self.scale else bottoms[1]


class Bias(_Broadcast):
    type = "Bias"
    reads_bottoms = False

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        offset = self.bias.value if self.bias else bottoms[1]
        context.saved = offset.size
        return [self._combine(bottoms[0], None, offset)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        offset_gradient = self._sums(context.saved, diffs[0])
        if self.bias:
            context.accumulate(self.bias, offset_gradient)
        return [diffs[0], offset_gradient]
