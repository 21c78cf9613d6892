"""The forks behind HED and the first FCNs work a Crop's offsets out, where BVLC Caffe takes 0."""

from typing import NamedTuple

from protolint.graph.model import Blob, Graph, Layer
from protolint.layers.base import LayerError
from protolint.layers.joining import Crop
from protolint.layers.window import Sliding


class _Grid(NamedTuple):
    """Along one axis, a blob's position x lies over the input's `step * x + start`."""

    step: float = 1
    start: float = 0

    def after(self, stride: int, centre: float, upsamples: bool) -> "_Grid":
        if upsamples:
            return _Grid(self.step / stride, self.start - self.step / stride * centre)
        return _Grid(self.step * stride, self.start + self.step * centre)


_INPUT = [_Grid()] * 2


def aligning_offsets(graph: Graph) -> dict[Layer, list[int]]:
    """For each Crop without a `crop_param`, the offsets that line its two bottoms up, if not 0."""
    if not any(map(_is_bare_crop, graph.layers)):
        return {}
    grids: dict[Blob, list[_Grid]] = {}
    found = {}
    for layer in graph.layers:
        bottoms = [grids.get(blob, _INPUT) for blob in layer.bottoms] or [_INPUT]
        spec, axes = layer.spec, bottoms[0]
        if isinstance(spec, Sliding):
            axes = _slid(axes, spec)
        elif isinstance(spec, Crop):
            pairs = list(zip(axes, bottoms[1], strict=False))
            offsets = [round((to.start - cut.start) / cut.step) for cut, to in pairs]
            lines_up = len(pairs) == 2 and all(cut.step == to.step for cut, to in pairs)
            if _is_bare_crop(layer) and lines_up and any(offsets) and min(offsets) >= 0:
                found[layer] = offsets
            axes = bottoms[1]
        grids.update(dict.fromkeys(layer.tops, axes))
    return found


def _slid(axes: list[_Grid], spec: Sliding) -> list[_Grid]:
    try:
        window = spec.geometry((None,) * 4)
    except LayerError:  # It is not for images.
        return []
    return [
        grid.after(stride, (window.extent(i) - 1) / 2 - window.pad[i], spec.upsamples)
        for i, (grid, stride) in enumerate(zip(axes, window.stride, strict=False))
    ]


def _is_bare_crop(layer: Layer) -> bool:
    return layer.type == "Crop" and "crop_param" not in layer.message
