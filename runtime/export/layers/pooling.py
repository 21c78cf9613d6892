"""Pooling. Runtimes disagree on ONNX's `ceil_mode`, so rounding up is written as padding."""

import numpy as np

from protolint.layers import pooling as specs
from protolint.layers.base import Shape
from protolint.layers.window import Geometry

from ..builder import FLOAT, Tensor
from .base import Site, form

_LOWEST, _TINY = float(np.finfo(np.float32).min), float(np.finfo(np.float32).tiny)


@form(specs.Pooling)
def pooling(spec: specs.Pooling, site: Site) -> list[Tensor]:
    has_mask = len(site.top_shapes) > 1
    if spec.is_global and not has_mask and spec.method != "STOCHASTIC":
        return [site.x.op("GlobalMaxPool" if spec.method == "MAX" else "GlobalAveragePool")]
    if spec.is_global:
        site.fixed(site.builder.product(site.sizes(2)))
    window = spec.geometry(site.shape)
    ends = _end_pads(site, window, site.top_shapes[0][2:], spec.rounds_up)
    if not has_mask:
        return [_pool(site, spec.method, window, ends)]
    if any(end >= kernel for end, kernel in zip(ends, window.kernel, strict=True)):
        raise site.refusal("for the mask of a window that lies outside the input")
    y, places = site.builder.ops("MaxPool", 2, site.x, **_attributes(window, window.pad, ends))
    # ONNX counts places through the whole batch, and Caffe through one channel.
    return [y, places.op("Mod", site.builder.product(site.sizes(2))).op("Cast", to=FLOAT)]


@form(specs.SPP)
def pyramid(spec: specs.SPP, site: Site) -> Tensor:
    levels = [
        _pool(site, spec.method, window, _end_pads(site, window, grid, rounds_up=True))
        for window, grid in spec.levels(*map(site.fixed, site.shape[2:]))
    ]
    if len(levels) == 1:
        return levels[0]
    return site.builder.op("Concat", *(level.op("Flatten") for level in levels), axis=1)


def _end_pads(site: Site, window: Geometry, grid: Shape, rounds_up: bool) -> list[int]:
    """How far past the input the windows reach, on each axis."""
    ends = []
    for size, count, kernel, stride, pad in zip(site.shape[2:], grid, *window[1:4], strict=True):
        if size and count:
            ends.append(max((count - 1) * stride + kernel - pad - size, min(pad, kernel - 1)))
            continue
        # For any size: padding by stride - 1 rounds up, and with a pad Caffe drops a window
        # that would start past the input.
        end = pad + (stride - 1) * rounds_up
        ends.append(min(end, kernel - 1) if any(window.pad) else end)
        if ends[-1] >= kernel:
            site.fixed(size)
    return ends


def _pool(site: Site, method: str, window: Geometry, ends: list[int]) -> Tensor:
    # ONNX has no window that lies wholly outside the input, so its value is added afterwards.
    outside = [int(end >= kernel) for end, kernel in zip(ends, window.kernel, strict=True)]
    ends = [0 if beyond else end for end, beyond in zip(ends, outside, strict=True)]
    if method == "MAX":
        y = site.x.op("MaxPool", **_attributes(window, window.pad, ends))
    elif method == "AVE":
        y = average(site.x, window, ends)
    elif site.layer.spec.phase == "TRAIN":
        raise site.refusal("while it samples at random")
    else:
        y = average(site.x * site.x, window, ends) / (average(site.x, window, ends) + _TINY)
    if any(outside):
        y = y.op("Pad", [0] * 6 + outside, _LOWEST if method == "MAX" else 0.0)
    return y


def average(x: Tensor, window: Geometry, ends: list[int]) -> Tensor:
    """As in Caffe, the pad counts toward a window's size, and what hangs over the pad does not."""
    overhangs = [end - pad for end, pad in zip(ends, window.pad, strict=True)]
    if not any(overhangs):
        return x.op("AveragePool", count_include_pad=1, **_attributes(window, window.pad, ends))
    if any(window.pad):
        x = x.op("Pad", [0, 0, *window.pad] * 2)
    return x.op("AveragePool", count_include_pad=0, **_attributes(window, (0, 0), overhangs))


def _attributes(window: Geometry, starts: tuple[int, ...], ends: list[int]) -> dict[str, object]:
    return {"kernel_shape": window.kernel, "strides": window.stride, "pads": [*starts, *ends]}
