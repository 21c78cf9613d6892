"""Layers that regroup axes, or reduce them."""

from protolint.layers.base import InPlace, Spec
from protolint.layers.dims import (
    Dim,
    Shape,
    count,
    counts_differ,
    least_count,
    show_axes,
    show_dim,
    show_product,
    with_dim,
)
from protolint.wording import counted, shape_text


class Flatten(Spec):
    """Merges the axes from `axis` to `end_axis` into one: (N, C, H, W) becomes (N, C*H*W)."""

    type = "Flatten"
    blocks = ("flatten_param",)
    in_place = InPlace.ABORTS
    aliases_bottom = True

    def resolve(self) -> None:
        self.axis: int = self.layer.flatten_param.axis
        self.end_axis: int = self.layer.flatten_param.end_axis

    def merged_axes(self, bottom: Shape) -> tuple[int, int]:
        """The first axis that is merged, and the one after the last."""
        start = self.canonical_axis(self.axis, bottom)
        end = self.canonical_axis(self.end_axis, bottom, "end_axis") + 1
        if end < start:
            message = f"`end_axis` {self.end_axis} comes before `axis` {self.axis}"
            raise self.error("axis-out-of-range", message, "end_axis", bottoms=[0])
        return start, end

    def assumed_rank(self, bottoms: list[Shape | None]) -> int | None:
        return 2 if (self.axis, self.end_axis) == (1, -1) else None

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        bottom = bottoms[0]
        start, end = self.merged_axes(bottom)
        return [(*bottom[:start], count(bottom[start:end]), *bottom[end:])]

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        start, end = self.merged_axes(bottoms[0])
        return {start: show_product(bottoms[0][start:end])}


class Reshape(Spec):
    """Gives the same values a new `shape`.

    A `dim` of 0 copies the bottom's size on that axis, and one of -1 takes what is left. With
    `axis` and `num_axes`, only that run of axes is replaced.
    """

    type = "Reshape"
    blocks = ("reshape_param",)
    required = ("shape",)
    in_place = InPlace.ABORTS
    aliases_bottom = True

    def resolve(self) -> None:
        reshape = self.layer.reshape_param
        self.dims: tuple[int, ...] = tuple(reshape.shape.dim)
        self.axis: int = reshape.axis
        self.num_axes: int = reshape.num_axes
        if self.num_axes < -1:
            message = f"`num_axes` must be 0 or more, or -1 for all, not {self.num_axes}"
            raise self.error("invalid-parameter", message, "num_axes")
        for index, dim in enumerate(self.dims):
            if dim < -1 or (dim == -1 and self.dims.index(-1) < index):
                message = "only one `dim` can be -1" if dim == -1 else f"`dim` cannot be {dim}"
                raise self.error("invalid-parameter", message, "shape", "dim", index)

    def replaced_axes(self, bottom: Shape) -> tuple[int, int]:
        """The first axis that is replaced, and the one after the last."""
        rank = len(bottom)
        start = self.axis if self.axis >= 0 else rank + self.axis + 1
        end = rank if self.num_axes == -1 else start + self.num_axes
        if not 0 <= start <= end <= rank:
            field = "num_axes" if 0 <= start <= rank else "axis"
            message = f"`{field}` reaches past the {show_axes(rank)} of {self.describe(0, bottom)}"
            raise self.error("axis-out-of-range", message, field, bottoms=[0])
        return start, end

    def partial_top_shapes(self, bottoms: list[Shape | None]) -> list[Shape | None]:
        if (self.axis, self.num_axes) != (0, -1):
            return [None]
        return [tuple(dim if dim > 0 else None for dim in self.dims)]

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        bottom = bottoms[0]
        start, end = self.replaced_axes(bottom)
        new: list[Dim] = list(self.dims)
        unplaced = dict(enumerate(bottom[start:end], start))
        stated: list[Dim] = [dim for dim in self.dims if dim > 0]
        for index, dim in enumerate(self.dims):
            if dim == 0:
                if start + index >= len(bottom):
                    message = (
                        f"`dim: 0` copies axis {start + index}, "
                        f"which {self.describe(0, bottom)} does not have"
                    )
                    raise self.error(
                        "axis-out-of-range", message, "shape", "dim", index, bottoms=[0]
                    )
                new[index] = bottom[start + index]
                # A copied size cancels out, so it need not be known.
                if unplaced.pop(start + index, 0) == 0:
                    stated.append(new[index])
        rest = tuple(unplaced.values())
        if counts_differ(rest, (*stated, None) if -1 in self.dims else tuple(stated)):
            shape = (*bottom[:start], *new, *bottom[end:])
            message = (
                f"the {show_dim(count(bottom))} values of {self.describe(0, bottom)} "
                f"do not fill {shape_text(shape)} exactly"
            )
            help = None if -1 in self.dims else "a `dim` of -1 is worked out, and 0 is copied"
            raise self.error("indivisible-size", message, "shape", bottoms=[0], help=help)
        if -1 in self.dims:
            known = None not in rest and None not in stated
            new[self.dims.index(-1)] = least_count(rest) // least_count(stated) if known else None
        return [(*bottom[:start], *new, *bottom[end:])]

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        if -1 not in self.dims:
            return {}
        axis = self.replaced_axes(bottoms[0])[0] + self.dims.index(-1)
        top = self.top_shapes(bottoms)[0]
        others = show_product(top[:axis] + top[axis + 1 :])
        return {axis: f"{show_dim(count(bottoms[0]))} / ({others})"}


class Reduction(Spec):
    """Reduces all axes from `axis` on to one number: SUM, ASUM, SUMSQ or MEAN, times `coeff`.

    By default that is every axis, and the top is a scalar.
    """

    type = "Reduction"
    blocks = ("reduction_param",)

    def resolve(self) -> None:
        reduction = self.layer.reduction_param
        self.operation: str = reduction.operation
        self.axis: int = reduction.axis
        self.coeff: float = reduction.coeff
        self.backward_reads_bottom = self.operation in ("ASUM", "SUMSQ")

    def partial_top_shapes(self, bottoms: list[Shape | None]) -> list[Shape | None]:
        return [() if self.axis == 0 else None]

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [bottoms[0][: self.canonical_axis(self.axis, bottoms[0])]]


class ArgMax(Spec):
    """The indices of the `top_k` largest values, along `axis` or in each whole item.

    Without `axis` the top is (N, 1, top_k), or (N, 2, top_k) with `out_max_val`, padded with 1s
    to the bottom's rank. It has no gradient.
    """

    type = "ArgMax"
    blocks = ("argmax_param",)
    no_gradient = (0,)

    def resolve(self) -> None:
        argmax = self.layer.argmax_param
        self.top_k = self.positive("top_k")
        self.out_max_val: bool = argmax.out_max_val
        self.axis: int | None = argmax.axis if "axis" in argmax else None

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        bottom = bottoms[0]
        if self.axis is None:
            self.check_rank(bottoms, 0, 1, None)
            choices = count(bottom[1:])
            top = (bottom[0], 1 + self.out_max_val, self.top_k, *(1,) * (len(bottom) - 3))
        else:
            axis = self.canonical_axis(self.axis, bottom)
            choices, top = bottom[axis], with_dim(bottom, axis, self.top_k)
        if choices is not None and self.top_k > choices:
            message = (
                f"`top_k` is {self.top_k}, but {self.describe(0, bottom)} "
                f"has only {counted(choices, 'value')} to choose from"
            )
            raise self.error("out-of-bounds", message, "top_k", bottoms=[0])
        return [top]
