"""How a layer's output size comes about, written out."""

from protolint.graph.model import Layer
from protolint.layers.dims import axis_name, show_dim


def equations(layer: Layer) -> dict[int, str]:
    """For each axis that the layer works out: "ceil((15 - 3) / 2) + 1 = 7"."""
    bottoms = [blob.shape for blob in layer.bottoms if blob.shape is not None]
    top = layer.tops[0].shape if layer.tops else None
    if layer.spec is None or top is None or len(bottoms) < len(layer.bottoms):
        return {}
    formulas = layer.spec.arithmetic(bottoms)
    return {axis: f"{formulas[axis]} = {show_dim(top[axis])}" for axis in sorted(formulas)}


def states_size(layer: Layer, axis: int) -> bool:
    """Whether the size of this axis is the layer's `num_output`, whatever comes in."""
    return equations(layer).get(axis, "").startswith("num_output")


def arithmetic(layer: Layer) -> list[str]:
    """The equations as lines, with axes that share one named together."""
    axes: dict[str, list[str]] = {}
    for axis, equation in equations(layer).items():
        axes.setdefault(equation, []).append(axis_name(axis, len(layer.tops[0].shape or ())))
    return [f"{', '.join(names)}: {equation}" for equation, names in axes.items()]
