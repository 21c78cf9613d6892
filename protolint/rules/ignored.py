"""Text that parses, and that Caffe then never reads."""

from collections.abc import Iterator
from functools import cache

from protolint.analysis import Analysis
from protolint.findings import Finding, Severity
from protolint.graph.model import Layer
from protolint.layers import all_specs
from protolint.rules.base import rule
from protolint.rules.queries import distinct_layers
from protolint.schema.fixes import remove_field, unsafe
from protolint.schema.legacy_names import TRANSFORM_FIELDS, TRANSFORMING_BLOCKS
from protolint.schema.message import Message
from protolint.wording import listed

_LEFT_FROM_TRAINING = {("Softmax", "loss_param"), ("Sigmoid", "loss_param")}
_FIELD_CHECKED = {*TRANSFORMING_BLOCKS, "Eltwise", "LRN", "Scale", "Pooling", "SoftmaxWithLoss"}


@rule("W601", "ignored-block", Severity.WARNING)
def ignored_block(analysis: Analysis) -> Iterator[Finding]:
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
    for layer in distinct_layers(analysis):
        spec, message = layer.spec, layer.message
        if spec is None or spec.fork or _usual_fields(spec.blocks).issuperset(message.__dict__):
            continue
        for name in vars(message):
            if name in spec.blocks or not name.endswith("_param"):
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


@rule("W602", "ignored-field", Severity.WARNING)
def ignored_field(analysis: Analysis) -> Iterator[Finding]:
    """A field has no effect where it stands.

    | Field | Ignored |
    |---|---|
    | `scale`, `mean_file`, `crop_size`, `mirror` | in a data layer's own block |
    | `scale` | in the `transform_param` of WindowData, which reads its own |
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
    for layer in distinct_layers(analysis):
        if layer.type in _FIELD_CHECKED and layer.spec and not layer.spec.fork:
            for block, field, help in _ignored_fields(layer):
                span = layer.message.where(block, field)
                yield Finding(f"{layer.title} ignores `{field}` in `{block}`", span, help=help)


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
        name = TRANSFORMING_BLOCKS[layer.type]
        block = getattr(message, name)
        transform = message.transform_param
        for field in TRANSFORM_FIELDS:
            if getattr(block, field) == getattr(transform, field):
                continue
            if (layer.type, field) == ("WindowData", "scale"):  # This one never moved.
                if field in transform:
                    yield "transform_param", field, f"move it to `{name}`"
            elif field in block:
                yield name, field, "move it to `transform_param`"
        if layer.type == "Data" and block.rand_skip:
            yield name, "rand_skip", "remove it; only ImageData still skips"


@cache
def _usual_fields(blocks: tuple[str, ...]) -> frozenset[str]:
    return frozenset({"name", "type", "bottom", "top", "param", "include", *blocks})


def _changes_a_default(block: Message) -> bool:
    defaults = type(block)
    return any(
        value != getattr(defaults, field, None) or isinstance(value, Message)
        for field, value in vars(block).items()
        if field != "engine"
    )
