"""Phases and states that do not hold the layers that were meant."""

from collections.abc import Iterator

from protolint.analysis import Analysis
from protolint.findings import Finding, Label, Severity
from protolint.graph.model import Graph
from protolint.rules.base import graph_rule, once_each, rule
from protolint.rules.queries import distinct_layers, is_as_wired, train_test_pairs
from protolint.schema.fixes import remove_field, unsafe
from protolint.wording import quoted

# Trained weights depend on these, and none has a reason to differ between the phases.
_PART_OF_THE_MODEL = frozenset(
    {"Convolution", "Deconvolution", "Pooling", "LRN", "BatchNorm", "MVN", "Scale"}
    | {"ReLU", "PReLU", "ELU", "Sigmoid", "TanH", "Swish"}
)


@rule("W901", "phase-without-include", Severity.WARNING)
def phase_without_include(analysis: Analysis) -> Iterator[Finding]:
    """A layer has a bare `phase`, which does not limit it to that phase.

    The layer runs in both phases, and behaves as in the one that it names: a Dropout with
    `phase: TRAIN` drops values during tests too. To leave a layer out, use `include`. This is a
    note where the layer behaves the same in both phases, and in a deploy net.

    ```diff
      ...
      layer { name: "drop" type: "Dropout" bottom: "data" top: "data"
    -   phase: TEST }
    +   include { phase: TRAIN } }
      ...
    ```
    """
    phases = {graph.state.phase for graph in analysis.graphs}
    for layer in distinct_layers(analysis):
        message = layer.message
        if "phase" not in message.__dict__ or message.include or message.exclude or not layer.spec:
            continue
        matters = layer.type == "Dropout" or "transform_param" in layer.spec.blocks
        other = "TEST" if message.phase == "TRAIN" else "TRAIN"
        yield Finding(
            f"`phase: {message.phase}` does not keep {layer.title} out of the {other} phase;"
            f" it makes it behave as in {message.phase} there too",
            message.where("phase"),
            help=f"to limit the layer to one phase, write `include {{ phase: {message.phase} }}`",
            severity=None if matters and {other, "TRAIN"} <= phases else Severity.NOTE,
        )


@graph_rule("W902", "state-overrides-phase", Severity.WARNING)
def state_overrides_phase(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A `state` block fixes the phase of a net that is written for both.

    Under a solver, the net's own `state` wins over TRAIN and TEST, and the solver's `train_state`
    and `test_state` win over that. Training can end up on the test data, with Dropout off.

    ```diff
    - state { phase: TEST }
      ...
      layer { name: "drop" type: "Dropout" bottom: "data" top: "data" include { phase: TRAIN } }
      ...
    ```
    """
    net, solver = graph.net, analysis.solver
    if solver:
        wanted = "TRAIN" if graph is solver.train else "TEST"
        if graph.state.phase == wanted:
            return
        states = [solver.message.train_state] if wanted == "TRAIN" else solver.message.test_state
        state = next((s for s in states if "phase" in s and s.phase != wanted), net.state)
    else:
        state = net.state
        if "phase" not in state:
            return
        wanted = "TRAIN" if state.phase == "TEST" else "TEST"
        rules = (each for layer in net.layer for each in layer.include)
        if not any("phase" in each and each.phase == wanted for each in rules):
            return
    work = "training" if wanted == "TRAIN" else "testing"
    is_alone = state is net.state and len(vars(state)) == 1
    edit = remove_field(net, "state") if is_alone else remove_field(state, "phase")
    yield Finding(
        f"this `phase` overrides the solver's, so {work} uses the {state.phase} layers",
        state.where("phase"),
        help="remove `phase`; the solver sets it",
        fix=unsafe("Remove the phase", [edit]),
    )


@graph_rule("W903", "unreachable-layer", Severity.WARNING)
def unreachable_layer(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A layer's `include` rule can hold in no state.

    All the conditions of one rule must hold together. For alternatives, write several rules.

    ```diff
      ...
      layer { name: "relu" type: "ReLU" bottom: "data" top: "data"
    -   include { min_level: 2 max_level: 1 } }
    +   include { min_level: 2 } include { max_level: 1 } }
    ```
    """
    for layer in graph.net.layer:
        for block in layer.include:
            if both := set(block.stage).intersection(block.not_stage):
                fault = f"asks for the stage {quoted(min(both))} and for its absence"
            elif (
                "min_level" in block and "max_level" in block and block.min_level > block.max_level
            ):
                fault = "has a `min_level` above its `max_level`"
            else:
                continue
            message = f"an `include` rule of layer {quoted(layer.name)} never holds: it {fault}"
            yield Finding(message, block.where(), help="write one `include` for each alternative")


@rule("W904", "phases-disagree", Severity.WARNING)
def phases_disagree(analysis: Analysis) -> Iterator[Finding]:
    """The test net computes something else than the net whose weights it takes.

    An activation or normalisation is there in training only, or a layer that is written once for
    each phase has another stride, pad or method in the second. The weights still fit, so Caffe
    says nothing.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
        inner_product_param { num_output: 16 weight_filler { type: "xavier" } } }
    - layer { name: "relu" type: "ReLU" bottom: "fc" top: "fc" include { phase: TRAIN } }
    + layer { name: "relu" type: "ReLU" bottom: "fc" top: "fc" }
      layer { name: "test" type: "Silence" bottom: "label" include { phase: TEST } }
      ...
    ```
    """
    return once_each(_disagreements(*pair, analysis) for pair in train_test_pairs(analysis))


def _disagreements(train: Graph, test: Graph, analysis: Analysis) -> Iterator[Finding]:
    shared = {layer.message for layer in test.layers}
    if all(layer.message in shared for layer in train.layers if layer.type in _PART_OF_THE_MODEL):
        return
    if not (is_as_wired(train, analysis) and is_as_wired(test, analysis)):
        return
    from protolint.graph.drift import changed_settings  # Few nets get this far.
    from protolint.graph.pairing import Pairing

    pairing = Pairing(test, train)
    for layer, trained in pairing.pairs.items():
        # Weights that differ in shape are an error of their own.
        if trained.type in _PART_OF_THE_MODEL and layer.param_shapes == trained.param_shapes:
            for finding in changed_settings(layer, trained):
                yield finding._replace(rule="", help="define the layer alike in both phases")
    for trained, fed in pairing.missing.items():
        if trained.type in _PART_OF_THE_MODEL:
            yield Finding(
                f"{trained.title} comes before {fed.title} in training, but not in testing",
                trained.span,
                help="a layer that the weights depend on belongs in both phases",
                related=(Label(fed.message.where("bottom"), "tested on other values"),),
            )
