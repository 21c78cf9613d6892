"""Random inputs that suit the layers which read them."""

import numpy as np

from protolint.graph.model import Blob, Layer
from protolint.layers.dense import Embed
from protolint.layers.joining import BatchReindex
from protolint.layers.rcnn import PSROIPooling, ROIPooling
from protolint.layers.recurrent import LSTMUnit, Recurrent
from protolint.layers.segmentation import Unpooling

from ..arrays import Array, Shape


def sample(blob: Blob, shapes: dict[Blob, Shape], random: np.random.Generator) -> Array:
    """`shapes` has those of all blobs."""
    shape = shapes[blob]
    for layer, index in _uses(blob):
        spec, first = layer.spec, shapes[layer.bottoms[0]]
        if isinstance(spec, Embed):
            return _whole(random, spec.input_dim, shape)
        if isinstance(spec, BatchReindex) and index == 1:
            return _whole(random, first[0], shape)
        if isinstance(spec, Unpooling) and index == 1:
            places = np.arange(np.prod(shapes[layer.tops[0]][2:]), dtype=np.float32)
            return np.resize(random.permutation(places), shape)
        if isinstance(spec, Recurrent | LSTMUnit) and index in spec.no_gradient:
            flags = _whole(random, 4, shape).clip(0, 1)
            flags[:1] = 0  # The runtime, like Caffe, would go on from its last pass.
            return flags
        if isinstance(spec, ROIPooling | PSROIPooling) and index == 1:
            side = max(first[2:], default=1) / spec.spatial_scale
            corners = np.sort(random.uniform(0, side, (shape[0], 2, 2)), 1).reshape(-1, 4)
            rows = np.column_stack([_whole(random, first[0], shape[:1]), corners])
            return np.resize(rows.astype(np.float32), shape)
    return np.asarray(random.standard_normal(shape, np.float32))


def _uses(blob: Blob) -> list[tuple[Layer, int]]:
    """Each reader and the index of its bottom, also behind layers that only regroup values."""
    uses, waiting = [], [blob]
    for reached in waiting:
        for reader in dict.fromkeys(reached.readers):
            uses.append((reader, reader.bottoms.index(reached)))
            if reader.type in ("Flatten", "Reshape", "Slice", "Split"):
                waiting += reader.tops
    return uses


def _whole(random: np.random.Generator, limit: int, shape: Shape) -> Array:
    return np.asarray(random.integers(limit, size=shape), np.float32)
