"""Which layers and bottoms take part in the backward pass, as Caffe decides it."""

from protolint.graph.model import Blob, Graph, Layer


def mark_backward(graph: Graph, learners: set[Layer]) -> None:
    """`learners` are the layers for whose own parameters Caffe wants a backward pass."""
    for layer in graph.layers:
        flags = [blob.needs_gradient for blob in layer.bottoms]
        stated = layer.message.propagate_down
        layer.propagate_down = list(stated) if len(stated) == len(flags) else flags
        if any(flags) or layer in learners:
            layer.needs_backward = True
            for blob in layer.tops:
                blob.needs_gradient = True
    under_loss: set[Blob] = set()
    receives_gradient: set[Blob] = set()
    for layer in reversed(graph.layers):
        contributes = wanted = False
        for blob in layer.tops:
            contributes = contributes or blob in under_loss or blob.loss_weight != 0
            wanted = wanted or blob in receives_gradient or not blob.readers
        wanted = wanted or any(layer.message.loss_weight)
        if contributes:
            under_loss.update(layer.bottoms)
        if not contributes or (layer.needs_backward and not wanted):
            layer.needs_backward = False
            layer.propagate_down = [False] * len(layer.bottoms)
        else:
            pairs = zip(layer.bottoms, layer.propagate_down, strict=True)
            receives_gradient.update(blob for blob, flag in pairs if flag)
    if graph.net.force_backward:
        _force_backward(graph)


def _force_backward(graph: Graph) -> None:
    for layer in graph.layers:
        layer.needs_backward = True
        layer.propagate_down = [
            flag or layer.spec is None or layer.spec.allows_force_backward(index)
            for index, flag in enumerate(layer.propagate_down)
        ]
        for blob, flag in zip(layer.bottoms, layer.propagate_down, strict=True):
            blob.needs_gradient |= flag
