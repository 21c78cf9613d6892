"""Which layers that start with zero weights can never leave them.

A forward sweep finds the blobs that start with one value everywhere. A backward sweep then finds
where a gradient arrives, at the first step or once later layers have begun to learn.
"""

from collections.abc import Collection
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from protolint.graph.model import Blob, Graph, Layer, Param
from protolint.layers.activation import ReLU

# What these make of a uniform blob is uniform too, and has its sign.
_KEEP_SIGN = frozenset(
    {"Dropout", "Pooling", "LRN", "Flatten", "Reshape", "Split", "Slice", "Crop"}
    | {"TanH", "ELU", "PReLU", "Swish"}
)


class Stall(Enum):
    FROZEN = auto()
    NO_GRADIENT = auto()
    SYMMETRIC = auto()  # It learns, but all its units learn the same.


class Stalls(NamedTuple):
    layers: dict[Layer, Stall]  # In the order of the net.
    is_blind: bool  # No loss will ever depend on the data.


class _Gradient(IntEnum):
    NONE = auto()
    SAME_FOR_ALL_UNITS = auto()
    FULL = auto()


def weight_of(layer: Layer) -> Param | None:
    """The parameter that multiplies the layer's input."""
    if layer.params and layer.bottoms and layer.params[0].slot.role in ("weight", "scale"):
        return layer.params[0]
    return None


def constant_of(param: Param) -> float | None:
    """The value that all of a parameter starts at, if there is one."""
    slot = (param.owner or param).slot
    if slot.filler is None:
        return slot.value
    value: float = slot.filler.value
    return value if slot.filler.type == "constant" else None


def find_stalls(graph: Graph, loaded: Collection[Layer]) -> Stalls:
    """`loaded` are the layers whose fillers are replaced by stored weights."""
    starts = {
        layer: constant_of(weight)
        for layer in graph.layers
        if (weight := weight_of(layer)) and (weight.owner or weight).layer not in loaded
    }
    uniform = _uniform_blobs(graph, starts)
    gradients: dict[Blob, _Gradient] = {}
    stalls = {}
    for layer in reversed(graph.layers):
        arriving = [
            _Gradient.FULL if top.loss_weight or layer.spec is None else gradients.get(top)
            for top in layer.tops
        ]
        gradient = max(filter(None, arriving), default=None)
        if gradient is None:  # It reaches no loss.
            continue
        if starts.get(layer) == 0 and (stall := _stall(layer, gradient)):
            stalls[layer] = stall
        gradient = _passed_on(layer, gradient, starts, uniform)
        for bottom in layer.bottoms:
            gradients[bottom] = max(gradient, gradients.get(bottom, gradient))
    owners = {layer: stalls[layer] for layer in reversed(stalls) if not layer.params[0].owner}
    return Stalls(owners, bool(owners) and _is_blind(graph, stalls))


def _uniform_blobs(graph: Graph, starts: dict[Layer, float | None]) -> dict[Blob, float]:
    """Only the sign of each value can be trusted."""
    values: dict[Blob, float] = {}
    for layer in graph.layers:
        if layer.spec is None or not layer.bottoms:
            continue
        if starts.get(layer) == 0:
            value = _bias(layer)
        elif layer.bottoms[0] in values:
            value = _image(layer, values[layer.bottoms[0]], values, starts)
        else:
            continue
        if value is not None:
            values.update(dict.fromkeys(layer.tops, value))
    return values


def _bias(layer: Layer) -> float | None:
    return next((constant_of(param) for param in layer.params if param.slot.role == "bias"), 0.0)


def _image(
    layer: Layer, value: float, values: dict[Blob, float], starts: dict[Layer, float | None]
) -> float | None:
    """What a layer makes of a first bottom that holds `value` everywhere."""
    if layer.type in _KEEP_SIGN:
        return value
    if isinstance(layer.spec, ReLU):
        return value if value > 0 else value * layer.spec.negative_slope
    if layer.type in ("BatchNorm", "MVN"):
        return 0.0
    if layer.type == "Sigmoid":
        return 0.5
    if layer.type in ("Eltwise", "Concat"):
        return value if all(values.get(bottom) == value for bottom in layer.bottoms) else None
    return _bias(layer) if layer in starts and value == 0 else None


def _stall(layer: Layer, gradient: _Gradient) -> Stall | None:
    if not layer.params[0].lr_mult:
        return Stall.FROZEN
    if gradient is _Gradient.NONE:
        return Stall.NO_GRADIENT
    has_twins = getattr(layer.spec, "num_output", 1) > getattr(layer.spec, "group", 1)
    return Stall.SYMMETRIC if has_twins and gradient is _Gradient.SAME_FOR_ALL_UNITS else None


def _passed_on(
    layer: Layer, gradient: _Gradient, starts: dict[Layer, float | None], uniform: dict[Blob, float]
) -> _Gradient:
    if gradient is _Gradient.NONE or not layer.bottoms:
        return gradient
    value = uniform.get(layer.bottoms[0])
    if isinstance(layer.spec, ReLU):
        is_shut = value is not None and value <= 0 and not layer.spec.negative_slope
        return _Gradient.NONE if is_shut else gradient
    weight, start = weight_of(layer), starts.get(layer)
    if weight is None:
        return _Gradient.FULL if layer.type == "Dropout" else gradient
    if start == 0 and (value == 0 or not weight.lr_mult):  # Each waits for the other to move.
        return _Gradient.NONE
    if weight.slot.role == "scale":
        return gradient
    return _Gradient.FULL if start is None or value is None else _Gradient.SAME_FOR_ALL_UNITS


def _is_blind(graph: Graph, stalls: dict[Layer, Stall]) -> bool:
    blind: set[Blob] = set()
    for layer in graph.layers:
        spec = layer.spec
        read = layer.bottoms[:1] if layer.type == "Crop" else layer.bottoms
        if spec and spec.is_loss:
            read = [blob for blob in read if blob.needs_gradient] or read[:1]
        is_stuck = stalls.get(layer, Stall.SYMMETRIC) is not Stall.SYMMETRIC
        if is_stuck or (spec and read and blind.issuperset(read)):
            blind.update(layer.tops)
    return all(top in blind for layer in graph.layers for top in layer.tops if top.loss_weight)
