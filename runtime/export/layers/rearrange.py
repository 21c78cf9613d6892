"""Layers that join, cut, regroup or pick from blobs."""

from itertools import pairwise

from protolint.layers import joining, reshaping, ssd

from ..builder import END, FLOAT, INT64, Size, Tensor
from .base import Site, affine, form, with_axes

_REDUCTIONS = {"ASUM": "ReduceL1", "MEAN": "ReduceMean", "SUMSQ": "ReduceSumSquare"}


@form(joining.Concat)
def concat(spec: joining.Concat, site: Site) -> Tensor:
    return site.builder.op("Concat", *site.bottoms, axis=spec.axis % site.rank)


@form(joining.Slice)
def slices(spec: joining.Slice, site: Site) -> list[Tensor]:
    axis, count = spec.axis % site.rank, len(site.top_shapes)
    if spec.points or count == 1:
        return [site.x.slice(axis, *ends) for ends in pairwise((0, *spec.points, END))]
    return site.builder.ops("Split", count, site.x, axis=axis)


@form(joining.Split)
def split(spec: joining.Split, site: Site) -> list[Tensor]:
    return site.bottoms * len(site.top_shapes)


@form(joining.Tile)
def tile(spec: joining.Tile, site: Site) -> Tensor:
    repeats = [1] * site.rank
    repeats[spec.axis] = spec.tiles
    return site.x.op("Tile", repeats)


@form(joining.Crop)
def crop(spec: joining.Crop, site: Site) -> Tensor:
    first = spec.axis % site.rank
    starts = spec.offsets(site.shape)[first:]
    sizes = site.sizes(first, site.rank, bottom=1)
    ends = site.builder.vector([size + start for size, start in zip(sizes, starts, strict=True)])
    return site.x.op("Slice", starts, ends, list(range(first, site.rank)))


@form(joining.BatchReindex)
def batch_reindex(spec: joining.BatchReindex, site: Site) -> Tensor:
    return site.x.op("Gather", site.bottoms[1].op("Cast", to=INT64))


@form(ssd.Permute)
def permute(spec: ssd.Permute, site: Site) -> Tensor:
    return site.x.transpose(*spec.axes(site.shape))


@form(reshaping.Flatten)
def flatten(spec: reshaping.Flatten, site: Site) -> Tensor:
    start, end = spec.merged_axes(site.shape)
    if (start, end) == (1, site.rank):
        return site.x.op("Flatten", axis=1)
    return site.x.reshape(*(0,) * start, -1, *site.sizes(end))


@form(reshaping.Reshape)
def reshape(spec: reshaping.Reshape, site: Site) -> Tensor:
    start, end = spec.replaced_axes(site.shape)
    return site.x.reshape(*(0,) * start, *spec.dims, *site.sizes(end))


@form(reshaping.Reduction)
def reduction(spec: reshaping.Reduction, site: Site) -> Tensor:
    axes = list(range(spec.axis % site.rank, site.rank))
    if spec.operation == "SUM":
        return affine(site.x.op("ReduceSum", axes, keepdims=0), spec.coeff)
    return affine(site.x.op(_REDUCTIONS[spec.operation], axes=axes, keepdims=0), spec.coeff)


@form(reshaping.ArgMax)
def arg_max(spec: reshaping.ArgMax, site: Site) -> Tensor:
    if spec.axis is not None:
        axis = spec.axis % site.rank
        values, places = _largest(site.x, axis, site.sizes(axis, axis + 1)[0], spec.top_k)
        return values if spec.out_max_val else places
    rows, length = site.x.reshape(0, 1, -1), site.builder.product(site.sizes(1))
    values, places = _largest(rows, 2, length, spec.top_k)
    found = places.op("Concat", values, axis=1) if spec.out_max_val else places
    return with_axes(found, 3, site.rank)


def _largest(x: Tensor, axis: int, length: Size, count: int) -> tuple[Tensor, Tensor]:
    """The values and their places. Among equals Caffe takes the last, and TopK the first."""
    if count == 1:
        values = x.op("ReduceMax", axes=[axis])
        places = x.op("ArgMax", axis=axis, select_last_index=1)
    else:
        mirrored = x.op("Slice", [-1], [-END], [axis], [-1])
        values, from_end = x.builder.ops("TopK", 2, mirrored, [count], axis=axis)
        places = x.builder.op("Sub", length - 1, from_end)
    return values, places.op("Cast", to=FLOAT)
