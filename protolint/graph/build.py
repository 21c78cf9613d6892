"""Building the Graph of a net in one state."""

from collections.abc import Sequence

from protolint.document import Document
from protolint.findings import Finding, Label
from protolint.graph.backward import mark_backward
from protolint.graph.model import Blob, Graph, Layer, State
from protolint.graph.params import Params
from protolint.graph.states import candidate_states, is_included
from protolint.graph.wiring import Wiring
from protolint.layers import all_specs
from protolint.layers.base import Arity, LayerError, Shape, Spec
from protolint.options import Options
from protolint.schema.message import Message
from protolint.schema.mistakes import outside_dialect, unknown_layer_type
from protolint.wording import counted, quoted, shape_text


def build_graph(
    document: Document, state: State, options: Options, net: Message | None = None
) -> Graph:
    """What is wrong is in the graph's findings. `net` picks one that is inline in a solver."""
    return _Builder(document, net or document.message, state, options).graph


def build_written_graphs(document: Document, options: Options) -> list[Graph]:
    """The net in each state that it is written for."""
    builders = [
        _Builder(document, document.message, state, options)
        for state in candidate_states(document.message)
    ]
    complete = [builder.graph for builder in builders if not builder.wiring.needs_other_stage]
    return complete or [min((builder.graph for builder in builders), key=lambda g: len(g.findings))]


class _Builder:
    def __init__(self, document: Document, net: Message, state: State, options: Options) -> None:
        self.document = document
        self.options = options
        self.graph = graph = Graph(net, state)
        self.wiring = Wiring(graph, document)
        self.params = Params(graph, upgraded=net is document.message)
        self.specs = all_specs()
        for message in net.layer:
            if not (message.include or message.exclude) or self._is_included(message):
                layer = self.wiring.connect(message)
                graph.layers.append(layer)
                self._set_up(layer)
        self.params.settle_shared_multipliers()
        mark_backward(graph)

    def _is_included(self, message: Message) -> bool:
        if message.include and message.exclude:
            self.graph.findings.append(
                Finding(
                    f"layer {quoted(message.name)} has both `include` and `exclude` rules",
                    message.where("exclude"),
                    "include-and-exclude",
                    help="keep one kind; an `include` rule can say `not_stage`",
                    related=(Label(message.where("include"), "included here"),),
                )
            )
        return is_included(message, self.graph.state)

    def _set_up(self, layer: Layer) -> None:
        spec_class = self._spec_class(layer)
        self._weigh_losses(layer, spec_class)
        if spec_class is not None and not self.document.is_damaged(layer.message):
            try:
                _check_counts(layer, spec_class)
                phase = layer.message.phase if "phase" in layer.message else self.graph.state.phase
                layer.spec = spec_class(layer.message, phase)
                self._infer_shapes(layer, layer.spec)
                return
            except LayerError as error:
                self.graph.findings.append(_explain(layer, error))
                if layer.spec is not None:
                    self.params.attach(layer, [None] * len(layer.spec.params))
        for blob in layer.tops:
            given = self.options.inputs.get(blob.name) if spec_class is None else None
            blob.shape = None if given is None else tuple(given)
            blob.broken = given is None

    def _spec_class(self, layer: Layer) -> type[Spec] | None:
        spec_class = self.specs.get(layer.type)
        if spec_class and (
            not spec_class.fork or self.options.dialect in ("auto", spec_class.fork)
        ):
            return spec_class
        if not self.document.is_damaged(layer.message) or self._has_own_type(layer):
            self.graph.findings.append(self._unknown_type(layer, spec_class))
        return None

    def _has_own_type(self, layer: Layer) -> bool:
        """Its type stands as written in a new-style block, so nothing has reported it yet."""
        written = layer.message.where_value("type").text
        return bool(layer.type) and written[1:-1] == layer.type

    def _unknown_type(self, layer: Layer, spec_class: type[Spec] | None) -> Finding:
        span = layer.message.where_value("type")
        if not layer.type:
            help = 'add one, such as `type: "ReLU"`'
            return Finding(f"{layer.title} has no `type`", layer.span, "missing-field", help=help)
        if spec_class and spec_class.fork:
            return outside_dialect(f"layer type `{layer.type}`", spec_class.fork, span)
        dialect = self.options.dialect
        known = [name for name, spec in self.specs.items() if not spec.fork or dialect != "bvlc"]
        return unknown_layer_type(layer.type, span, known, dialect)

    def _weigh_losses(self, layer: Layer, spec_class: type[Spec] | None) -> None:
        weights: Sequence[float] = layer.message.loss_weight
        if spec_class is not None and spec_class.is_loss:
            if not layer.tops:
                layer.tops.append(Blob("", layer, []))
            weights = weights or [1.0]
        for blob, weight in zip(layer.tops, weights, strict=False):
            blob.loss_weight = weight

    def _infer_shapes(self, layer: Layer, spec: Spec) -> None:
        shapes = [blob.shape for blob in layer.bottoms if blob.shape is not None]
        param_shapes: Sequence[Shape | None] = [None] * len(spec.params)
        tops: Sequence[Shape | None]
        if len(shapes) == len(layer.bottoms):
            tops = spec.top_shapes(shapes)
            if spec.params:
                param_shapes = spec.param_shapes(shapes)
        elif any(blob.broken for blob in layer.bottoms):
            tops = [None] * len(layer.tops)
            for blob in layer.tops:
                blob.broken = True
        else:
            tops = spec.partial_top_shapes([blob.shape for blob in layer.bottoms])
        for blob, shape in zip(layer.tops, tops, strict=False):
            blob.shape = shape
        if not layer.bottoms or layer.type == "Python" or self.options.probe:
            self._complete_shapes(layer)
        if spec.params or layer.message.param:
            self.params.attach(layer, param_shapes)

    def _complete_shapes(self, layer: Layer) -> None:
        """Fill in what the text cannot tell, from the caller's inputs or from a probe."""
        inputs = self.options.inputs if not layer.bottoms or layer.type == "Python" else {}
        open_tops = [
            b
            for b in layer.tops
            if b.name not in inputs and None in (b.shape or (None,) * (b.shape is None))
        ]
        if open_tops and self.options.probe:
            for blob, shape in zip(layer.tops, self.options.probe(layer) or (), strict=False):
                blob.shape = shape
        for blob in layer.tops:
            if blob.name in inputs:
                blob.shape, blob.broken = tuple(inputs[blob.name]), False


def _check_counts(layer: Layer, spec_class: type[Spec]) -> None:
    message = layer.message
    _check_arity("bottom", len(layer.bottoms), spec_class.bottoms)
    _check_arity("top", len(layer.tops), spec_class.tops)
    for field, noun, blobs in (
        ("loss_weight", "top", layer.tops),
        ("propagate_down", "bottom", layer.bottoms),
    ):
        given = len(getattr(message, field))
        if given and given != len(blobs):
            text = f"has {counted(len(blobs), noun)} but {counted(given, f'`{field}` value')}"
            help = f"give `{field}` once for each {noun}, or not at all"
            raise LayerError("wrong-blob-count", text, at=(field,), help=help)


def _check_arity(noun: str, count: int, arity: Arity) -> None:
    least, most = arity
    if count < least or (most is not None and count > most):
        bound = least if count < least else most or 0
        qualifier = "" if least == most else "at least " if count < least else "at most "
        text = f"takes {qualifier}{counted(bound, noun)}, but has {count}"
        raise LayerError("wrong-blob-count", text, at=(noun, bound) if count > bound else ())


def _explain(layer: Layer, error: LayerError) -> Finding:
    culprits = [layer.bottoms[index] for index in error.bottoms]
    return Finding(
        f"{layer.title} {error.message}",
        layer.message.where(*error.at) if error.at else layer.span,
        error.rule,
        help=error.help,
        fix=error.fix,
        related=tuple(
            Label(blob.span, f"{quoted(blob.name)} is {shape_text(blob.shape)}")
            for blob in culprits
            if blob.producer is not None
        ),
    )
