"""How much each top counts toward the loss."""

from collections.abc import Sequence

from protolint.graph.model import Layer
from protolint.layers.base import LayerError
from protolint.wording import counted


def weigh_losses(layer: Layer) -> LayerError | None:
    """Set the weights of a layer's tops, once every reader is known."""
    stated: Sequence[float] = layer.message.loss_weight
    default = [1.0] if layer.spec is not None and layer.spec.is_loss else []
    # A weighted top that is also read hands its weight to a Split, and the layer forgets the rest.
    handed_over = {
        blob: weight
        for blob, weight in zip(layer.tops, stated, strict=False)
        if weight and blob.readers
    }
    kept = default if handed_over or not stated else stated
    for blob, weight in zip(layer.tops, kept, strict=False):
        blob.loss_weight = weight
    for blob, weight in handed_over.items():
        blob.loss_weight = weight
    if len(kept) in (0, len(layer.tops)):
        return None
    tops = counted(len(layer.tops), "top")
    if handed_over:
        message = f"with {tops}, none that has a `loss_weight` can also be read by another layer"
        return LayerError("wrong-blob-count", message, at=("loss_weight",))
    message = f"it has {tops} but {counted(len(stated), '`loss_weight` value')}"
    help = "give `loss_weight` once for each top" + (", or not at all" if stated else "")
    return LayerError("wrong-blob-count", message, at=("loss_weight",), help=help)
