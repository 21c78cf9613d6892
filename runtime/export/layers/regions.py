"""Pooling over regions of interest, for Fast R-CNN and R-FCN."""

import numpy as np

from protolint.layers import rcnn as specs

from ..builder import DOUBLE, FLOAT, INT64, Size, Tensor
from .base import Site, form


@form(specs.ROIPooling)
def roi_pooling(spec: specs.ROIPooling, site: Site) -> Tensor:
    scale = float(spec.spatial_scale)
    return site.image()[0].op(
        "MaxRoiPool", _regions(site), pooled_shape=spec.pooled, spatial_scale=scale
    )


@form(specs.PSROIPooling)
def position_sensitive(spec: specs.PSROIPooling, site: Site) -> Tensor:
    """A cell's sum is four entries of its channel's table of running sums."""
    x, (_, channels, height, width) = site.image()
    sums = x.op("Cast", to=DOUBLE).op("CumSum", 2).op("CumSum", 3)
    table = sums.op("Pad", [0, 0, 1, 1, 0, 0, 0, 0]).reshape(-1)
    # Everything broadcasts to (region, output, cell's row, cell's column).
    image, x1, y1, x2, y2 = site.builder.ops(
        "Split", 5, _regions(site).reshape(-1, 5, 1, 1), axis=1
    )
    top, bottom = _cells(spec, y1, y2, height, axis=2)
    left, right = _cells(spec, x1, x2, width, axis=3)
    own = np.arange(spec.output_dim * spec.group_size**2).reshape(-1, *[spec.group_size] * 2)
    planes = (image.op("Cast", to=INT64) * channels + own) * (height + 1)

    def sums_above(row: Tensor) -> Tensor:
        line = (planes + row) * (width + 1)
        return table.op("Gather", line + right) - table.op("Gather", line + left)

    areas = ((bottom - top) * (right - left)).op("Cast", to=FLOAT).op("Max", 1.0)
    return (sums_above(bottom) - sums_above(top)).op("Cast", to=FLOAT) / areas


def _regions(site: Site) -> Tensor:
    return site.bottoms[1] if len(site.shapes[1]) == 2 else site.bottoms[1].reshape(-1, 5)


def _cells(
    spec: specs.PSROIPooling, first: Tensor, last: Tensor, size: Size, axis: int
) -> list[Tensor]:
    """Where each cell starts and ends inside the map, along one axis."""
    scale, count = float(spec.spatial_scale), spec.group_size
    start = _round(first) * scale
    step = ((_round(last) + 1.0) * scale - start).op("Max", 0.1) / float(count)
    edges = step * np.arange(count + 1.0).reshape(-1, *[1] * (3 - axis)) + start
    ends = edges.slice(axis, 0, count).op("Floor"), edges.slice(axis, 1).op("Ceil")
    return [end.op("Cast", to=INT64).op("Max", 0).op("Min", size) for end in ends]


def _round(x: Tensor) -> Tensor:
    """Halves go away from zero, as in C. ONNX's Round takes them to the even side."""
    return x.op("Sign") * (x.op("Abs") + 0.5).op("Floor")
