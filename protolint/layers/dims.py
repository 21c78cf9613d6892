"""Arithmetic on shapes in which any dimension may be unknown."""

from collections.abc import Iterable
from math import prod

Dim = int | None  # None: unknown.
Shape = tuple[Dim, ...]

INT_MAX = 2**31 - 1  # The most elements in one of Caffe's blobs.
MAX_AXES = 32


def count(dims: Iterable[Dim]) -> Dim:
    """The product, if every factor is known."""
    product = 1
    for dim in dims:
        if dim is None:
            return None
        product *= dim
    return product


def least_count(dims: Iterable[Dim]) -> int:
    """The product when every unknown factor is 1."""
    return prod(dim for dim in dims if dim is not None)


def total(dims: Iterable[Dim]) -> Dim:
    """The sum, if every term is known."""
    result = 0
    for dim in dims:
        if dim is None:
            return None
        result += dim
    return result


def differ(a: Dim, b: Dim) -> bool:
    """Whether two sizes are known to be unequal."""
    return a != b and a is not None and b is not None


def counts_differ(a: Shape, b: Shape) -> bool:
    """Whether no values of the unknown dimensions give both shapes as many elements."""
    if None in a:
        return None not in b and least_count(b) % max(least_count(a), 1) != 0
    return counts_differ(b, a) if None in b else count(a) != count(b)


def shapes_differ(a: Shape, b: Shape) -> bool:
    return len(a) != len(b) or any(map(differ, a, b))


def differing_axis(a: Shape, b: Shape, first: int = 0) -> int | None:
    """The first axis, from `first` on, on which two shapes of one rank differ."""
    axes = range(first, len(a) if len(a) == len(b) else 0)
    return next((axis for axis in axes if differ(a[axis], b[axis])), None)


def with_dim(shape: Shape, axis: int, dim: Dim) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])


def show_dim(dim: Dim) -> str:
    return "?" if dim is None else str(dim)


def show_axes(number: int) -> str:
    return "1 axis" if number == 1 else f"{number} axes"


def show_product(dims: Shape) -> str:
    return " * ".join(map(show_dim, dims)) or "1"


def axis_name(axis: int, rank: int) -> str:
    """What people call an axis: "height", or "axis 4" where there is no custom."""
    if rank == 4:
        return ("batch size", "channels", "height", "width")[axis]
    return f"axis {axis}" if axis or rank > 2 else "batch size"


def four_axes(shape: Shape) -> Shape:
    """(num, channels, height, width), as Caffe's older layers read a shape of up to four axes."""
    return shape + (1,) * (4 - len(shape))
