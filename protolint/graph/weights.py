"""What Caffe would do on loading stored layers into a net. The linter and the runtime share it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from protolint.graph.model import Layer, Param
from protolint.layers.base import Shape
from protolint.schema.weights import StoredBlob, StoredLayer
from protolint.wording import counted, shape_text


class WeightMatch(NamedTuple):
    copies: list[tuple[Param, StoredBlob]]  # In order: a later copy replaces an earlier one.
    mismatches: list[tuple[Layer, str]]  # Caffe aborts on each. The text follows the layer's title.
    loaded: list[Layer]  # Those with parameters that are stored under their name.
    unloaded: list[Layer]  # Those with a parameter that keeps its filler's values.
    unused: list[StoredLayer]  # Those with blobs that no layer is named after.


def match_weights(layers: Sequence[Layer], stored_layers: Iterable[StoredLayer]) -> WeightMatch:
    """Each stored layer goes to the first layer of its name. Chain several files in order."""
    by_name = {layer.name: layer for layer in reversed(layers)}
    match = WeightMatch([], [], [], [], [])
    named = set()
    for stored in stored_layers:
        layer = by_name.get(stored.name)
        if layer is None:
            if stored.blobs:
                match.unused.append(stored)
            continue
        named.add(layer)
        if not _params_are_known(layer):
            continue
        if problem := _mismatch(layer, stored):
            match.mismatches.append((layer, problem))
        else:
            match.copies.extend((layer.params[index], blob) for index, blob in stored.blobs.items())
    filled = {param.owner or param for param, _ in match.copies}
    for layer in layers:
        if layer in named and layer.params:
            match.loaded.append(layer)
        elif any((param.owner or param) not in filled for param in layer.params):
            match.unloaded.append(layer)
    return match


def _params_are_known(layer: Layer) -> bool:
    """A Python layer makes its own blobs, and an unknown layer may have any."""
    return layer.spec is not None and (layer.type != "Python" or bool(layer.params))


def _mismatch(layer: Layer, stored: StoredLayer) -> str | None:
    params = layer.params
    needed = {i for i, param in enumerate(params) if not (stored.omits_shared and param.owner)}
    if not needed <= stored.blobs.keys() <= set(range(len(params))):
        roles = f" ({', '.join(param.slot.role for param in params)})" if params else ""
        blobs = counted(len(params), "parameter blob")
        return f"has {blobs}{roles}, but the file stores {len(stored.blobs)}"
    for index, blob in stored.blobs.items():
        role, shape = params[index].slot.role, params[index].shape
        theirs = shape_text(blob.shape)
        if shape is not None and not blob.fits(shape) and not _fits_loosely(layer, blob, shape):
            return f"has a {role} of shape {shape_text(shape)}, but the file stores {theirs}"
        if not blob.is_complete:
            return f"has a {role} whose stored values do not fill its shape, {theirs}"
    return None


def _fits_loosely(layer: Layer, blob: StoredBlob, shape: Shape) -> bool:
    """Copies of a fork's layer disagree on axes of size one: BN has (1, C) or (1, C, 1, 1)."""
    if layer.spec is None or layer.spec.fork is None:
        return False
    squeezed = blob._replace(shape=tuple(size for size in blob.shape if size != 1), legacy=False)
    return squeezed.fits([size for size in shape if size != 1])
