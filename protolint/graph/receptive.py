"""Receptive fields: how much of the input one value of a blob depends on."""

from typing import NamedTuple

from protolint.graph.model import Blob, Graph, Layer
from protolint.layers.dense import InnerProduct
from protolint.layers.dims import INT_MAX, Shape, shapes_differ
from protolint.layers.joining import Crop
from protolint.layers.normalization import LRN
from protolint.layers.pooling import SPP, Pooling
from protolint.layers.window import Geometry, Sliding


class ReceptiveField(NamedTuple):
    """In input pixels, for each spatial axis. Both are empty if a value sees the whole input."""

    size: tuple[float, ...]
    stride: tuple[float, ...]  # Between neighbouring values; below 1 after upsampling.

    def __str__(self) -> str:
        if not self.size:
            return "the whole input"
        strides = self.stride if len(set(self.stride)) > 1 else self.stride[:1]
        return f"{_joined(self.size)}, stride {_joined(strides)}"


WHOLE_INPUT = ReceptiveField((), ())


def _joined(values: tuple[float, ...]) -> str:
    return "x".join(f"{round(value, 3):.12g}" for value in values)


def receptive_fields(graph: Graph) -> dict[Blob, ReceptiveField]:
    """The field of each blob that has one. Axes from the third on count as spatial."""
    fields: dict[Blob, ReceptiveField] = {}
    for layer in graph.layers:
        for top in layer.tops:
            if top.shape and (field := _field_of(layer, top.shape, fields)):
                fields[top] = field
    return fields


def _field_of(
    layer: Layer, top: Shape, fields: dict[Blob, ReceptiveField]
) -> ReceptiveField | None:
    spec = layer.spec
    if not layer.bottoms:
        pixel = (1,) * (len(top) - 2)
        return ReceptiveField(pixel, pixel) if pixel else None
    bottoms = layer.bottoms[:1] if isinstance(spec, Crop | Sliding) else layer.bottoms
    incoming = [fields[blob] for blob in bottoms if blob in fields]
    bottom = bottoms[0].shape
    if spec is None or not incoming or bottom is None:
        return None
    if (
        WHOLE_INPUT in incoming
        or isinstance(spec, SPP)
        or (isinstance(spec, Pooling) and spec.is_global)
        or (isinstance(spec, InnerProduct) and len(top) <= 2)
    ):
        return WHOLE_INPUT
    if any(len(field.size) != len(top) - 2 for field in incoming):
        return None
    widest = tuple(map(max, zip(*(field.size for field in incoming), strict=True)))
    field = ReceptiveField(widest, incoming[0].stride)
    if isinstance(spec, Sliding):
        return _through(field, spec.geometry(bottom), spec.upsamples)
    if isinstance(spec, LRN) and not spec.across_channels:
        return _through(field, Geometry(1, (spec.local_size,) * 2, (1, 1), (0, 0), (1, 1)), False)
    return field if isinstance(spec, Crop) or not shapes_differ(bottom[2:], top[2:]) else None


def _through(field: ReceptiveField, window: Geometry, upsamples: bool) -> ReceptiveField | None:
    if window.axis != 1:
        return None
    sizes, strides = [], []
    for index, (size, jump) in enumerate(zip(*field, strict=True)):
        extent, stride = window.extent(index), window.stride[index]
        inputs = -(-extent // stride) if upsamples else extent
        sizes.append(size + (inputs - 1) * jump)
        strides.append(jump / stride if upsamples else jump * stride)
    if max(sizes + strides) > INT_MAX:  # More than any blob holds.
        return WHOLE_INPUT
    return ReceptiveField(tuple(sizes), tuple(strides))
