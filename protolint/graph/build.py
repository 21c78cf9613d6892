"""Building the Graph of a net in one state."""

from collections.abc import Sequence

from protolint.document import Document
from protolint.findings import Finding, Label, Severity
from protolint.graph.backward import mark_backward
from protolint.graph.declarations import declared_shapes
from protolint.graph.explain import explain
from protolint.graph.losses import weigh_losses
from protolint.graph.model import Blob, Graph, Layer, State
from protolint.graph.params import Params
from protolint.graph.states import candidate_states, is_included, phase_named_by
from protolint.graph.unknown_types import UnknownTypes
from protolint.graph.wiring import Wiring
from protolint.layers.base import Arity, InPlace, LayerError, Shape, Spec
from protolint.layers.data import HDF5Data, ImageSource
from protolint.layers.dims import four_axes, shapes_differ
from protolint.layers.variants import spec_for
from protolint.options import Options
from protolint.schema.dialects import allows
from protolint.schema.message import Message
from protolint.wording import counted, quoted


def build_graph(
    document: Document, state: State, options: Options, net: Message | None = None
) -> Graph:
    """What is wrong is in the graph's findings. `net` picks one that is inline in a solver."""
    net = net or document.message
    state = state._replace(stages=state.stages.union(net.state.stage))
    return _Builder(document, net, state, options).graph


def build_written_graphs(document: Document, options: Options) -> list[Graph]:
    """The net in each state that it is written for."""
    builders = [
        _Builder(document, document.message, state, options)
        for state in candidate_states(document.message)
    ]
    _excuse_unused_phase(builders, phase_named_by(document.source.path))
    complete = [builder.graph for builder in builders if not builder.wiring.needs_other_stage]
    return complete or [min((builder.graph for builder in builders), key=lambda g: len(g.findings))]


def _excuse_unused_phase(builders: list["_Builder"], meant: str | None) -> None:
    """A file for one phase often keeps some layers of the other, which has no data to run on."""
    sound = [not each.wiring.missing for each in builders if each.graph.state.phase == meant]
    if not any(sound):
        return
    for graph in (each.graph for each in builders if each.wiring.missing):
        sources = {layer.type for layer in graph.layers if not layer.bottoms}
        if graph.state.phase != meant and sources <= {"Input", "DummyData"}:
            help = f"this is harmless while the file serves only for {meant}, as its name suggests"
            graph.findings[:] = [
                found._replace(severity=Severity.NOTE, help=help)
                if found.rule == "unknown-bottom"
                else found
                for found in graph.findings
            ]


class _Builder:
    def __init__(self, document: Document, net: Message, state: State, options: Options) -> None:
        self.document = document
        self.options = options
        self.graph = graph = Graph(net, state)
        self.wiring = Wiring(graph, document)
        self.params = Params(graph, upgraded=net is document.message)
        self.unknown_types = UnknownTypes(document, options)
        self.declared = declared_shapes(document.tree, net)
        self.inputs = options.inputs_for(document.source.path)
        self.errors: dict[Layer, LayerError] = {}
        for message in net.layer:
            if not (message.include or message.exclude) or self._is_included(message):
                layer = self.wiring.connect(message)
                graph.layers.append(layer)
                self._set_up(layer)
        for layer in graph.layers:
            if layer.message.loss_weight or (layer.tops and layer.tops[0].loss_weight):
                error = weigh_losses(layer)
                if error and layer.spec is not None:
                    self.errors.setdefault(layer, error)
        graph.findings += self.unknown_types.findings()
        graph.findings += explain(graph, self.errors)
        self.params.settle_shared_multipliers()
        mark_backward(graph, self.params.learners)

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
        message = layer.message
        spec_class = self._spec_class(layer)
        if spec_class is not None and spec_class.is_loss:
            layer.tops = layer.tops or [Blob("", layer, [])]
            layer.tops[0].loss_weight = 1.0
        given = self._given_shapes(layer, spec_class)
        if spec_class is not None and not self.document.is_damaged(message):
            try:
                _check_counts(layer, spec_class)
                phase = message.phase if "phase" in message else self.graph.state.phase
                layer.spec = spec = spec_class(message, phase)
                self._infer_shapes(layer, spec, given)
                if message.top and message.bottom and message.top[0] == message.bottom[0]:
                    self._check_in_place(layer, spec)
                return
            except LayerError as error:
                self.errors[layer] = error
                if spec_class.tops[0] and not layer.tops:
                    self.wiring.excuse(layer.name)  # The usual name of the top that it lacks.
                if layer.spec is not None:
                    self.params.attach(layer, [None] * len(layer.spec.params))
        for index, blob in enumerate(layer.tops):
            blob.shape = None if layer.spec else given.get(index)
            blob.broken = blob.shape is None

    def _check_in_place(self, layer: Layer, spec: Spec) -> None:
        before, after = layer.bottoms[0].shape, layer.tops[0].shape
        if spec.in_place is InPlace.ABORTS:
            message = f"it cannot work in place on {quoted(layer.tops[0].name)}"
            help = "give its top a new name, and use that name in the layers that follow"
            self.errors[layer] = LayerError("in-place-not-allowed", message, at=("top",), help=help)
        elif (
            before != after
            and before
            and after
            and shapes_differ(four_axes(before), four_axes(after))
        ):
            spec.in_place = InPlace.WRONG_OUTPUT  # Its bottom is reshaped under it.

    def _spec_class(self, layer: Layer) -> type[Spec] | None:
        spec_class = spec_for(layer.message, self.options.dialect)
        if spec_class and (not spec_class.fork or allows(self.options.dialect, spec_class.fork)):
            return spec_class
        is_declared = bool(layer.tops) and len(self._given_shapes(layer, None)) == len(layer.tops)
        self.unknown_types.add(layer, spec_class, is_declared)
        return None

    def _given_shapes(self, layer: Layer, spec_class: type[Spec] | None) -> dict[int, Shape]:
        """What the user says of the tops of a source or custom layer, by index."""
        if layer.bottoms and spec_class is not None and layer.type != "Python":
            return {}
        shapes = {**self.declared.get(layer.message, {}), **self.inputs}
        names = enumerate(layer.message.top)
        return {index: tuple(shapes[name]) for index, name in names if name in shapes}

    def _infer_shapes(self, layer: Layer, spec: Spec, given: dict[int, Shape]) -> None:
        bottoms = [blob.shape for blob in layer.bottoms]
        tops, params = spec.infer(bottoms, given)
        if self.options.probe and any(
            index not in given and (shape is None or None in shape)
            for index, shape in enumerate(tops)
        ):
            probed = enumerate(self.options.probe(layer) or ())
            if found := {index: shape for index, shape in probed if shape is not None}:
                tops, params = spec.infer(bottoms, found | given)
        if given and isinstance(spec, ImageSource | HDF5Data):
            tops = _with_given_batch(tops, given)
        broken = None in bottoms and any(blob.broken for blob in layer.bottoms)
        for index, blob in enumerate(layer.tops):
            if broken and index not in given:
                blob.broken = True
            elif index < len(tops):
                blob.shape = tops[index]
        if params or layer.message.param:
            self.params.attach(layer, params)


def _with_given_batch(tops: Sequence[Shape | None], given: dict[int, Shape]) -> list[Shape | None]:
    """A data layer has one batch size, so its labels follow the shape given for its images."""
    batch = next(iter(given.values()))[:1]
    return [
        batch + shape[1:] if shape and batch and index not in given else shape
        for index, shape in enumerate(tops)
    ]


def _check_counts(layer: Layer, spec_class: type[Spec]) -> None:
    bottoms = len(layer.bottoms)
    if bottoms != spec_class.bottoms[0] or len(layer.tops) != spec_class.tops[0]:
        _check_arity("bottom", bottoms, spec_class.bottoms)
        _check_arity("top", len(layer.tops), spec_class.tops)
    flags = len(layer.message.propagate_down)
    if flags and flags != bottoms:
        text = f"it has {counted(bottoms, 'bottom')} but {counted(flags, '`propagate_down` value')}"
        help = "give `propagate_down` once for each bottom, or not at all"
        raise LayerError("wrong-blob-count", text, at=("propagate_down",), help=help)


def _check_arity(noun: str, count: int, arity: Arity) -> None:
    least, most = arity
    if count < least or (most is not None and count > most):
        bound = least if count < least else most or 0
        qualifier = "" if least == most else "at least " if count < least else "at most "
        text = f"it takes {qualifier}{counted(bound, noun)}, but has {count}"
        raise LayerError("wrong-blob-count", text, at=(noun, bound) if count > bound else ())
