"""Data layers that feed a net something other than what was meant."""

from collections.abc import Iterator

from protolint.analysis import Analysis
from protolint.files import find_input
from protolint.findings import Finding, Label, Severity
from protolint.graph.model import Graph, Layer
from protolint.layers.data import ImageData, ImageSource
from protolint.layers.loss import Comparison, SoftmaxWithLoss
from protolint.lists import ImageEntry, ListError, image_entries
from protolint.rules.base import graph_rule, once_each, rule
from protolint.rules.losses import class_count
from protolint.rules.queries import is_tested, is_trained, layers_of, train_test_pairs
from protolint.schema.fixes import set_nested, unsafe
from protolint.schema.message import Message
from protolint.wording import quoted

_LABEL_NAMES = ("label", "labels")
_MEAN_TOLERANCE = 0.03  # The means of two parts of one data set are this close.
_MOST_LINES_READ = 5000  # Keeps a check instant beside a list of a million images.


@rule("W801", "preprocessing-differs", Severity.WARNING)
def preprocessing_differs(analysis: Analysis) -> Iterator[Finding]:
    """Training and test data are scaled or centred differently.

    The net is then tested on values unlike those that it learned from. Crops and mirroring may
    differ between the phases. Two different mean files get a note.

    ```diff
      layer { name: "in" type: "Data" top: "data" top: "label" include { phase: TRAIN }
        transform_param { scale: 0.00390625 }
        data_param { source: "train_lmdb" backend: LMDB batch_size: 64 } }
      layer { name: "in" type: "Data" top: "data" top: "label" include { phase: TEST }
    +   transform_param { scale: 0.00390625 }
        data_param { source: "test_lmdb" backend: LMDB batch_size: 100 } }
      ...
    ```
    """
    return once_each(_differences(train, test) for train, test in train_test_pairs(analysis))


def _differences(train: Graph, test: Graph) -> Iterator[Finding]:
    sources = {layer.tops[0].name: layer for layer in _transforming(train)}
    for tested in _transforming(test):
        trained = sources.get(tested.tops[0].name)
        if trained is None:
            continue
        a, b = trained.message.transform_param, tested.message.transform_param
        if abs(a.scale - b.scale) > 0.01 * abs(a.scale):
            finding = _difference(trained, tested, "scale", f"{a.scale:g}", f"{b.scale:g}")
            edit = set_nested(tested.message, "transform_param", "scale", repr(a.scale))
            yield finding._replace(fix=unsafe("Use the training `scale`", [edit]))
        if _mean_text(a) != _mean_text(b) and not _are_close(a.mean_value, b.mean_value):
            field = "mean_file" if "mean_file" in a or "mean_file" in b else "mean_value"
            finding = _difference(trained, tested, field, _mean_text(a), _mean_text(b))
            may_agree = field == "mean_file" and "none" not in (_mean_text(a), _mean_text(b))
            yield finding._replace(severity=Severity.NOTE if may_agree else None)


def _transforming(graph: Graph) -> list[Layer]:
    """MemoryData is left out: it is often given arrays that the caller has prepared."""
    return [layer for layer, _ in layers_of(graph, ImageSource) if layer.type != "MemoryData"]


def _difference(trained: Layer, tested: Layer, field: str, there: str, here: str) -> Finding:
    is_written = field in tested.message.transform_param
    return Finding(
        f"the `{field}` of {tested.title} is {here} in testing, but {there} in training",
        tested.message.where("transform_param", field) if is_written else tested.span,
        help=f"use the same `{field}` in both `transform_param` blocks",
        related=(Label(trained.message.where("transform_param", field), "the training data"),),
    )


def _mean_text(transform: Message) -> str:
    if "mean_file" in transform:
        return quoted(transform.mean_file)
    if not any(transform.mean_value):
        return "none"
    return ", ".join(f"{value:g}" for value in transform.mean_value[:4])


def _are_close(a: list[float], b: list[float]) -> bool:
    if not a or not b or (len(a) != len(b) and 1 not in (len(a), len(b))):
        return False
    pairs = ((a[i % len(a)], b[i % len(b)]) for i in range(max(len(a), len(b))))
    return all(abs(x - y) <= _MEAN_TOLERANCE * max(abs(x), abs(y)) for x, y in pairs)


@graph_rule("W802", "suspicious-transform", Severity.WARNING)
def suspicious_transform(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A `transform_param` does not do what it seems to.

    The output is `(pixel - mean) * scale`. So `scale` multiplies, and the mean is in pixel units,
    not in scaled ones. `mirror` flips half of the images at random in the TEST phase too, which
    gets a note. Label maps that have a data layer of their own are transformed like any image.

    ```diff
      layer { name: "in" type: "Data" top: "data" top: "label"
    -   transform_param { scale: 255 }
    +   transform_param { scale: 0.00390625 }
        data_param { source: "train_lmdb" backend: LMDB batch_size: 64 } }
    ```
    """
    sources = layers_of(graph, ImageSource)
    is_test = bool(sources) and is_tested(graph, analysis)
    for layer, spec in sources:
        transform, written = spec.transform, layer.message.transform_param
        means = transform.mean_values
        if transform.scale == 0:
            message = f"{layer.title} has `scale: 0`, so every input is 0"
            yield Finding(message, written.where("scale"), help="1/256 is 0.00390625")
        elif transform.scale in (255, 256):
            yield Finding(
                f"{layer.title} multiplies its pixels by a `scale` of {transform.scale:g}",
                written.where("scale"),
                help=f"to divide by it, write `scale: {1 / transform.scale:.8f}`",
            )
        elif 0 < transform.scale < 0.02 and means and all(0 < mean < 1 for mean in means):
            yield Finding(
                f"{layer.title} subtracts a `mean_value` of {means[0]:g} before it scales,"
                " while pixels still run to 255",
                written.where("mean_value"),
                help=f"give it in pixel units: `mean_value: {means[0] / transform.scale:.0f}`",
            )
        elif (transform.scale < 1 or _mean_text(written) != "none") and _gives_classes(layer):
            field = next(name for name in ("mean_file", "mean_value", "scale") if name in written)
            yield Finding(
                f"{layer.title} applies `{field}` to {quoted(layer.tops[0].name)},"
                " whose values are class numbers",
                written.where(field),
                help="transform only the images",
            )
        if transform.mirror and is_test:
            yield Finding(
                f"{layer.title} mirrors test images at random, so results vary from run to run",
                written.where("mirror"),
                help="set `mirror: false` for the TEST phase",
                severity=Severity.NOTE,
            )


def _gives_classes(source: Layer) -> bool:
    """Its first top is used as labels. A `scale` of 1/255 is how black and white become 0 and 1."""
    top = source.tops[0]
    return any(
        isinstance(reader.spec, SoftmaxWithLoss)
        and reader.bottoms[1] is top
        and (class_count(reader) or 0) > 2
        for reader in top.readers
    )


@graph_rule("W803", "misaligned-labels", Severity.WARNING)
def misaligned_labels(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """The labels do not belong to the images that they are paired with.

    A data layer's tops go by position, whatever their names: images first, labels second. And two
    data layers each draw their own random numbers, so images and label maps from separate layers
    must not be shuffled, mirrored or cropped at random.

    ```diff
      layer { name: "in" type: "Data" data_param { source: "train_db" batch_size: 64 }
    -   top: "label" top: "data" }
    +   top: "data" top: "label" }
    ```
    """
    sources = layers_of(graph, ImageSource)
    for layer, _ in sources:
        if [top.name in _LABEL_NAMES for top in layer.tops] == [True, False] and (
            layer.tops[1].name in ("data", "image", "images")
        ):
            yield Finding(
                f"{layer.title} puts the images in {quoted(layer.tops[0].name)} and the labels"
                f" in {quoted(layer.tops[1].name)}",
                layer.message.where("top"),
                help="swap the two `top` lines",
            )
    if len(sources) < 2 or not is_trained(graph, analysis):
        return
    targets = {layer.bottoms[1] for layer, _ in layers_of(graph, Comparison)}
    images = next((each for each, _ in sources if each.tops[0] not in targets), None)
    for maps, _ in sources:
        if images is None or maps.tops[0] not in targets:
            continue
        if any(not isinstance(reader.spec, Comparison) for reader in maps.tops[0].readers):
            continue  # An autoencoder's input.
        for layer in (images, maps):
            if at := _randomness(layer, is_dense=_has_image_targets(maps)):
                yield Finding(
                    f"`{at[1]}` on {layer.title} is random, so the images of {images.title} no"
                    f" longer line up with the labels of {maps.title}",
                    layer.message.where(*at),
                    help=f"remove `{at[1]}`, and prepare both data sets alike in advance",
                    related=(Label(maps.tops[0].span, "the labels"),),
                )
                return


def _has_image_targets(maps: Layer) -> bool:
    scores = (reader.bottoms[0].shape for reader in maps.tops[0].readers)
    return any(shape and len(shape) == 4 and shape[2:] != (1, 1) for shape in scores)


def _randomness(layer: Layer, *, is_dense: bool) -> tuple[str, str] | None:
    message = layer.message
    for field in ("shuffle", "rand_skip"):
        if layer.type == "ImageData" and getattr(message.image_data_param, field):
            return "image_data_param", field
    for field in ("mirror", "crop_size"):
        if is_dense and getattr(message.transform_param, field):
            return "transform_param", field
    return None


@graph_rule("W804", "label-out-of-range", Severity.ERROR)
def label_out_of_range(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """An image list holds a label for which the net has no output.

    Labels count from 0, and Caffe does not check them: it reads and writes outside the scores.
    The first 5,000 lines of a list are checked, if the list is there.

    ```text train.txt
    cat.jpg 1
    dog.jpg 2
    ```

    ```diff
      layer { name: "in" type: "ImageData" top: "data" top: "label"
        image_data_param { source: "train.txt" batch_size: 2 } }
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
    -   inner_product_param { num_output: 2 weight_filler { type: "xavier" } } }
    +   inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
      layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
    ```
    """
    for source, spec in layers_of(graph, ImageData):
        if spec.fork:  # Its list holds label maps.
            continue
        readers = [each for each in source.tops[1].readers if isinstance(each.spec, Comparison)]
        limits = {each: classes for each in readers if (classes := class_count(each) or 0) > 1}
        firsts = _first_use_of_labels(spec.source, source.message.origin.path) if limits else {}
        for layer, classes in limits.items():
            ignored = getattr(layer.spec, "ignore_label", None)
            wrong = [label for label in firsts if not 0 <= label < classes and label != ignored]
            if wrong:
                label = max(wrong)
                advice = f"set `num_output: {label + 1}`" if label > 0 else "set `ignore_label`"
                yield Finding(
                    f"{quoted(spec.source)} has the label {label} on line {firsts[label].line},"
                    f" but {layer.title} has {classes} classes, 0 to {classes - 1}",
                    layer.message.where("bottom", 1),
                    help=f"number the labels from 0, or {advice}",
                    related=(
                        Label(source.message.where("image_data_param", "source"), "the list"),
                        Label(layer.bottoms[0].span, f"{classes} scores"),
                    ),
                )
                break


def _first_use_of_labels(name: str, named_in: str) -> dict[int, ImageEntry]:
    path = find_input(name, named_in)
    firsts: dict[int, ImageEntry] = {}
    try:
        for entry in image_entries(path) if path and path.is_file() else ():
            if entry.line > _MOST_LINES_READ:
                break
            if entry.label is not None:
                firsts.setdefault(entry.label, entry)
    except (OSError, ListError):  # As with a missing data set, that is for `run` to report.
        return {}
    return firsts
