"""Layers in a row that run as one, because nothing sees the values between them."""

from collections.abc import Sequence

from ..arrays import frozen
from .base import Array, Context, Diffs, Layer, Param
from .convolution import Convolution, Filters
from .merge import Eltwise
from .normalization import BatchNorm
from .rectifier import ReLU, rectified_gradient
from .scale import ChannelAffine, Scale


def fuse(members: Sequence[Layer], *, shows_diff: bool) -> Layer | None:
    """A layer that does the work of all the members, if there is one.

    With `shows_diff`, its `backward` also returns the gradient of the first member's top.
    """
    head, *middle = members
    if head.differentiated and not all(layer.node.propagate_down[0] for layer in middle):
        return None
    last = middle[-1]
    rectify = isinstance(last, ReLU) and last.spec.negative_slope == 0
    if rectify:
        middle.pop()
    affines = [layer for layer in middle if isinstance(layer, ChannelAffine) and layer.is_affine]
    if affines != middle:
        return None
    if isinstance(head, Convolution):
        folds = not head.differentiated and not head.spec.upsamples and head.spec.axis == 1
        return _Convolution(head, affines, rectify) if folds or not affines else None
    if isinstance(head, BatchNorm) and not head.learned:
        if all(isinstance(layer, Scale) for layer in affines) and len(affines) <= 1:
            return _Normalization(head, affines[0].params if affines else [], rectify, shows_diff)
    elif isinstance(head, Eltwise) and not affines:
        return _Merge(head)
    return None


class _Fused(Layer):
    recycles = True

    def __init__(self, head: Layer, rectify: bool) -> None:
        super().__init__(head.node, head.index, head.settings)
        self.differentiated = head.differentiated
        self.strided = head.strided
        self.reads_bottoms = head.reads_bottoms
        self.reads_tops = rectify


class _Convolution(_Fused):
    """A ReLU is applied chunk by chunk. For inference, other layers fold into the weights."""

    prepares = True

    def __init__(self, head: Convolution, folded: Sequence[ChannelAffine], rectify: bool) -> None:
        super().__init__(head, rectify)
        self._head = head
        self._filters = Filters(head, folded, rectify)

    def sources(self) -> object:
        return self._filters.sources()

    def prepare(self) -> None:
        self._filters.prepare()

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return [self._head.convolve(bottoms[0], self._filters, context)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        packed = self._filters.packed if self.node.propagate_down[0] else None
        return self._head.differentiate(diffs[0], bottoms[0], packed, context, tops[0])


class _Normalization(_Fused):
    def __init__(
        self, head: BatchNorm, learned: list[Param], rectify: bool, shows_diff: bool
    ) -> None:
        super().__init__(head, rectify)
        self._head = head
        self._learned = learned
        self._shows_diff = shows_diff

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return [self._head.normalise(bottoms[0], self._learned, context, rectify=self.reads_tops)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        rectified = tops[0] if tops else None
        return self._head.differentiate(
            diffs[0], rectified, self._learned, context, shows_diff=self._shows_diff
        )


class _Merge(_Fused):
    def __init__(self, head: Eltwise) -> None:
        super().__init__(head, rectify=True)
        self._head = head

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return [self._head.merge(bottoms, rectify=True)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        diff = frozen(rectified_gradient(diffs[0], tops[0]))
        return [*self._head.backward([diff], bottoms, [], context), diff]
