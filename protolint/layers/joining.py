"""Layers that join, cut, copy or pick from blobs without changing any value."""

from itertools import pairwise

from protolint.layers.base import InPlace, LayerError, Spec, first_rank
from protolint.layers.dims import (
    Dim,
    Shape,
    axis_name,
    count,
    differ,
    show_axes,
    show_dim,
    total,
    with_dim,
)
from protolint.wording import counted


class AlongAxis(Spec):
    """Concat and Slice, whose `axis` has an older name."""

    old_axis_field: str

    def resolve(self) -> None:
        block = getattr(self.layer, self.blocks[0])
        self._axis_field = self.old_axis_field if self.old_axis_field in block else "axis"
        if self._axis_field != "axis" and "axis" in block:
            raise self.conflict(self._axis_field, "axis")
        self.axis: int = getattr(block, self._axis_field)
        if len(self.layer.bottom) == len(self.layer.top):  # One of each: nothing is moved.
            self.aliases_bottom = True
            self.in_place = InPlace.SAFE


class Concat(AlongAxis):
    """Joins its bottoms along `axis`, the channels by default. All other axes must agree."""

    type = "Concat"
    blocks = ("concat_param",)
    bottoms = (1, None)
    old_axis_field = "concat_dim"

    def assumed_rank(self, bottoms: list[Shape | None]) -> int | None:
        return first_rank(bottoms)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        axis = self.canonical_axis(self.axis, bottoms[0], self._axis_field)
        common = self.common_shape(bottoms, axis)
        return [with_dim(common, axis, total(shape[axis] for shape in bottoms))]

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        axis = self.axis % len(bottoms[0])
        return {axis: " + ".join(show_dim(shape[axis]) for shape in bottoms)}


class Slice(AlongAxis):
    """Cuts its bottom along `axis`: at each `slice_point`, or else into equal parts."""

    type = "Slice"
    blocks = ("slice_param",)
    tops = (1, None)
    old_axis_field = "slice_dim"

    def resolve(self) -> None:
        super().resolve()
        self.points: tuple[int, ...] = tuple(self.layer.slice_param.slice_point)
        tops = len(self.layer.top)
        if tops > 1:
            self.in_place = InPlace.ABORTS
        if self.points and len(self.points) != tops - 1:
            message = (
                f"it has {counted(len(self.points), '`slice_point` value')}, "
                f"and needs {tops - 1} for {counted(tops, 'top')}"
            )
            raise self.error("wrong-value-count", message, "slice_point")
        for index, (before, point) in enumerate(pairwise((0, *self.points))):
            if point <= before:
                message = f"each `slice_point` must be above the last, but {point} follows {before}"
                raise self.error("invalid-parameter", message, "slice_point", index)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        bottom, tops = bottoms[0], len(self.layer.top)
        axis = self.canonical_axis(self.axis, bottom, self._axis_field)
        size = bottom[axis]
        if not self.points:
            if size is not None and size % tops:
                message = (
                    f"axis {axis} of {self.describe(0, bottom)} cannot be cut into "
                    f"{tops} equal parts"
                )
                help = "say where to cut with `slice_point`"
                raise self.error("indivisible-size", message, bottoms=[0], help=help)
            return [with_dim(bottom, axis, size and size // tops)] * tops
        last = self.points[-1]
        if size is not None and last >= size:
            message = (
                f"`slice_point` {last} leaves nothing for `{self.layer.top[-1]}`: "
                f"axis {axis} of {self.describe(0, bottom)} has size {size}"
            )
            raise self.error("out-of-bounds", message, "slice_point", tops - 2, bottoms=[0])
        sizes: list[Dim] = [end - start for start, end in pairwise((0, *self.points))]
        return [with_dim(bottom, axis, part) for part in (*sizes, size and size - last)]

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        axis = self.axis % len(bottoms[0])
        equal_parts = f"{show_dim(bottoms[0][axis])} / {len(self.layer.top)}"
        return {axis: "slice_point" if self.points else equal_parts}


class Split(Spec):
    """Offers its bottom under several names. Caffe inserts these itself where they are needed."""

    type = "Split"
    tops = (1, None)
    in_place = InPlace.ABORTS
    aliases_bottom = True

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return bottoms * len(self.layer.top)


class Silence(Spec):
    """Reads its bottoms and does nothing, so that they are not reported as outputs."""

    type = "Silence"
    bottoms = (1, None)
    tops = (0, 0)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return []


class Tile(Spec):
    """Repeats its bottom `tiles` times along `axis`."""

    type = "Tile"
    blocks = ("tile_param",)
    required = ("tiles",)

    def resolve(self) -> None:
        self.axis: int = self.layer.tile_param.axis
        self.tiles = self.positive("tiles")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        bottom = bottoms[0]
        axis = self.canonical_axis(self.axis, bottom)
        return [with_dim(bottom, axis, count((bottom[axis], self.tiles)))]

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        return {self.axis % len(bottoms[0]): f"{show_dim(bottoms[0][self.axis])} * {self.tiles}"}


class Crop(Spec):
    """Cuts the first bottom down to the size of the second, on the axes from `axis` on.

    `offset` says where the cut starts: once for all those axes, or once for each.
    """

    type = "Crop"
    blocks = ("crop_param",)
    bottoms = (2, 2)

    def resolve(self) -> None:
        self.axis: int = self.layer.crop_param.axis
        self.offset: tuple[int, ...] = tuple(self.layer.crop_param.offset) or (0,)

    def offsets(self, bottom: Shape) -> tuple[int, ...]:
        """Where the top starts on every axis of the first bottom."""
        axis = self.canonical_axis(self.axis, bottom)
        cropped = len(bottom) - axis
        if len(self.offset) not in (1, cropped):
            message = (
                f"`offset` is given {len(self.offset)} times, but {self.describe(0, bottom)} "
                f"has {show_axes(cropped)} from axis {axis} on"
            )
            raise self.error("wrong-value-count", message, "offset", bottoms=[0])
        return (0,) * axis + self.offset * (cropped // len(self.offset))

    def assumed_rank(self, bottoms: list[Shape | None]) -> int | None:
        return None if bottoms[0] is None else len(bottoms[0])

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        bottom, reference = bottoms
        offsets = self.offsets(bottom)
        self.check_rank(bottoms, 1, len(bottom), None)
        first = self.axis % len(bottom)
        for axis in range(first, len(bottom)):
            size, wanted, offset = bottom[axis], reference[axis], offsets[axis]
            if size is not None and wanted is not None and offset + wanted > size:
                raise self.error(
                    "out-of-bounds",
                    f"cannot crop {self.describe(0, bottom)} to {self.describe(1, reference)}: "
                    f"on {axis_name(axis, len(bottom))}, offset {offset} + {wanted} exceeds {size}",
                    "offset",
                    bottoms=[0, 1],
                    axis=axis,
                    help=f"use an `offset` of at most {size - wanted}"
                    if wanted <= size
                    else "swap the bottoms, as the first is the one that is cut",
                )
        return [bottom[:first] + reference[first : len(bottom)]]

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        rank = len(bottoms[0])
        return dict.fromkeys(range(self.axis % rank, rank), f"as `{self.layer.bottom[1]}`")


class BatchReindex(Spec):
    """Picks, reorders or repeats items of the first bottom, by the indices in the second."""

    type = "BatchReindex"
    bottoms = (2, 2)
    no_gradient = (1,)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_rank(bottoms, 0, 1, None)
        self.check_rank(bottoms, 1, 1, 1)
        return [bottoms[1] + bottoms[0][1:]]


class Filter(Spec):
    """Keeps the items of each bottom for which the last bottom, the selector, is not 0.

    The shapes shown are those for a batch that is kept whole.
    """

    type = "Filter"
    bottoms = (2, None)
    tops = (1, None)

    def resolve(self) -> None:
        filtered, tops = len(self.layer.bottom) - 1, len(self.layer.top)
        self.no_gradient = (filtered,)
        if tops != filtered:
            message = f"it needs a top for each bottom but the selector: {filtered}, not {tops}"
            raise LayerError("wrong-blob-count", message, at=("top",))

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        last, selector = len(bottoms) - 1, bottoms[-1]
        for index in range(len(bottoms)):
            self.check_rank(bottoms, index, 1, None)
        wanted = selector[:1] + (1,) * (len(selector) - 1)
        self.check_shape(bottoms, last, wanted, "the selector has one value for each item")
        for index, bottom in enumerate(bottoms):
            if differ(bottom[0], selector[0]):
                raise self.mismatch(bottoms, index, last, "must have the same batch size", axis=0)
        return bottoms[:-1]
