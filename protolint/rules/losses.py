"""Losses and accuracies that do not measure what they are meant to."""

from collections.abc import Iterator

from protolint.analysis import Analysis
from protolint.findings import Finding, Fix, Label, Severity
from protolint.graph.model import Blob, Graph, Layer
from protolint.layers.activation import Dropout, ReLU, Softmax
from protolint.layers.base import Spec
from protolint.layers.loss import Accuracy, Comparison, Loss, SoftmaxWithLoss
from protolint.rules.base import graph_rule
from protolint.rules.queries import layers_of, source_of
from protolint.schema.fixes import rename, set_nested, unsafe
from protolint.wording import quoted, shape_text

# The function that a layer applies to its first bottom before anything else.
_BUILT_IN = {
    "SoftmaxWithLoss": "Softmax",
    "InfogainLoss": "Softmax",
    "SigmoidCrossEntropyLoss": "Sigmoid",
    "Softmax": "Softmax",
    "Sigmoid": "Sigmoid",
}
_WANT_RAW_SCORES = ("SoftmaxWithLoss", "InfogainLoss", "SigmoidCrossEntropyLoss", "HingeLoss")
_WANT_CLASSES = ("SoftmaxWithLoss", "InfogainLoss", "HingeLoss", "MultinomialLogisticLoss")
_SQUASHED = "squeezes the scores into a narrow range, which puts a floor under the loss"
_HARM = {
    "ReLU": "clamps the scores at 0, so a negative score gets no gradient",
    "Dropout": "zeroes scores at random, the right class's too",
    "Sigmoid": _SQUASHED,
    "TanH": _SQUASHED,
    "Softmax": _SQUASHED,
}
# These read a later bottom for its shape, or to pick items.
_PASS_FIRST_ONLY = ("Crop", "Filter", "BatchReindex")


@graph_rule("W301", "doubled-activation", Severity.WARNING)
def doubled_activation(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """Softmax or Sigmoid is applied twice.

    SoftmaxWithLoss, InfogainLoss and SigmoidCrossEntropyLoss apply the function themselves. Given
    probabilities instead of scores, they can never be confident, and the loss has a floor.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
        inner_product_param { num_output: 10 weight_filler { type: "xavier" } } }
    - layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }
    - layer { name: "loss" type: "SoftmaxWithLoss" bottom: "prob" bottom: "label" top: "loss" }
    + layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
    ```
    """
    for layer in graph.layers:
        if layer.type in _BUILT_IN and layer.spec:
            before = source_of(layer.bottoms[0])
            if before and before.spec and before.type == _BUILT_IN[layer.type]:
                if layer.type == "Softmax" and _class_axis(layer) != _class_axis(before):
                    continue
                yield Finding(
                    f"{layer.title} applies {before.type} to {quoted(layer.bottoms[0].name)},"
                    f" which has already been through {before.title}",
                    layer.message.where("bottom"),
                    help=_bypass_help(before),
                    fix=_bypass(layer, before),
                    related=(Label(before.span, f"the first {before.type}"),),
                )


@graph_rule("W302", "activation-before-loss", Severity.WARNING)
def activation_before_loss(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """Class scores pass through an activation on their way to the loss.

    A classification loss needs scores that can take any value. After a ReLU a negative score
    gets no gradient, a Sigmoid or TanH caps the net's confidence, and a Dropout erases answers.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
        inner_product_param { num_output: 10 weight_filler { type: "xavier" } } }
    - layer { name: "relu" type: "ReLU" bottom: "fc" top: "fc" }
      layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
    ```
    """
    for loss, _ in layers_of(graph, Loss):
        before = source_of(loss.bottoms[0]) if loss.type in _WANT_RAW_SCORES else None
        if not (before and before.spec and before.type in _HARM):
            continue
        if before.type == _BUILT_IN.get(loss.type):
            continue
        if isinstance(before.spec, ReLU) and before.spec.negative_slope:
            continue
        if isinstance(before.spec, Dropout) and not (before.spec.active and before.spec.ratio):
            continue
        yield Finding(
            f"{before.title}, just before {loss.title}, {_HARM[before.type]}",
            before.span,
            help=_bypass_help(before),
            fix=_bypass(loss, before),
            related=(Label(loss.message.where("bottom"), "read here as class scores"),),
        )


@graph_rule("W303", "loss-needs-probabilities", Severity.WARNING)
def loss_needs_probabilities(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """MultinomialLogisticLoss is given raw scores.

    It takes the logarithm of its input and applies no Softmax, so scores that are not
    probabilities give a meaningless loss.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
        inner_product_param { num_output: 10 weight_filler { type: "xavier" } } }
      layer { name: "loss" bottom: "fc" bottom: "label" top: "loss"
    -   type: "MultinomialLogisticLoss" }
    +   type: "SoftmaxWithLoss" }
    ```
    """
    for loss, _ in layers_of(graph, Loss):
        before = source_of(loss.bottoms[0]) if loss.type == "MultinomialLogisticLoss" else None
        if before and before.type in ("InnerProduct", "Convolution", "ReLU", "TanH", "BatchNorm"):
            yield Finding(
                f"{loss.title} needs probabilities, but {quoted(loss.bottoms[0].name)} holds the"
                f" raw output of {before.title}, with no Softmax",
                loss.message.where("bottom"),
                help='use `type: "SoftmaxWithLoss"`',
                related=(Label(before.span, "gives scores"),),
            )


@graph_rule("W304", "constant-result", Severity.WARNING)
def constant_result(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A loss, an accuracy or a Softmax gives the same result whatever the net predicts.

    A Softmax over one class is always 1 and its loss is always 0. An Accuracy whose `top_k`
    covers every class is always 1. A loss that compares a blob with itself measures nothing.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
    -   inner_product_param { num_output: 1 weight_filler { type: "xavier" } } }
    +   inner_product_param { num_output: 2 weight_filler { type: "xavier" } } }
      layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
    ```
    """
    judges: list[tuple[Layer, Spec]] = [*layers_of(graph, Comparison), *layers_of(graph, Softmax)]
    for layer, spec in judges:
        scores = layer.bottoms[0]
        if scores.producer is None:
            continue
        classes = class_count(layer)
        if scores in layer.bottoms[1:2]:
            yield Finding(
                f"{layer.title} compares {quoted(scores.name)} with itself",
                layer.message.where("bottom", 1),
                help="give the predictions first, and then what they are held against",
            )
        elif classes == 1 and layer.type != "HingeLoss":
            result = "the loss is always 0" if spec.is_loss else "its result is always 1"
            help = (
                "two classes need `num_output: 2`; a single output goes with a Sigmoid"
                " or a SigmoidCrossEntropyLoss"
            )
            if any(size != 1 for size in (scores.shape or ())[1:]):
                help += "; if the classes lie along another axis, set `axis`"
            yield Finding(
                f"{layer.title} chooses among 1 class, so {result}:"
                f" {quoted(scores.name)} is {shape_text(scores.shape)}",
                layer.message.where("bottom"),
                help=help,
                related=(Label(scores.span, f"1 value on axis {_class_axis(layer)}"),),
            )
        elif isinstance(spec, Accuracy) and spec.top_k in (0, classes):
            yield Finding(
                f"{layer.title} has `top_k: {spec.top_k}`, which takes in"
                f" {'every' if spec.top_k else 'no'} class, so its result never changes",
                layer.message.where("accuracy_param", "top_k"),
                help="choose a `top_k` from 1 to one less than the number of classes",
            )


@graph_rule("W305", "label-reaches-prediction", Severity.WARNING)
def label_reaches_prediction(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """The class scores are computed from the labels that they are held against.

    The net learns to copy the answer, scores perfectly, and cannot be deployed. Paths through
    Python and custom layers, such as margin losses, are not followed.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" top: "fc"
    -   bottom: "label"
    +   bottom: "data"
        inner_product_param { num_output: 10 weight_filler { type: "xavier" } } }
      layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
    ```
    """
    losses = [layer for layer, _ in layers_of(graph, Loss) if layer.type in _WANT_CLASSES]
    labels = {loss.bottoms[1] for loss in losses}
    if all(isinstance(reader.spec, Comparison) for label in labels for reader in label.readers):
        return
    # For each blob made from a label: the label, its first reader, and whether weights followed.
    taint: dict[Blob, tuple[Blob, Layer, bool]] = {}
    for layer in graph.layers:
        if layer.is_opaque:
            continue
        for blob in layer.bottoms[:1] if layer.type in _PASS_FIRST_ONLY else layer.bottoms:
            if blob in labels or blob in taint:
                label, entry, is_learned = (blob, layer, False) if blob in labels else taint[blob]
                is_learned = is_learned or bool(layer.params)
                taint.update(dict.fromkeys(layer.tops, (label, entry, is_learned)))
    reported = set()
    for loss in losses:
        if loss.bottoms[0] in taint:
            label, entry, is_learned = taint[loss.bottoms[0]]
            if is_learned and label is loss.bottoms[1] and entry not in reported:
                reported.add(entry)
                yield Finding(
                    f"{entry.title} reads {quoted(label.name)}, so the scores that {loss.title}"
                    " judges are computed from the labels",
                    entry.message.where("bottom", entry.bottoms.index(label)),
                    help="only losses and accuracies should read the labels",
                    related=(Label(loss.message.where("bottom", 1), "the same labels"),),
                )


@graph_rule("W306", "accuracy-disagrees-with-loss", Severity.WARNING)
def accuracy_disagrees_with_loss(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """An Accuracy counts labels that the loss beside it ignores.

    Each layer has its own `ignore_label`. Without one, Accuracy takes the marker for a class,
    and reads outside its scores if there is no such class.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
        inner_product_param { num_output: 10 weight_filler { type: "xavier" } } }
      layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss"
        loss_param { ignore_label: 255 } }
      layer { name: "accuracy" type: "Accuracy" bottom: "fc" bottom: "label" top: "accuracy"
    +   accuracy_param { ignore_label: 255 }
      }
    ```
    """
    ignoring = {
        loss.bottoms[1]: (loss, spec.ignore_label)
        for loss, spec in layers_of(graph, SoftmaxWithLoss)
        if spec.ignore_label is not None
    }
    for layer, spec in layers_of(graph, Accuracy) if ignoring else ():
        loss, ignored = ignoring.get(layer.bottoms[1], (None, None))
        # A `loss_param` on an Accuracy is an ignored block.
        if loss and spec.ignore_label is None and "loss_param" not in layer.message:
            edit = set_nested(layer.message, "accuracy_param", "ignore_label", str(ignored))
            yield Finding(
                f"{layer.title} counts the label {ignored}, which {loss.title} ignores",
                layer.span,
                help=f"add `accuracy_param {{ ignore_label: {ignored} }}`",
                fix=unsafe(f"Ignore the label {ignored}", [edit]),
                related=(Label(loss.message.where("loss_param", "ignore_label"), "ignored here"),),
            )


@graph_rule("W307", "accuracy-on-other-scores", Severity.WARNING)
def accuracy_on_other_scores(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """An Accuracy reads a hidden layer instead of the class scores.

    Its bottom has another number of classes than any loss on the same labels, so it stays at
    chance however well the net learns. This is often left over from adding a new last layer.

    ```diff
      ...
      layer { name: "fc1" type: "InnerProduct" bottom: "data" top: "fc1"
        inner_product_param { num_output: 100 weight_filler { type: "xavier" } } }
      layer { name: "fc2" type: "InnerProduct" bottom: "fc1" top: "fc2"
        inner_product_param { num_output: 10 weight_filler { type: "xavier" } } }
      layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc2" bottom: "label" top: "loss" }
    - layer { name: "accuracy" type: "Accuracy" bottom: "fc1" bottom: "label" top: "accuracy" }
    + layer { name: "accuracy" type: "Accuracy" bottom: "fc2" bottom: "label" top: "accuracy" }
    ```
    """
    losses: dict[Blob, dict[int | None, Layer]] = {}  # By labels, then by number of classes.
    for loss, _ in layers_of(graph, Loss):
        if loss.type in _WANT_CLASSES:
            losses.setdefault(loss.bottoms[1], {})[class_count(loss)] = loss
    for layer, _ in layers_of(graph, Accuracy):
        scores, classes = layer.bottoms[0], class_count(layer)
        known = losses.get(layer.bottoms[1], {})
        is_hidden = any(reader.params for reader in scores.readers)
        if known and is_hidden and classes and not known.keys() & {classes, None}:
            wanted, loss = next(iter(known.items()))
            yield Finding(
                f"{layer.title} takes the {classes} values of {quoted(scores.name)} for class"
                f" scores, but {loss.title} trains {wanted} classes",
                layer.message.where("bottom"),
                help=f"read {quoted(loss.bottoms[0].name)}, as the loss does",
                related=(Label(loss.message.where("bottom"), "the class scores"),),
            )


def class_count(layer: Layer) -> int | None:
    """How many classes a classification loss, an Accuracy or a Softmax chooses among."""
    axis, shape = _class_axis(layer), layer.bottoms[0].shape
    return None if axis is None or shape is None else shape[axis]


def _class_axis(layer: Layer) -> int | None:
    shape = layer.bottoms[0].shape
    if not shape or (layer.type not in _WANT_CLASSES and not hasattr(layer.spec, "axis")):
        return None
    axis: int = getattr(layer.spec, "axis", 1)
    is_sound = -len(shape) <= axis < len(shape) and not layer.tops[0].broken
    return axis % len(shape) if is_sound else None


def _bypass_help(activation: Layer) -> str:
    if activation.in_place:
        return f"remove {activation.title}"
    return f"read {quoted(activation.bottoms[0].name)}, the input of {activation.title}, instead"


def _bypass(reader: Layer, activation: Layer) -> Fix | None:
    if activation.in_place or reader.in_place or reader.bottoms[0].producer is not activation:
        return None
    name = activation.bottoms[0].name
    return unsafe(f"Read `{name}`", [rename(reader.message, "bottom", 0, name)])
