"""A graph made ready to run: its layers, the values between them, and their current shapes."""

from collections.abc import Collection
from math import prod

from protolint.errors import ProtolintError
from protolint.graph import model
from protolint.graph.backward import mark_backward
from protolint.layers.base import LayerError

from ..arrays import Shape
from ..checks.loading import layer_class
from ..layers.base import Layer, Settings
from ..storage import Param
from .blobs import Blob
from .memory import require_memory
from .values import Value


class Wiring:
    def __init__(
        self, graph: model.Graph, settings: Settings, keep: Collection[str] | None, gradients: bool
    ) -> None:
        self.gradients = gradients
        self.layers = [
            layer_class(node)(node, index, settings) for index, node in enumerate(graph.layers)
        ]
        values = {top: Value(top) for node in graph.layers for top in node.tops}
        self.bottoms = [[values[blob] for blob in node.bottoms] for node in graph.layers]
        self.tops = [[values[blob] for blob in node.tops] for node in graph.layers]
        self.index = {node: index for index, node in enumerate(graph.layers)}
        self.blobs = self._name_blobs(graph, keep)
        self.learnable_params: list[Param] = []

        params: dict[model.Param, Param] = {}
        for layer in self.layers:
            layer.bottom_shapes = [value.shape for value in self.bottoms[layer.index]]
            layer.differentiated = gradients and layer.node.needs_backward
            layer.setup()
            self._reshape(layer)
            declared = bool(layer.node.params)
            layer.params = layer.make_params()
            for param, written in zip(layer.params, layer.node.message.blobs, strict=False):
                param.assign(written.double_data or written.data)
            if layer.params and not declared:  # A Python layer has only now told of them.
                learners = {n for n in graph.layers if any(use.lr_mult for use in n.params)}
                mark_backward(graph, learners)
                layer.differentiated = gradients and layer.node.needs_backward
            for param in layer.params:
                param.learns |= graph.net.force_backward
            params.update(zip(layer.node.params, layer.params, strict=False))
            self._link_params(layer, params)
        require_memory(self)

    def shapes(self) -> list[Shape]:
        return [blob.shape for blob in self.blobs.values()]

    def planned_shapes(self) -> list[list[Shape]]:
        """All that a plan depends on."""
        return [
            layer.bottom_shapes + ([] if is_dead_end(layer) else [top.shape for top in tops])
            for layer, tops in zip(self.layers, self.tops, strict=True)
        ]

    def follow_shapes(self, start: int) -> None:
        """Bring the layers from `start` on in line with the shapes of their bottoms."""
        for layer in self.layers[start:]:
            shapes = [value.shape for value in self.bottoms[layer.index]]
            if shapes != layer.bottom_shapes:
                layer.bottom_shapes = shapes
                try:
                    self._reshape(layer)
                    _check_params(layer)
                except ProtolintError:
                    layer.bottom_shapes = []  # So that any shapes are tried afresh.
                    raise
            for position, top in enumerate(self.tops[layer.index]):
                if position in layer.user_tops:
                    layer.top_shapes[position] = top.shape
                top.shape = layer.top_shapes[position]
        require_memory(self)

    def _reshape(self, layer: Layer) -> None:
        try:
            shapes = layer.reshape()
        except LayerError as error:
            given = ", ".join(map(str, layer.bottom_shapes))
            raise layer.error(f"cannot take bottoms of shape {given}: {error.message}") from None
        layer.top_shapes = []
        for top, shape in zip(self.tops[layer.index], shapes, strict=False):
            if not layer.dynamic and (shape is None or None in shape):
                raise layer.error(
                    f"does not say what shape `{top.node.name}` has; give one with `inputs`"
                )
            top.shape = tuple(1 if size is None else size for size in shape or ())
            layer.top_shapes.append(top.shape)
        layer.arrange()

    def _name_blobs(self, graph: model.Graph, keep: Collection[str] | None) -> dict[str, Blob]:
        named: dict[str, list[Value]] = {}
        for tops in self.tops:
            for top in tops:
                if top.node.name:
                    named.setdefault(top.node.name, []).append(top)
        if unknown := sorted(set(keep or ()) - set(named)):
            raise ProtolintError(f"cannot keep `{unknown[0]}`: the net has no blob of that name")
        kept = set(named if keep is None else keep) | {blob.name for blob in graph.outputs}
        kept |= {top.name for node in graph.layers if not node.bottoms for top in node.tops}
        return {name: Blob(named[name], name in kept) for name in named}

    def _link_params(self, layer: Layer, params: dict[model.Param, Param]) -> None:
        owners = [use.owner for use in layer.node.params]
        for position, param in enumerate(layer.params):
            owner = owners[position] if position < len(owners) else None
            if owner is None:
                self.learnable_params.append(param)
            elif params[owner].count == param.count:
                param.share(params[owner], gradient=True)
            else:
                raise layer.error(
                    f"cannot share `{owner.name}`, of shape {params[owner].shape}, "
                    f"as a parameter of shape {param.shape}"
                )


def is_dead_end(layer: Layer) -> bool:
    """Whether its tops can change their shapes, as a detector's do, with nothing to follow them."""
    is_read = any(top.readers for top in layer.node.tops)
    return layer.dynamic and not (is_read or layer.differentiated)


def _check_params(layer: Layer) -> None:
    needed: list[Shape] = layer.spec.param_shapes(layer.bottom_shapes) if layer.node.params else []
    for param, shape in zip(layer.params, needed, strict=False):
        if param.count != prod(shape):
            raise layer.error(
                f"has a parameter of shape {param.shape}, "
                f"but a bottom of shape {layer.bottom_shapes[0]} needs {shape}"
            )
