"""Layer names. Caffe carries weights into test nets and out of snapshots by them alone."""

from collections.abc import Iterator

from protolint.analysis import Analysis
from protolint.findings import Finding, Fix, Label, Severity
from protolint.graph.model import Graph, Layer
from protolint.graph.stalls import constant_of
from protolint.layers.dims import shapes_differ
from protolint.layers.normalization import BatchNorm
from protolint.rules.base import once_each, rule
from protolint.rules.queries import is_intact, supplied_layers, train_test_pairs
from protolint.schema.fixes import rename_layer
from protolint.wording import counted, quoted, shape_text


@rule("W701", "duplicate-layer-name", Severity.WARNING)
def duplicate_layer_name(analysis: Analysis) -> Iterator[Finding]:
    """Two layers of one net have the same name, and one of them has weights.

    Weights go to the first layer of a name, both when a test net takes them from the training net
    and when a `.caffemodel` is loaded. The second layer is left untrained, or Caffe aborts.
    Layers without weights may share a name, and so may layers of different phases.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
        inner_product_param { num_output: 16 weight_filler { type: "xavier" } } }
    - layer { name: "fc" type: "ReLU" bottom: "fc" top: "fc" }
    + layer { name: "relu" type: "ReLU" bottom: "fc" top: "fc" }
    ```
    """
    clashes = [list(_duplicates(graph)) for graph in analysis.graphs]
    if not any(clashes):
        return iter(())
    fatal = {layer.message for layer, _, is_namesake in _mismatches(analysis) if is_namesake}
    return once_each(
        [
            Finding(
                f"{layer.title} has the same name as an earlier {first.type} layer, so saved or"
                " shared weights of that name all go to the earlier one",
                layer.span,
                help="give each layer its own `name`",
                fix=fix,
                related=(Label(first.span, "the name is first used here"),),
            )
            for layer, first, fix in found
            if layer.message not in fatal
        ]
        for found in clashes
    )


def _duplicates(graph: Graph) -> Iterator[tuple[Layer, Layer, Fix | None]]:
    firsts = _first_of_each_name(graph)
    if len(firsts) == len(graph.layers):
        return
    taken = {message.name for message in graph.net.layer}
    for number, layer in enumerate(graph.layers):
        first = firsts[layer.name]
        if first is layer or not (layer.params or first.params):
            continue
        pairs = zip(layer.params, first.params, strict=False)
        if len(layer.params) == len(first.params) and all(a.owner is b for a, b in pairs):
            continue  # They are the same weights.
        name = f"{layer.name}_{layer.type.lower()}"
        name = f"{name}{number}" if name in taken else name
        taken.add(name)
        is_plain = not (layer.message.include or layer.message.exclude)
        yield layer, first, rename_layer(layer.message, name) if is_plain else None


@rule("W702", "unshareable-weights", Severity.ERROR)
def unshareable_weights(analysis: Analysis) -> Iterator[Finding]:
    """A test layer cannot take the weights of the training layer of its name.

    Their shapes or their numbers of blobs differ, and Caffe aborts at the first test. An
    InnerProduct's weights depend on the size of its input, so both phases must crop alike.

    ```diff
      layer { name: "in" type: "Input" top: "data" top: "label" include { phase: TRAIN }
        input_param { shape { dim: [32, 3, 28, 28] } shape { dim: 32 } } }
      layer { name: "in" type: "Input" top: "data" top: "label" include { phase: TEST }
    -   input_param { shape { dim: [8, 3, 32, 32] } shape { dim: 8 } } }
    +   input_param { shape { dim: [8, 3, 28, 28] } shape { dim: 8 } } }
      ...
    ```
    """
    seen = set()
    for source, target, is_namesake in _mismatches(analysis):
        # A layer that is written once differs by its input alone, and the first tells that story.
        is_written_once = source.span == target.span
        cause = "input" if is_written_once else source.span
        if cause in seen:
            continue
        seen.add(cause)
        if len(source.params) != len(target.params):
            here, there = (counted(len(each.params), "parameter blob") for each in (target, source))
        else:
            index = _differing_param(source, target) or 0
            here, there = (shape_text(each.params[index].shape) for each in (target, source))
            here = f"a {target.params[index].slot.role} of shape {here}"
        if is_namesake:
            yield Finding(
                f"{source.title} has the same name as an earlier {target.type} layer, so Caffe"
                f" aborts when it shares weights with the test net: {here} against {there}",
                source.span,
                help="give each layer its own `name`",
                related=(Label(target.span, "the name is first used here"),),
            )
        elif is_written_once:
            yield _inputs_differ(source, target, f"has {here} in TEST, but {there} in TRAIN")
        else:
            yield Finding(
                f"{target.title} of the test net has {here}, but in the training net {there},"
                " so they cannot share weights",
                target.span,
                help="define the layer alike in both nets, and give it inputs of the same size",
                related=(Label(source.span, "the training layer"),),
            )


def _inputs_differ(trained: Layer, tested: Layer, fault: str) -> Finding:
    labels = []
    for layer, phase in ((trained, "TRAIN"), (tested, "TEST")):
        blob = layer.bottoms[0] if layer.bottoms else layer.tops[0]
        while blob.producer and blob.producer.bottoms:
            blob = blob.producer.bottoms[0]
        if blob.producer:
            text = f"{quoted(blob.name)} is {shape_text(blob.shape)} in {phase}"
            labels.append(Label(blob.span, text))
    return Finding(
        f"{tested.title} {fault}, so the two phases cannot share its weights",
        tested.span,
        help="give both phases inputs of the same size; only the batch size may differ",
        related=tuple(labels),
    )


@rule("W703", "untrained-test-layer", Severity.WARNING)
def untrained_test_layer(analysis: Analysis) -> Iterator[Finding]:
    """A layer of the test net has weights, and no training layer has its name.

    It keeps what its fillers gave it, so the test results mean nothing. Caffe only logs
    "Ignoring source layer".

    ```diff
      ...
      layer { name: "bn" type: "BatchNorm" bottom: "data" top: "bn" include { phase: TRAIN } }
    - layer { name: "bn_test" type: "BatchNorm" bottom: "data" top: "bn" include { phase: TEST } }
    + layer { name: "bn" type: "BatchNorm" bottom: "data" top: "bn" include { phase: TEST } }
      ...
    ```
    """
    return once_each(_untrained(*pair, analysis) for pair in train_test_pairs(analysis))


def _untrained(train: Graph, test: Graph, analysis: Analysis) -> Iterator[Finding]:
    names = {layer.name for layer in train.layers}
    orphans = [each for each in test.layers if each.name not in names and _needs_training(each)]
    if not orphans or not is_intact(train, analysis):
        return
    supplied = supplied_layers(test, analysis)
    tested = {layer.name for layer in test.layers}
    # Training layers that the test net lacks, by their type and place.
    unmatched = {
        (layer.type, blob.name): layer
        for layer in train.layers
        if layer.params and layer.name not in tested
        for blob in (*layer.bottoms[:1], *layer.tops[:1])
    }
    for layer in orphans:
        if layer in supplied:
            continue
        places = ((layer.type, blob.name) for blob in (*layer.tops[:1], *layer.bottoms[:1]))
        twin = next((unmatched[place] for place in places if place in unmatched), None)
        finding = Finding(
            f"{layer.title} of the test net never gets trained weights: no training layer has"
            " its name",
            layer.span,
            help="weights are shared by layer name; use the name of the layer that is trained",
        )
        if twin:
            finding = finding._replace(
                help=f"weights are shared by layer name; did you mean {quoted(twin.name)}?",
                fix=rename_layer(layer.message, twin.name),
                related=(Label(twin.span, "trained under this name"),),
            )
        yield finding


def _needs_training(layer: Layer) -> bool:
    """Unlike a fixed upsampling or scaling, it is of no use as it starts."""
    if isinstance(layer.spec, BatchNorm):
        return layer.spec.use_global_stats
    if not layer.params or layer.type in ("PReLU", "Bias"):
        return False
    filler = layer.params[0].slot.filler
    return not (constant_of(layer.params[0]) or (filler and filler.type == "bilinear"))


def _first_of_each_name(graph: Graph) -> dict[str, Layer]:
    return {layer.name: layer for layer in reversed(graph.layers)}


def _mismatches(analysis: Analysis) -> Iterator[tuple[Layer, Layer, bool]]:
    """Each training layer with the test layer that refuses its weights.

    The flag says that the training layer is not the first of its name.
    """
    for train, test in train_test_pairs(analysis):
        firsts, targets = _first_of_each_name(train), _first_of_each_name(test)
        for source in train.layers:
            target = targets.get(source.name)
            if target is None or not (source.params or target.params):
                continue
            counts_differ = len(source.params) != len(target.params)
            differ = counts_differ or _differing_param(source, target) is not None
            if differ and not (source.is_opaque or target.is_opaque):
                yield source, target, firsts[source.name] is not source


def _differing_param(a: Layer, b: Layer) -> int | None:
    for index, param in enumerate(a.params):
        shape, other = param.shape, b.params[index].shape
        if (
            shape != other
            and shape is not None
            and other is not None
            and shapes_differ(shape, other)
        ):
            return index
    return None
