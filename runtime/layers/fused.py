"""Layers in a row that run as one, because nothing sees the values between them."""

from collections.abc import Callable, Sequence

from .base import Array, Context, Diffs, Layer, Param
from .convolution import Convolution, Filters
from .normalization import BatchNorm
from .rectifier import ReLU
from .scale import ChannelAffine, Scale


def fuse(members: Sequence[Layer]) -> Layer | None:
    """A layer that does the work of all the members, if there is one."""
    head, *middle = members
    last = middle[-1]
    rectify = isinstance(last, ReLU) and last.spec.negative_slope == 0
    if rectify:
        middle.pop()
    affines = [layer for layer in middle if isinstance(layer, ChannelAffine) and layer.is_affine]
    if affines != middle or len(head.bottom_shapes) != 1:
        return None
    if isinstance(head, Convolution) and not head.differentiated:
        is_plain = not head.spec.upsamples and head.spec.axis == 1
        return _FoldedConvolution(head, affines, rectify) if is_plain else None
    if isinstance(head, BatchNorm) and len(affines) <= 1 and not head.learned:
        scalers = [layer for layer in affines if isinstance(layer, Scale)]
        propagates = not head.differentiated or all(m.node.propagate_down[0] for m in members[1:])
        if scalers == affines and propagates:
            return _Normalization(head, scalers[0].params if scalers else [], rectify)
    return None


class _Fused(Layer):
    recycles = True

    def __init__(self, head: Layer, rectify: bool) -> None:
        super().__init__(head.node, head.index, head.settings)
        self.differentiated = head.differentiated
        self.strided = head.strided
        self.reads_tops = self._rectify = rectify


class _FoldedConvolution(_Fused):
    """For inference: the layers after a convolution become part of its weights and bias."""

    def __init__(self, head: Convolution, folded: Sequence[ChannelAffine], rectify: bool) -> None:
        super().__init__(head, rectify)
        self._convolution = head
        self._filters = Filters(head, folded)

    def preparation(self) -> Callable[[], None] | None:
        return self._filters.preparation()

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return [self._convolution.convolve(bottoms[0], self._filters, rectify=self._rectify)]


class _Normalization(_Fused):
    def __init__(self, head: BatchNorm, learned: list[Param], rectify: bool) -> None:
        super().__init__(head, rectify)
        self._norm = head
        self._learned = learned

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return [self._norm.normalise(bottoms[0], self._learned, context, rectify=self._rectify)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        return [
            self._norm.differentiate(diffs[0], tops[0] if tops else None, self._learned, context)
        ]
