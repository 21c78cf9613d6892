"""Questions that several families of rules ask about a graph."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from protolint.analysis import Analysis
from protolint.findings import Label, Severity
from protolint.graph.model import Blob, Graph, Layer
from protolint.graph.states import depends_on_stage
from protolint.layers.base import Spec
from protolint.schema.weights import read_weights
from protolint.wording import counted

SpecType = TypeVar("SpecType", bound=Spec)

_MOST_LABELS = 3
_MOST_VIEWS = 8
# Most rules look at a few layer types, so one pass over a graph serves them all.
_BY_CLASS: WeakKeyDictionary[Graph, dict[Any, list[tuple[Layer, Any]]]] = WeakKeyDictionary()


def layers_of(graph: Graph, kind: type[SpecType]) -> list[tuple[Layer, SpecType]]:
    """The sound layers of a kind, each with its spec; those of one class in the net's order."""
    if graph not in _BY_CLASS:
        by_class = defaultdict(list)
        for layer in graph.layers:
            by_class[type(layer.spec)].append((layer, layer.spec))
        _BY_CLASS[graph] = by_class
    groups = _BY_CLASS[graph].items()
    return [pair for spec_class, pairs in groups if issubclass(spec_class, kind) for pair in pairs]


def distinct_layers(analysis: Analysis) -> Iterable[Layer]:
    """One layer for each block of text, for a rule whose verdict is the same in every state."""
    layers = (layer for graph in reversed(analysis.graphs) for layer in graph.layers)
    return {layer.message: layer for layer in layers}.values()


def is_loss(layer: Layer) -> bool:
    """It is meant as a loss, even if its weight is 0."""
    return bool(layer.message.loss_weight) or layer.spec is None or layer.spec.is_loss


def learns(layer: Layer) -> bool:
    return any(param.lr_mult for param in layer.params)


def is_intact(graph: Graph, analysis: Analysis) -> bool:
    """No layer or connection was lost to an error, so what is absent was never written."""
    if any(found.rule == "wrong-blob-count" for found in graph.findings):
        return False
    return all(blob.producer for layer in graph.layers for blob in layer.bottoms) and not any(
        document.is_damaged(graph.net)
        for document in analysis.documents
        if document.source is graph.net.origin
    )


def is_as_wired(graph: Graph, analysis: Analysis) -> bool:
    """It is intact, and its stages are not our guess, which may leave loose ends."""
    is_guess = not analysis.solver and any(map(depends_on_stage, graph.net.layer))
    return not is_guess and is_intact(graph, analysis)


def is_trained(graph: Graph, analysis: Analysis) -> bool:
    """A solver trains it, or it is the TRAIN phase of a net that is written for training."""
    if analysis.solver:
        return graph is analysis.solver.train
    return graph.state.phase == "TRAIN" and any(
        layer.message.include or (is_loss(layer) and (layer.spec or "Loss" in layer.type))
        for layer in reversed(graph.layers)
    )


def is_tested(graph: Graph, analysis: Analysis) -> bool:
    """It is a solver's test net, a deploy net, or a TEST phase with layers of its own."""
    if graph.state.phase != "TEST":
        return False
    if analysis.solver:
        return graph is not analysis.solver.train
    return analysis.graphs[0].state.phase == "TEST" or any(
        layer.message.include or layer.message.exclude for layer in graph.layers
    )


def train_test_pairs(analysis: Analysis) -> Iterator[tuple[Graph, Graph]]:
    """Each test graph, after the training graph that gives it its weights."""
    trained = [graph for graph in analysis.graphs if is_trained(graph, analysis)]
    for test in analysis.graphs:
        alike = (graph for graph in trained if graph.state[1:] == test.state[1:])
        train = trained[0] if len(trained) == 1 else next(alike, None)
        if train and is_tested(test, analysis):
            yield train, test


def supplied_layers(graph: Graph, analysis: Analysis) -> set[Layer]:
    """The layers whose first values are loaded, so that their fillers do not matter."""
    supplied = {layer for layer in graph.layers if layer.message.blobs}
    if analysis.options.weights:
        stored = (layer for path in analysis.options.weights for layer in read_weights(path))
        names = {layer.name for layer in stored if layer.blobs}
        supplied.update(layer for layer in graph.layers if layer.name in names)
    elif analysis.solver and analysis.solver.message.weights:  # `check` does not open those.
        supplied.update(graph.layers)
    return supplied


def unless_loaded(analysis: Analysis, *, fatal: bool) -> Severity:
    """The severity of a finding that the right weights would make harmless."""
    if analysis.options.from_scratch:
        return when_training(analysis) if fatal else Severity.WARNING
    return Severity.WARNING if analysis.options.weights else Severity.NOTE


def when_training(analysis: Analysis) -> Severity:
    """The severity of a finding that leaves the net unable to learn: it stops `run`."""
    return Severity.ERROR if analysis.options.from_scratch else Severity.WARNING


def source_of(blob: Blob) -> Layer | None:
    """The layer that computed a blob's values, looking through those that only rearrange them."""
    layer = blob.producer
    for _ in range(_MOST_VIEWS):
        if not (layer and layer.spec and (layer.spec.aliases_bottom or layer.type == "Permute")):
            break
        layer = layer.bottoms[0].producer
    return layer


def and_others(layers: list[Layer]) -> str:
    """For a finding that stands for all of `layers` and names the first."""
    return f" (and {counted(len(layers) - 1, 'more layer')})" if len(layers) > 1 else ""


def other_labels(layers: list[Layer]) -> tuple[Label, ...]:
    return tuple(Label(layer.span, "also here") for layer in layers[1 : 1 + _MOST_LABELS])
