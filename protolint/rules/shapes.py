"""What the layers' specs report: fields and shapes on which Caffe aborts."""

from collections.abc import Iterator

from protolint.analysis import Analysis
from protolint.findings import Finding, Severity
from protolint.graph.model import Graph
from protolint.rules.base import describe, graph_rule
from protolint.wording import quoted, shape_text

_FOUR_AXIS_LOSSES = ("EuclideanLoss", "HingeLoss", "MultinomialLogisticLoss")

describe(
    "L101",
    "missing-parameter",
    Severity.ERROR,
    """A layer lacks a field that its type needs.

    A convolution needs `num_output` and a kernel size, a data layer its `source` and `batch_size`.
    Half of an `_h`/`_w` pair does not do: Caffe takes the other half as 0.

    ```diff
      ...
      layer { name: "pool" type: "Pooling" bottom: "data" top: "pool"
    -   pooling_param { stride: 2 } }
    +   pooling_param { kernel_size: 2 stride: 2 } }
      ...
    ```
    """,
)

describe(
    "L102",
    "invalid-parameter",
    Severity.ERROR,
    """A field has a value that its layer does not accept.

    Examples are a stride of 0, an even `local_size`, and a pooling pad as large as its kernel.

    ```diff
      ...
      layer { name: "norm" type: "LRN" bottom: "data" top: "norm"
    -   lrn_param { local_size: 4 alpha: 0.0001 } }
    +   lrn_param { local_size: 5 alpha: 0.0001 } }
      ...
    ```
    """,
)

describe(
    "L103",
    "conflicting-parameters",
    Severity.ERROR,
    """Two fields of a layer exclude each other.

    Caffe aborts rather than choose between `kernel_size` and `kernel_h`, `mean_file` and
    `mean_value`, or a kernel and `global_pooling`.

    ```diff
      ...
      layer { name: "pool" type: "Pooling" bottom: "data" top: "pool"
    -   pooling_param { pool: AVE global_pooling: true kernel_size: 8 } }
    +   pooling_param { pool: AVE global_pooling: true } }
      ...
    ```
    """,
)

describe(
    "L104",
    "wrong-value-count",
    Severity.ERROR,
    """A repeated field has the wrong number of values.

    Most take one value for all axes, bottoms or tops, or else one for each. Writing such a field
    again adds a value; it does not replace the first.

    ```diff
      ...
      layer { name: "tanh" type: "TanH" bottom: "data" top: "tanh" }
      layer { name: "diff" type: "Eltwise" bottom: "data" bottom: "tanh" top: "diff"
    -   eltwise_param { coeff: -1 } }
    +   eltwise_param { coeff: 1 coeff: -1 } }
      ...
    ```
    """,
)

describe(
    "L105",
    "invalid-filler",
    Severity.ERROR,
    """A filler has an unknown type, or cannot fill its blob.

    Type names are in lower case. `gaussian` needs a positive `std`, `uniform` a `min` no larger
    than its `max`, and `bilinear` a square blob with four axes. Only `gaussian` can be `sparse`.

    ```diff
      ...
      layer { name: "hidden" type: "InnerProduct" bottom: "data" top: "hidden"
    -   inner_product_param { num_output: 4 weight_filler { type: "Xavier" } } }
    +   inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }
      ...
    ```
    """,
)

describe(
    "L201",
    "shape-mismatch",
    Severity.ERROR,
    """A layer's bottoms have shapes that do not go together.

    Caffe does not broadcast. Branches most often part because pooling rounds its size up while
    convolution rounds down. The message traces the size back to the layers where they part. A pad,
    `num_output` or input size that it suggests has been tried on the whole net.

    ```diff
      ...
      layer { name: "pool" type: "Pooling" bottom: "data" top: "pool"
        pooling_param { kernel_size: 3 stride: 2 } }
      layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param {
    -   num_output: 4 kernel_size: 3 stride: 2 weight_filler { type: "xavier" } } }
    +   num_output: 4 kernel_size: 3 stride: 2 pad: 1 weight_filler { type: "xavier" } } }
      layer { name: "both" type: "Concat" bottom: "pool" bottom: "conv" top: "both" }
      ...
    ```
    """,
)

describe(
    "L202",
    "label-mismatch",
    Severity.ERROR,
    """A loss or Accuracy has the wrong number of labels.

    It needs one class index for each position off the class axis: N labels for (N, C) scores, and
    N * H * W for (N, C, H, W). It does not take one-hot vectors.

    ```diff
      ...
      layer { name: "score" type: "Convolution" bottom: "data" top: "score" convolution_param {
    -   num_output: 10 kernel_size: 7 weight_filler { type: "xavier" } } }
    +   num_output: 10 kernel_size: 8 weight_filler { type: "xavier" } } }
      layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }
    ```
    """,
)

describe(
    "L203",
    "wrong-rank",
    Severity.ERROR,
    """A bottom has too few or too many axes.

    Pooling, LRN and SPP work on exactly four: batch, channels, height and width.

    ```diff
      ...
    - layer { name: "flat" type: "Flatten" bottom: "data" top: "flat" }
    - layer { name: "pool" type: "Pooling" bottom: "flat" top: "pool"
    + layer { name: "pool" type: "Pooling" bottom: "data" top: "pool"
        pooling_param { kernel_size: 2 } }
      ...
    ```
    """,
)

describe(
    "L204",
    "axis-out-of-range",
    Severity.ERROR,
    """A layer names an axis that its bottom does not have.

    Axes count from 0, or from the end if they are negative. Most layers use axis 1 by default.

    ```diff
      ...
    - layer { name: "flat" type: "Flatten" bottom: "data" top: "flat" flatten_param { axis: 4 } }
    + layer { name: "flat" type: "Flatten" bottom: "data" top: "flat" flatten_param { axis: 1 } }
      ...
    ```
    """,
)

describe(
    "L205",
    "indivisible-size",
    Severity.ERROR,
    """A size does not divide as the layer asks.

    `group` must divide both the input channels and `num_output`. A Reshape must use every value,
    and a Slice without `slice_point` cuts into equal parts.

    ```diff
      ...
      layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param {
    -   num_output: 6 kernel_size: 3 group: 2 weight_filler { type: "xavier" } } }
    +   num_output: 6 kernel_size: 3 group: 3 weight_filler { type: "xavier" } } }
      ...
    ```
    """,
)

describe(
    "L206",
    "out-of-bounds",
    Severity.ERROR,
    """A layer asks for more than its bottom holds.

    That is a crop or a `slice_point` past the end of an axis, or a `top_k` above the class count.

    ```diff
      ...
      layer { name: "small" type: "Pooling" bottom: "data" top: "small"
        pooling_param { kernel_size: 3 } }
      layer { name: "crop" type: "Crop" bottom: "data" bottom: "small" top: "crop"
    -   crop_param { offset: 3 } }
    +   crop_param { offset: 1 } }
      ...
    ```
    """,
)

describe(
    "L207",
    "empty-blob",
    Severity.ERROR,
    """A blob would have a size of 0 or less.

    Most often a kernel is larger than what earlier layers have left of the image. Caffe aborts on a
    negative size at once, and on a size of 0 when it first touches the blob.

    ```diff
      ...
      layer { name: "pool" type: "Pooling" bottom: "data" top: "pool"
    -   pooling_param { pool: AVE kernel_size: 9 } }
    +   pooling_param { pool: AVE global_pooling: true } }
      ...
    ```
    """,
)

describe(
    "L208",
    "blob-too-large",
    Severity.ERROR,
    """A blob would exceed 2^31 - 1 elements or 32 axes.

    The limit holds for tops, for weights, and for a convolution's column buffer, which has
    channels * kernel area * output area elements.

    ```diff
      layer { name: "in" type: "Input" top: "data"
    -   input_param { shape { dim: [256, 3, 2048, 2048] } } }
    +   input_param { shape { dim: [16, 3, 2048, 2048] } } }
    ```
    """,
)


@graph_rule("L209", "loss-over-four-axes", Severity.WARNING)
def loss_over_four_axes(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A loss that Caffe runs on at most four axes is given more.

    EuclideanLoss, HingeLoss and MultinomialLogisticLoss load, and BVLC Caffe then aborts in the
    first forward pass. protolint's runtime and the forks for 3-D data run them.

    ```diff
      layer { name: "in" type: "Input" top: "x" top: "y"
        input_param { shape { dim: [2, 1, 8, 8, 8] } } }
    - layer { name: "loss" type: "EuclideanLoss" bottom: "x" bottom: "y" top: "loss" }
    + layer { name: "flat" type: "Flatten" bottom: "x" top: "flat" }
    + layer { name: "loss" type: "EuclideanLoss" bottom: "flat" bottom: "y" top: "loss" }
    ```
    """
    for layer in graph.layers:
        if layer.type in _FOUR_AXIS_LOSSES and layer.spec is not None:
            scores = layer.bottoms[0]
            if len(scores.shape or ()) > 4:
                yield Finding(
                    f"{layer.title} aborts in BVLC Caffe's first forward pass, because"
                    f" {quoted(scores.name)} {shape_text(scores.shape)} has more than 4 axes",
                    layer.message.where("bottom"),
                    help="put a Flatten layer before it; the loss stays the same",
                )
