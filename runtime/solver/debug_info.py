"""A solver's `debug_info`: the mean magnitude of every blob and gradient, in Caffe's lines."""

from collections.abc import Iterator

import numpy as np

from ..arrays import Array
from ..net import Net


def debug_lines(net: Net) -> Iterator[str]:
    """They describe the pass that has ended, so a blob shows what its last layer left in it."""
    for layer in net.layers:
        prefix = f"[Forward] Layer {layer.node.name},"
        for top in layer.node.tops:
            yield f"{prefix} top blob {top.name} data: {_magnitude(net.blobs[top.name].data)}"
        for index, param in enumerate(layer.params):
            yield f"{prefix} param blob {index} data: {_magnitude(param.value)}"
    for layer in reversed(net.layers):
        node, prefix = layer.node, f"[Backward] Layer {layer.node.name},"
        if not node.needs_backward:
            continue
        for bottom, has_diff in zip(node.bottoms, node.propagate_down, strict=True):
            if has_diff:
                diff = net.blobs[bottom.name].diff
                yield f"{prefix} bottom blob {bottom.name} diff: {_magnitude(diff)}"
        for index, param in enumerate(layer.params):
            if param.lr_mult:
                yield f"{prefix} param blob {index} diff: {_magnitude(param.gradient)}"


def _magnitude(values: Array) -> str:
    return f"{np.abs(values).sum(dtype=np.float64) / max(values.size, 1):g}"
