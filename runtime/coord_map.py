"""pycaffe's `coord_map`: the Crop layer that aligns two tops of a `NetSpec`, as FCN needs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .net_spec import Function, Top, layers

_WINDOWED = ("Convolution", "Deconvolution", "Im2col", "Pooling")
_POINTWISE = """AbsVal BatchNorm Bias BNLL Clip Dropout Eltwise ELU Exp Log LRN MVN Power PReLU ReLU
    Scale Sigmoid Split Swish TanH Threshold"""


class _Grid(NamedTuple):
    """Position `i` of a top lies at `step * i + origin` in an earlier one."""

    axis: int | None  # The one before the spatial axes, once a layer has told.
    step: Any
    origin: Any


def coord_map_from_to(top_from: Top, top_to: Top) -> tuple[int | None, Any, Any]:
    """`(axis, a, b)`: position `i` of the first top lies at `a * i + b` in the second."""
    grids = dict(_ancestors(top_from))
    for shared, target in _ancestors(top_to):
        if source := grids.get(shared):
            axis = _common_axis(source, target)
            return axis, source.step / target.step, (source.origin - target.origin) / target.step
    raise RuntimeError("no chain of spatial layers joins the two tops")


def crop(top_from: Top, top_to: Top) -> Any:
    """Crop the first top to the part that lies over the second."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    # Of the type that pycaffe raises, which scripts catch to try another padding.
    if np.any(scale != 1):
        raise AssertionError(f"cannot crop tops whose scales differ by a factor of {scale}")
    if np.any(shift > 0) or np.any(shift % 1):
        raise AssertionError(f"cannot crop at the offset {-shift}; change a layer's `pad`")
    block = {"axis": 2 if axis is None else axis + 1, "offset": (-shift).astype(int).tolist()}
    return layers.Crop(top_from, top_to, crop_param=block)


def _ancestors(start: Top) -> Iterator[tuple[Top, _Grid]]:
    grids = {start: _Grid(None, np.ones(1), np.zeros(1))}
    queue = [start]
    for top in queue:
        yield top, (grid := grids[top])
        if own := _layer_grid(top.fn):
            origin = own.step * grid.origin + own.origin
            for bottom in top.fn.inputs[: 1 if top.fn.type_name == "Crop" else None]:
                if bottom not in grids:
                    grids[bottom] = _Grid(_common_axis(grid, own), own.step * grid.step, origin)
                    queue.append(bottom)


def _layer_grid(layer: Function) -> _Grid | None:
    """Where a layer's top lies in its bottom."""
    kind, fields = layer.type_name, dict(layer.params)
    for block in ("convolution_param", "pooling_param", "crop_param"):
        fields.update(fields.pop(block, {}))
    if kind == "Crop":
        return _Grid(fields.get("axis", 2) - 1, 1, _per_axis(fields, "offset", 0))
    if kind not in _WINDOWED:
        return _Grid(None, 1, 0) if kind in _POINTWISE.split() else None
    reach = (_per_axis(fields, "kernel_size", 1) - 1) * _per_axis(fields, "dilation", 1) / 2
    stride, centre = _per_axis(fields, "stride", 1), reach - _per_axis(fields, "pad", 0)
    if kind == "Deconvolution":
        return _Grid(fields.get("axis", 1), 1 / stride, -centre / stride)
    return _Grid(fields.get("axis", 1), stride, centre)


def _per_axis(fields: dict[str, Any], name: str, default: int) -> Any:
    stem = name.removesuffix("_size")
    sides = [fields[side] for side in (f"{stem}_h", f"{stem}_w") if side in fields]
    return np.atleast_1d(sides or fields.get(name, default))


def _common_axis(first: _Grid, second: _Grid) -> int | None:
    axes = {first.axis, second.axis} - {None}
    if len(axes) > 1:
        raise ValueError("the layers between the two tops differ in their `axis`")
    return next(iter(axes), None)
