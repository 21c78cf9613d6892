"""What flows between layers: arrays that are whole, or cut along the batch into one per thread."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from protolint.graph import model

from ..arrays import Array, Layout, Shape, empty, frozen, oriented
from ..kernels.copying import add_into, contiguous, copy_into
from ..threads import balanced, for_each, spans


class Tensor:
    """The parts are views in Caffe's axis order; their strides tell the layout they are stored in.

    A part is writeable only while nothing else can see its memory.
    """

    __slots__ = ("parts",)

    def __init__(self) -> None:
        self.parts: list[Array | None] = [None]

    @property
    def present(self) -> bool:
        return self.parts[0] is not None

    def arrays(self) -> list[Array]:
        return [part for part in self.parts if part is not None]

    def holds(self, shape: Shape) -> bool:
        """Whether it has contents, and of this shape."""
        parts = self.arrays()
        if len(parts) < len(self.parts):
            return False
        return _joined_shape(parts) == shape

    def share(self, other: "Tensor") -> None:
        """Take on another tensor's contents, without a copy."""
        other.parts = [None if part is None else frozen(part) for part in other.parts]
        self.parts = list(other.parts)

    def fill(self, shape: Shape, value: float) -> None:
        self.parts = [_uniform(shape, value)]

    def export(self, *targets: Array) -> None:
        """Write the whole batch to arrays in Caffe's axis order, which are its parts."""
        parts = self.arrays()
        if len(parts) == len(targets) == 1:
            copy_into(targets[0], parts[0])
            return
        pairs = [
            (target[_within(held, wanted)], part[_within(wanted, held)])
            for target, wanted in _with_items(targets)
            for part, held in _with_items(parts)
            if held.start < wanted.stop and wanted.start < held.stop
        ]
        hands = balanced(pairs, [2 * target.size for target, _ in pairs])
        for_each(lambda pair: copy_into(*pair), hands)

    def regroup(self, count: int, layout: Layout) -> None:
        """Cut it into `count` parts, or join it into fewer, stored in `layout`."""
        if len(self.parts) == count:
            return
        parts = self.arrays()
        if not parts:
            self.parts = [None] * count
        elif len(parts) == 1:
            self.parts = [parts[0][rows] for rows in spans(len(parts[0]), count)]
        else:
            regrouped = blank_parts(_joined_shape(parts), layout, count)
            self.export(*regrouped)
            self.parts = list(regrouped)

    def read(self, part: int, layout: Layout, *, strided: bool, last: bool, own: bool) -> Array:
        """One part, in a layout. The last reader drops it, and may write to it if it `own`s it."""
        array = self.parts[part]
        assert array is not None
        view = oriented(array, layout)
        if not strided:
            view = contiguous(view)
        if not (last and own) and view.flags.writeable:
            view = frozen(view)
        self.parts[part] = None if last else oriented(view, layout)
        return view

    def add(self, part: int, addend: Array, layout: Layout) -> None:
        """Add to one part a gradient that is given in a layout."""
        held = self.parts[part]
        if held is not None:
            held = oriented(held, layout)
            spare = [a for a in (held, addend) if a.flags.writeable and a.flags.c_contiguous]
            addend = add_into(spare[0] if spare else empty(addend.shape), held, addend)
        self.parts[part] = oriented(addend, layout)


class Value:
    """A blob of the graph while the net runs. An in-place layer's top is a value of its own."""

    __slots__ = ("data", "diff", "node", "shape", "shows_data", "shows_diff")

    def __init__(self, node: model.Blob) -> None:
        self.node = node
        self.shape: Shape = ()
        self.data = Tensor()
        self.diff = Tensor()
        # Whether a user may still read them after a whole pass.
        self.shows_data = bool(node.loss_weight)
        self.shows_diff = False


def stored_shape(shape: Shape, layout: Layout) -> Shape:
    return shape[2:] + shape[:2] if layout is Layout.SPATIAL and len(shape) == 4 else shape


def part_shapes(shape: Shape, count: int) -> list[Shape]:
    if count == 1:
        return [shape]
    return [(rows.stop - rows.start, *shape[1:]) for rows in spans(shape[0], count)]


def blank_parts(shape: Shape, layout: Layout, count: int) -> list[Array]:
    return [oriented(empty(stored_shape(x, layout)), layout) for x in part_shapes(shape, count)]


@lru_cache(64)
def _uniform(shape: Shape, value: float) -> Array:
    return np.broadcast_to(np.float32(value), shape)


def _within(items: slice, part: slice) -> slice:
    return slice(max(0, items.start - part.start), items.stop - part.start)


def _with_items(parts: Sequence[Array]) -> Iterator[tuple[Array, slice]]:
    """Each part, and which items of the batch it has."""
    return zip(parts, spans(sum(map(len, parts)), len(parts)), strict=True)


def _joined_shape(parts: list[Array]) -> Shape:
    return (sum(map(len, parts)), *parts[0].shape[1:]) if len(parts) > 1 else parts[0].shape
