"""Nets, and parts of nets, that training does not reach."""

from collections.abc import Iterator

from protolint.analysis import Analysis
from protolint.findings import Finding, Label, Severity
from protolint.graph.model import Blob, Graph, Layer
from protolint.rules.base import graph_rule
from protolint.rules.queries import (
    is_as_wired,
    is_loss,
    is_trained,
    learns,
    when_training,
)
from protolint.schema.fixes import remove_field, rename, unsafe
from protolint.wording import quoted

# Nobody computes these for an output while passing their input on. Softmax and Sigmoid may be.
_STEPS_IN_A_CHAIN = frozenset(
    {"ReLU", "PReLU", "ELU", "Swish", "Dropout", "BatchNorm", "Scale", "Bias", "LRN"}
)
_STEPS_IN_TRAINING = _STEPS_IN_A_CHAIN | {"Sigmoid", "TanH", "Pooling", "Eltwise", "Concat", "MVN"}
_MOST_READERS = 16  # Of one blob, to search for the one that goes around a layer.


@graph_rule("W401", "no-loss", Severity.WARNING)
def no_loss(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """The training net has nothing to minimise.

    It has no loss layer in the TRAIN phase, or no loss has a `loss_weight` above 0. A Python
    layer is a loss only if it is given a `loss_weight`.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
        inner_product_param { num_output: 10 weight_filler { type: "xavier" } } }
      layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss"
    -   loss_weight: 0
      }
    ```
    """
    if not is_trained(graph, analysis) or _may_have_loss(graph) or not is_as_wired(graph, analysis):
        return
    severity = when_training(analysis)
    if losses := [layer for layer in graph.layers if is_loss(layer)]:
        loss = losses[-1]
        weight = min(top.loss_weight for top in loss.tops) if loss.tops else 0
        effect = "training maximises it" if weight < 0 else "no gradient is computed"
        only = "the only loss" if len(losses) == 1 else "and no other loss counts"
        is_single = len(loss.message.loss_weight) == 1 and loss.spec and loss.spec.is_loss
        edits = [remove_field(loss.message, "loss_weight") if is_single else None]
        yield Finding(
            f"{loss.title} has `loss_weight: {weight:g}` ({only}), so {effect}",
            loss.message.where("loss_weight"),
            help="set `loss_weight: 1`",
            fix=unsafe("Remove `loss_weight`", edits),
            severity=severity,
        )
    elif any(map(learns, graph.layers)):
        kept = {layer.message for layer in graph.layers}
        others = [message for message in graph.net.layer if message not in kept]
        absent = next((message for message in others if "Loss" in message.type), None)
        if not (analysis.solver or absent) and others and all(m.bottom for m in others):
            return  # A test net, whose only data layer happens to be marked TRAIN.
        last = graph.layers[-1]
        help = "end the net with a loss layer, such as SoftmaxWithLoss in place of Softmax"
        if absent:
            help = f"layer {quoted(absent.name)} is left out of TRAIN; remove its rule"
        elif last.type == "Python":
            help = f"if {last.title} is the loss, add `loss_weight: 1` to it"
        yield Finding(
            f"the net has no loss in the {graph.state.phase} phase, so it learns nothing",
            absent.where("include" if absent.include else "exclude") if absent else last.span,
            help=help,
            severity=severity,
        )


@graph_rule("W402", "nothing-learns", Severity.WARNING)
def nothing_learns(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """No parameter of the training net can change.

    Every layer before the loss has `lr_mult: 0`, or `propagate_down: false` cuts them all off.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
    -   param { lr_mult: 0 } param { lr_mult: 0 }
    +   param { lr_mult: 1 } param { lr_mult: 2 }
        inner_product_param { num_output: 10 weight_filler { type: "xavier" } } }
      layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
    ```
    """
    if graph.net.force_backward and not analysis.solver:  # It is there for its input's gradient.
        return
    if not is_trained(graph, analysis):
        return
    if any(layer.needs_backward and learns(layer) for layer in graph.layers):
        return
    if not (_may_have_loss(graph) and is_as_wired(graph, analysis)):
        return
    weighted = [layer for layer in graph.layers if any(p.slot.learned for p in layer.params)]
    if not weighted or any(layer.is_opaque and layer.bottoms for layer in graph.layers):
        return
    cut = next(
        (layer for layer in graph.layers[::-1] if False in layer.message.propagate_down), None
    )
    if not any(map(learns, weighted)):
        last = weighted[-1]
        span = last.message.where("param", "lr_mult")
        field = "blobs_lr" if span.text.startswith("blobs_lr") else "lr_mult"
        yield Finding(
            f"every layer is frozen with `{field}: 0`, up to the last, {last.title},"
            " so training changes nothing",
            span,
            help=f"set `{field}` above 0 in the layers that should learn",
            severity=when_training(analysis),
        )
    elif cut:
        yield Finding(
            f"`propagate_down: false` on {cut.title} cuts off every layer that learns",
            cut.message.where("propagate_down", cut.message.propagate_down.index(False)),
            help="`propagate_down` takes one value for each bottom, in the order of the bottoms",
            severity=when_training(analysis),
        )


@graph_rule("W403", "dead-branch", Severity.WARNING)
def dead_branch(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A layer with weights leads to no loss, so it is never trained.

    Usually the next layer has the wrong `bottom`. To switch a branch off on purpose, end it in a
    Silence layer, or in a loss with `loss_weight: 0`.

    ```diff
      ...
      layer { name: "fc1" type: "InnerProduct" bottom: "data" top: "fc1"
        inner_product_param { num_output: 16 weight_filler { type: "xavier" } } }
      layer { name: "fc2" type: "InnerProduct" top: "fc2"
    -   bottom: "data"
    +   bottom: "fc1"
        inner_product_param { num_output: 10 weight_filler { type: "xavier" } } }
      layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc2" bottom: "label" top: "loss" }
    ```
    """
    if not is_trained(graph, analysis):
        return
    suspects = {layer for layer in graph.layers if not layer.needs_backward and learns(layer)}
    if not (suspects and _may_have_loss(graph) and is_as_wired(graph, analysis)):
        return
    trained = {p.owner or p for layer in graph.layers if layer.needs_backward for p in layer.params}
    # Blobs that lead to a loss, to a deliberate end, or to a layer that is reported.
    explained: set[Blob] = set()
    for layer in reversed(graph.layers):
        is_end = is_loss(layer) or layer.is_opaque or not layer.tops
        if not is_end and explained.isdisjoint(layer.tops):
            if layer not in suspects or (layer.params[0].owner or layer.params[0]) in trained:
                continue
            if layer.type in _STEPS_IN_A_CHAIN:  # It is bypassed, or part of the layer before it.
                continue
            yield Finding(
                f"{layer.title} leads to no loss, so its weights are never trained",
                layer.span,
                help=f"check which layer should read {quoted(layer.tops[0].name)},"
                " or remove the branch",
            )
        explained.update(layer.bottoms)


@graph_rule("W404", "bypassed-layer", Severity.WARNING)
def bypassed_layer(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A layer has no effect, because the next one reads the blob from before it.

    This happens when an in-place activation, normalisation or Dropout is given its own top and
    the following `bottom` is left as it was.

    ```diff
      ...
      layer { name: "fc1" type: "InnerProduct" bottom: "data" top: "fc1"
        inner_product_param { num_output: 16 weight_filler { type: "xavier" } } }
      layer { name: "relu1" type: "ReLU" bottom: "fc1" top: "relu1" }
      layer { name: "fc2" type: "InnerProduct" top: "fc2"
    -   bottom: "fc1"
    +   bottom: "relu1"
        inner_product_param { num_output: 10 weight_filler { type: "xavier" } } }
      ...
    ```
    """
    ends = [blob for blob in graph.latest.values() if not (blob.readers or blob.loss_weight)]
    steps = _STEPS_IN_TRAINING if ends and is_trained(graph, analysis) else _STEPS_IN_A_CHAIN
    found = []
    for blob in ends:
        layer, first = blob.producer, None
        while layer and layer.spec and layer.type in steps and len(layer.tops[0].readers) < 2:
            first, layer = layer, layer.bottoms[0].producer
            if len(first.bottoms) > 1:
                break
        if first and (bypass := _bypass(first, in_training=steps is _STEPS_IN_TRAINING)):
            found.append((blob, first, *bypass))
    if not found or not is_as_wired(graph, analysis):
        return
    kept = {layer.message for layer in graph.layers}
    read_elsewhere = {name for m in graph.net.layer if m not in kept for name in m.bottom}
    for blob, layer, reader, read in found:
        if blob.name in read_elsewhere:
            continue
        index = reader.bottoms.index(read)
        is_plain = not (layer.message.include or layer.message.exclude or reader.in_place)
        is_ready = is_plain and blob.span.start < reader.span.start
        edit = rename(reader.message, "bottom", index, blob.name) if is_ready else None
        yield Finding(
            f"{layer.title} has no effect: nothing reads {quoted(blob.name)}, and {reader.title}"
            f" reads {quoted(read.name)} from before it",
            layer.span,
            help=f"make {reader.title} read {quoted(blob.name)}, or remove the unused layer",
            fix=unsafe(f"Read `{blob.name}`", [edit]),
            related=(Label(reader.message.where("bottom", index), "goes around it"),),
        )


@graph_rule("W405", "impossible-gradient", Severity.ERROR)
def impossible_gradient(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """Training needs a gradient that a layer cannot compute, so Caffe aborts at the first step.

    No gradient flows into labels or indices, or through Threshold, ArgMax and Accuracy. Swapped
    bottoms on a loss are the usual cause.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
        inner_product_param { num_output: 1 weight_filler { type: "xavier" } } }
      layer { name: "loss" type: "SigmoidCrossEntropyLoss" top: "loss"
    -   bottom: "label" bottom: "fc" }
    +   bottom: "fc" bottom: "label" }
    ```
    """
    for layer in graph.layers if is_trained(graph, analysis) else ():
        if not (layer.spec and layer.spec.no_gradient and layer.needs_backward):
            continue
        flags = layer.propagate_down
        index = next((i for i in layer.spec.no_gradient if i < len(flags) and flags[i]), None)
        if index is None or layer.tops[0].broken:
            continue
        blob = layer.bottoms[index]
        help = "add `propagate_down`, once for each bottom, with `false` for this one"
        if layer.spec.is_loss and not layer.bottoms[0].needs_gradient:
            help = "swap the bottoms: the predictions come first, and the labels second"
        elif any(layer.message.loss_weight) and not layer.spec.is_loss:
            help = "remove its `loss_weight`"
        yield Finding(
            f"{layer.title} cannot backpropagate to {quoted(blob.name)}, which needs a gradient",
            layer.message.where("bottom", index),
            help=help,
        )


def _may_have_loss(graph: Graph) -> bool:
    return any(
        layer.spec is None or any(top.loss_weight > 0 for top in layer.tops)
        for layer in reversed(graph.layers)
    )


def _bypass(layer: Layer, *, in_training: bool) -> tuple[Layer, Blob] | None:
    """Another layer that carries the net on from one of this layer's inputs, and that input."""
    is_merge = len(layer.bottoms) > 1
    if is_merge and not in_training:
        return None
    for blob in layer.bottoms:
        for reader in blob.readers[: -_MOST_READERS - 1 : -1]:
            if reader is layer and is_merge:  # Earlier readers may be the branches that it joins.
                break
            if reader is not layer and (reader.params or any(top.readers for top in reader.tops)):
                return reader, blob
    return None
