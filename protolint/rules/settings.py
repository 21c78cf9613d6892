"""Layer settings that Caffe accepts, and that spoil what the layer computes."""

from collections.abc import Iterator

from protolint.analysis import Analysis
from protolint.findings import Finding, Severity
from protolint.graph.model import Graph, Layer
from protolint.layers.activation import Clip, Dropout, Power, ReLU
from protolint.layers.dims import axis_name, count
from protolint.layers.elementwise import Eltwise
from protolint.layers.normalization import LRN, BatchNorm
from protolint.layers.pooling import Pooling
from protolint.layers.window import Sliding
from protolint.rules.base import graph_rule
from protolint.rules.queries import (
    and_others,
    is_tested,
    is_trained,
    layers_of,
    other_labels,
    supplied_layers,
    unless_loaded,
    when_training,
)
from protolint.schema.fixes import remove_field, set_nested, unsafe
from protolint.wording import quoted, shape_text

_HIGHEST_DROPOUT = 0.95


@graph_rule("W501", "global-stats-in-training", Severity.NOTE)
def global_stats_in_training(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A BatchNorm uses its stored statistics during training, so it never collects any.

    That is how trained statistics are frozen for fine-tuning, hence a note. From scratch they
    stay zero, the layer multiplies by `1 / sqrt(eps)`, about 316, and the loss soon overflows:
    `protolint run` without weights stops on it. Left unset, the field follows the phase.

    ```diff
      ...
      layer { name: "bn" type: "BatchNorm" bottom: "data" top: "bn"
    -   batch_norm_param { use_global_stats: true }
      }
      ...
    ```
    """
    layers = [layer for layer, spec in layers_of(graph, BatchNorm) if spec.use_global_stats]
    if not layers or not is_trained(graph, analysis) or graph.state.phase != "TRAIN":
        return
    supplied = supplied_layers(graph, analysis)
    if layers := [layer for layer in layers if layer not in supplied]:
        fault = "trains with `use_global_stats: true`: unless statistics are loaded, they stay 0"
        finding = _stats_finding(layers, f"{fault} and the layer divides by the root of `eps`")
        yield finding._replace(severity=unless_loaded(analysis, fatal=True))


@graph_rule("W502", "batch-stats-in-testing", Severity.WARNING)
def batch_stats_in_testing(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A BatchNorm uses the statistics of the batch while testing or deployed.

    Each prediction then depends on the other items of its batch, and under a solver the test data
    leaks into the stored statistics. Left unset, `use_global_stats` follows the phase.

    ```diff
      ...
      layer { name: "bn" type: "BatchNorm" bottom: "data" top: "bn"
    -   batch_norm_param { use_global_stats: false }
      }
    ```
    """
    layers = [layer for layer, spec in layers_of(graph, BatchNorm) if not spec.use_global_stats]
    if layers and is_tested(graph, analysis):
        fault = "normalises by the batch in the TEST phase, as with `use_global_stats: false`"
        yield _stats_finding(layers, f"{fault}, and ignores the statistics from training")


def _stats_finding(layers: list[Layer], fault: str) -> Finding:
    blocks = [layer.message.batch_norm_param for layer in layers]
    edits = [
        remove_field(b, "use_global_stats") if "use_global_stats" in b else None for b in blocks
    ]
    field = (
        ("batch_norm_param", "use_global_stats") if "use_global_stats" in blocks[0] else ("phase",)
    )
    return Finding(
        f"{layers[0].title}{and_others(layers)} {fault}",
        layers[0].message.where(*field),
        help=f"remove `{field[-1]}`: the default is right for each phase",
        fix=unsafe("Remove `use_global_stats`", edits),
        related=other_labels(layers),
    )


@graph_rule("W503", "degenerate-batch-norm", Severity.WARNING)
def degenerate_batch_norm(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A BatchNorm cannot work out useful statistics.

    With one value for each channel, as after an InnerProduct with a batch of 1, its output is
    always 0; `iter_size` does not help. A `moving_average_fraction` above 1 makes the stored sums
    overflow.

    ```diff
      layer { name: "in" type: "Input" top: "data" top: "label"
    -   input_param { shape { dim: [1, 20] } shape { dim: 1 } } }
    +   input_param { shape { dim: [32, 20] } shape { dim: 32 } } }
      layer { name: "bn" type: "BatchNorm" bottom: "data" top: "bn" }
      ...
    ```
    """
    if not is_trained(graph, analysis):
        return
    for layer, spec in layers_of(graph, BatchNorm):
        blob = layer.bottoms[0]
        if spec.use_global_stats:
            continue
        if blob.shape and blob.shape[0] == 1 and count(blob.shape[2:]) == 1:
            yield Finding(
                f"{layer.title} always gives 0: with a batch size of 1, {quoted(blob.name)}"
                f" {shape_text(blob.shape)} has one value for each channel",
                layer.span,
                help="train with a larger `batch_size`, or remove the layer",
            )
        elif not 0 <= spec.moving_average_fraction <= 1:
            yield Finding(
                f"{layer.title} has a `moving_average_fraction` of"
                f" {spec.moving_average_fraction:g}, so its statistics do not settle",
                layer.message.where("batch_norm_param", "moving_average_fraction"),
                help="use a value just below 1; the default is 0.999",
            )


@graph_rule("W504", "extreme-dropout", Severity.WARNING)
def extreme_dropout(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A Dropout drops everything, or nearly everything.

    `dropout_ratio` is the share that is dropped, not the share that is kept. At 1 the layer
    multiplies 0 by infinity, and the loss is NaN.

    ```diff
      ...
      layer { name: "drop" type: "Dropout" bottom: "data" top: "drop"
    -   dropout_param { dropout_ratio: 1 } }
    +   dropout_param { dropout_ratio: 0.5 } }
      ...
    ```
    """
    for layer, spec in layers_of(graph, Dropout):
        if spec.active and spec.ratio > _HIGHEST_DROPOUT:
            is_total = spec.ratio == 1
            effect = "everything and gives NaN" if is_total else f"{spec.ratio:.1%} of its input"
            yield Finding(
                f"{layer.title} has `dropout_ratio: {spec.ratio:g}`, so it drops {effect}",
                layer.message.where("dropout_param", "dropout_ratio"),
                help="the ratio is the share to drop: 0.5 is usual, and 0 keeps everything",
                severity=when_training(analysis) if is_total else None,
            )


@graph_rule("W505", "default-lrn-alpha", Severity.WARNING)
def default_lrn_alpha(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """An LRN leaves `alpha` at its default of 1, ten thousand times the customary value.

    It then flattens its input: 50 comes out as 0.14. Write `alpha: 1` if that is what you want.

    ```diff
      ...
      layer { name: "norm" type: "LRN" bottom: "data" top: "norm"
    -   lrn_param { local_size: 5 } }
    +   lrn_param { local_size: 5 alpha: 0.0001 } }
    ```
    """
    for layer, _ in layers_of(graph, LRN):
        if "alpha" not in layer.message.lrn_param:
            edit = set_nested(layer.message, "lrn_param", "alpha", "0.0001")
            yield Finding(
                f"{layer.title} has no `alpha`, and the default of 1 flattens its input",
                layer.span,
                help="add `alpha: 0.0001`, the customary value, to `lrn_param`",
                fix=unsafe("Set `alpha: 0.0001`", [edit]),
            )


@graph_rule("W506", "window-outside-input", Severity.WARNING)
def window_outside_input(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A window reaches values that do not exist.

    Pooling rounds its output size up, so a stride larger than the kernel can leave a last window
    wholly outside the input: MAX gives `-FLT_MAX` there, and AVE can give NaN. A convolution whose
    kernel is larger than its padded input by less than the stride still gets an output of size 1.

    ```diff
      ...
      layer { name: "pool" type: "Pooling" bottom: "data" top: "pool"
    -   pooling_param { pool: AVE kernel_size: 1 stride: 2 } }
    +   pooling_param { pool: AVE kernel_size: 2 stride: 2 } }
    ```
    """
    for layer, spec in layers_of(graph, Sliding):
        bottom, top = layer.bottoms[0].shape, layer.tops[0].shape
        is_pooling = isinstance(spec, Pooling)
        if not (bottom and top) or spec.upsamples or not (is_pooling or 1 in top[2:]):
            continue
        window = spec.geometry(bottom)
        for index, axis in enumerate(range(window.axis + 1, len(bottom))):
            size, windows = bottom[axis], top[axis]
            if size is None or windows is None:
                continue
            start = (windows - 1) * window.stride[index] - window.pad[index]
            place = f"the {axis_name(axis, len(bottom))} of {quoted(layer.bottoms[0].name)}"
            if is_pooling and start >= size:
                fault = f"has a last window that starts at {start}, outside {place}, {size}"
                help = "use a kernel as large as the stride, or `round_mode: FLOOR`"
            elif not is_pooling and window.extent(index) > size + 2 * window.pad[index]:
                fault = f"has a kernel of {window.extent(index)}, larger than {place}, {size}"
                help = "use a smaller kernel, a pad or a larger input"
            else:
                continue
            yield Finding(f"{layer.title} {fault}", layer.span, help=help)
            break


@graph_rule("W507", "degenerate-activation", Severity.WARNING)
def degenerate_activation(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """An activation's settings cancel it.

    A ReLU with `negative_slope: 1` changes nothing, and a Clip whose `min` is not below its `max`
    gives a constant. A Power with `power: 0` does too, unless a `scale` of 0 shows that a
    constant is wanted.

    ```diff
      ...
      layer { name: "clip" type: "Clip" bottom: "data" top: "clip"
    -   clip_param { min: 6 max: 0 } }
    +   clip_param { min: 0 max: 6 } }
    ```
    """
    for layer, relu in layers_of(graph, ReLU):
        if relu.negative_slope == 1:
            help = "a leaky ReLU has a slope of about 0.1, and a plain one 0"
            yield _cancelled(layer, ("relu_param", "negative_slope"), "changes nothing", help)
    for layer, clip in layers_of(graph, Clip):
        if clip.min >= clip.max:
            help = "`min` must be below `max`"
            yield _cancelled(layer, ("clip_param", "min"), f"always gives {clip.min:g}", help)
    for layer, power in layers_of(graph, Power):
        if power.power == 0 and power.scale:
            help = "to scale or shift only, leave `power` at 1"
            yield _cancelled(layer, ("power_param", "power"), "always gives 1", help)


@graph_rule("W508", "repeated-operand", Severity.WARNING)
def repeated_operand(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """An Eltwise takes the sum or the maximum of a blob and itself.

    In a residual block, one of the two was meant to be the branch, or an in-place layer has
    replaced the shortcut's values. A product, which squares the blob, is not reported.

    ```diff
      ...
      layer { name: "branch" type: "TanH" bottom: "data" top: "branch" }
    - layer { name: "sum" type: "Eltwise" bottom: "data" bottom: "data" top: "sum" }
    + layer { name: "sum" type: "Eltwise" bottom: "data" bottom: "branch" top: "sum" }
    ```
    """
    for layer, spec in layers_of(graph, Eltwise):
        is_plain = spec.operation != "PROD" and not layer.message.eltwise_param.coeff
        if is_plain and len(set(layer.bottoms)) == 1 and layer.bottoms[0].producer:
            yield Finding(
                f"every bottom of {layer.title} is {quoted(layer.bottoms[0].name)}",
                layer.message.where("bottom", 1),
                help="name the other operand here; to double a blob, use Power with `scale: 2`",
            )


def _cancelled(layer: Layer, at: tuple[str, str], effect: str, help: str) -> Finding:
    span = layer.message.where(*at)
    return Finding(f"with {quoted(span.text)}, {layer.title} {effect}", span, help=help)


@graph_rule("W509", "default-pooling-stride", Severity.NOTE)
def default_pooling_stride(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A max pooling has no `stride`, so it hardly shrinks its input.

    The default is 1, where other frameworks take the size of the kernel. Write `stride: 1` if
    that is what you want.

    ```diff
      ...
      layer { name: "pool" type: "Pooling" bottom: "data" top: "pool"
    -   pooling_param { pool: MAX kernel_size: 2 } }
    +   pooling_param { pool: MAX kernel_size: 2 stride: 2 } }
    ```
    """
    for layer, _ in layers_of(graph, Pooling):
        block, shape = layer.message.pooling_param, layer.tops[0].shape
        is_bare = vars(block).keys() == {"pool", "kernel_size"} and block.pool == "MAX"
        if is_bare and block.kernel_size > 1 and shape and shape[2:] != (1, 1):
            yield Finding(
                f"{layer.title} has no `stride`, and the default of 1 gives {shape_text(shape)}",
                layer.message.where("pooling_param"),
                help=f"add `stride: {block.kernel_size}` for windows that do not overlap",
            )
