"""Text that parses, and that Caffe then never reads or reads in another sense."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from protolint.findings import Finding, Severity
from protolint.graph.model import Graph, Layer
from protolint.layers import all_specs
from protolint.rules.base import graph_rule
from protolint.rules.fixes import remove_field, unsafe, whole
from protolint.schema.message import Message
from protolint.wording import listed, quoted

if TYPE_CHECKING:
    from protolint.analysis import Analysis

_COMMON_FIELDS = frozenset({"name", "type", "bottom", "top", "param", "include"})
_LEFT_FROM_TRAINING = {("Softmax", "loss_param"), ("Sigmoid", "loss_param")}
_MOVED_TO_TRANSFORM = ("scale", "mean_file", "crop_size", "mirror")
_OLD_DATA_BLOCKS = {
    "Data": "data_param",
    "ImageData": "image_data_param",
    "WindowData": "window_data_param",
}


@graph_rule("W601", "ignored-block", Severity.WARNING)
def ignored_block(graph: Graph, analysis: "Analysis") -> Iterator[Finding]:
    """A layer has the parameter block of another layer type.

    Any block parses in any layer, and Caffe ignores those that the type does not read. A
    `loss_param` left on the Softmax of a deploy net does no harm, and gets a note.

    ```diff
      ...
      layer { name: "act" bottom: "data" top: "act" relu_param { negative_slope: 0.1 }
    -   type: "PReLU" }
    +   type: "ReLU" }
    ```
    """
    for layer in graph.layers:
        spec, message = layer.spec, layer.message
        if spec is None or spec.fork:
            continue
        for name in vars(message):
            if name in _COMMON_FIELDS or name in spec.blocks or not name.endswith("_param"):
                continue
            block = getattr(message, name)
            if not isinstance(block, Message) or message.descriptor.fields[name].fork:
                continue
            readers = [kind for kind, other in all_specs().items() if name in other.blocks]
            if not readers or not _changes_a_default(block):
                continue
            own = listed(f"`{each}`" for each in spec.blocks) if spec.blocks else "no such block"
            yield Finding(
                f"{layer.title} ignores `{name}`",
                message.where(name),
                help=f"that block is for {listed(readers[:4], 'or')}; {layer.type} reads {own}",
                fix=unsafe(f"Remove `{name}`", [remove_field(message, name)]),
                severity=Severity.NOTE if (layer.type, name) in _LEFT_FROM_TRAINING else None,
            )


@graph_rule("W602", "ignored-field", Severity.WARNING)
def ignored_field(graph: Graph, analysis: "Analysis") -> Iterator[Finding]:
    """A field has no effect where it stands.

    | Field | Ignored |
    |---|---|
    | `scale`, `mean_file`, `crop_size`, `mirror` | in a data layer's own block |
    | `rand_skip` | by Data |
    | `coeff` | by an Eltwise MAX |
    | `k` | by an LRN within a channel |
    | `bias_filler` | by a Scale without `bias_term: true` |
    | `kernel_h` or `kernel_w` alone | by a Pooling with `kernel_size` |
    | `normalize` | beside `normalization` |

    ```diff
      layer { name: "in" type: "ImageData" top: "data" top: "label"
    -   image_data_param { source: "train.txt" batch_size: 32 scale: 0.00390625 } }
    +   image_data_param { source: "train.txt" batch_size: 32 }
    +   transform_param { scale: 0.00390625 } }
    ```
    """
    for layer in graph.layers:
        if layer.type in _FIELD_CHECKED and layer.spec:
            for block, field, help in _ignored_fields(layer):
                span = layer.message.where(block, field)
                yield Finding(f"{layer.title} ignores `{field}` in `{block}`", span, help=help)


_FIELD_CHECKED = {*_OLD_DATA_BLOCKS, "Eltwise", "LRN", "Scale", "Pooling", "SoftmaxWithLoss"}


def _ignored_fields(layer: Layer) -> Iterator[tuple[str, str, str]]:
    message = layer.message
    if layer.type == "Scale":
        if "bias_filler" in message.scale_param and "bias_term" not in message.scale_param:
            yield (
                "scale_param",
                "bias_filler",
                "add `bias_term: true`; Scale has no bias by default",
            )
    elif layer.type == "Eltwise":
        eltwise = message.eltwise_param
        if eltwise.operation == "MAX" and any(coeff != 1 for coeff in eltwise.coeff):
            yield "eltwise_param", "coeff", "only `operation: SUM` takes coefficients"
    elif layer.type == "LRN":
        if message.lrn_param.k != 1 and message.lrn_param.norm_region == "WITHIN_CHANNEL":
            yield "lrn_param", "k", "within a channel, `k` is always 1"
    elif layer.type == "Pooling":
        for field in ("kernel_h", "kernel_w"):
            if field in message.pooling_param and "kernel_size" in message.pooling_param:
                yield "pooling_param", field, "give `kernel_h` and `kernel_w`, or `kernel_size`"
    elif layer.type == "SoftmaxWithLoss":
        loss = message.loss_param
        meant = "VALID" if loss.normalize else "BATCH_SIZE"
        if "normalize" in loss and "normalization" in loss and loss.normalization != meant:
            yield "loss_param", "normalize", "`normalization` overrides it; keep one of them"
    else:
        name = _OLD_DATA_BLOCKS[layer.type]
        block = getattr(message, name)
        for field in _MOVED_TO_TRANSFORM:
            if field in block and getattr(block, field) != getattr(message.transform_param, field):
                yield name, field, "move it to `transform_param`"
        if layer.type == "Data" and block.rand_skip:
            yield name, "rand_skip", "remove it; only ImageData still skips"


@graph_rule("W603", "phase-without-include", Severity.WARNING)
def phase_without_include(graph: Graph, analysis: "Analysis") -> Iterator[Finding]:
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
    for layer in graph.layers:
        message = layer.message
        if "phase" not in vars(message) or message.include or message.exclude or not layer.spec:
            continue
        matters = layer.type == "Dropout" or "transform_param" in layer.spec.blocks
        other = "TEST" if message.phase == "TRAIN" else "TRAIN"
        is_run = any(each.state.phase == other for each in analysis.graphs)
        is_trainable = any(each.state.phase == "TRAIN" for each in analysis.graphs)
        rule = f"include {{ phase: {message.phase} }}"
        yield Finding(
            f"`phase: {message.phase}` does not keep {layer.title} out of the {other} phase;"
            f" it makes it behave as in {message.phase} there too",
            message.where("phase"),
            help=f"to limit the layer to one phase, write `{rule}`",
            severity=None if matters and is_run and is_trainable else Severity.NOTE,
        )


@graph_rule("W604", "state-overrides-phase", Severity.WARNING)
def state_overrides_phase(graph: Graph, analysis: "Analysis") -> Iterator[Finding]:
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
        rules = (rule for layer in net.layer for rule in layer.include)
        if not any("phase" in rule and rule.phase == wanted for rule in rules):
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


@graph_rule("W605", "unreachable-layer", Severity.WARNING)
def unreachable_layer(graph: Graph, analysis: "Analysis") -> Iterator[Finding]:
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
        for rule in layer.include:
            if both := [stage for stage in rule.stage if stage in rule.not_stage]:
                fault = f"asks for the stage {quoted(both[0])} and for its absence"
            elif "min_level" in rule and "max_level" in rule and rule.min_level > rule.max_level:
                fault = "has a `min_level` above its `max_level`"
            else:
                continue
            message = f"an `include` rule of layer {quoted(layer.name)} never holds: it {fault}"
            yield Finding(message, whole(rule), help="write one `include` for each alternative")


def _changes_a_default(block: Message) -> bool:
    defaults = type(block)
    return any(
        value != getattr(defaults, field, None) or isinstance(value, Message)
        for field, value in vars(block).items()
        if field != "engine"
    )
