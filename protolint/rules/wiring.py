"""What building the graph reports, apart from shapes."""

from protolint.findings import Severity
from protolint.rules.base import describe

describe(
    "N101",
    "unknown-bottom",
    Severity.ERROR,
    """A layer reads a blob that no earlier layer produces.

    Layers run in file order, and those of another phase are left out first.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "relu" type: "ReLU" bottom: "date" top: "out" }
    + layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    ```
    """,
)

describe(
    "N102",
    "duplicate-top",
    Severity.ERROR,
    """Two layers write the same blob.

    A name may be reused only in place, by a top at the same position as its bottom.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    - layer { name: "tanh" type: "TanH" bottom: "data" top: "out" }
    + layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    + layer { name: "tanh" type: "TanH" bottom: "data" top: "out2" }
    ```
    """,
)

describe(
    "N103",
    "in-place-on-shared-blob",
    Severity.ERROR,
    """A layer works in place on a blob that something else reads.

    Caffe gives each reader a renamed copy, so the top no longer equals the bottom.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
      layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    - layer { name: "tanh" type: "TanH" bottom: "data" top: "data" }
    + layer { name: "tanh" type: "TanH" bottom: "data" top: "tanh" }
    ```
    """,
)

describe(
    "N104",
    "wrong-blob-count",
    Severity.ERROR,
    """A layer has too few or too many bottoms or tops, or values for them.

    `loss_weight` is given once for each top and `propagate_down` once for each bottom, if at all.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "relu" type: "ReLU" bottom: "data" }
    + layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    ```
    """,
)

describe(
    "N105",
    "include-and-exclude",
    Severity.ERROR,
    """A layer has both `include` and `exclude` rules.

    Caffe allows one kind only.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "relu" type: "ReLU" bottom: "data" top: "out"
    -   include { phase: TEST } exclude { stage: "a" } }
    + layer { name: "relu" type: "ReLU" bottom: "data" top: "out"
    +   include { phase: TEST not_stage: "a" } }
    ```
    """,
)

describe(
    "N106",
    "in-place-not-allowed",
    Severity.ERROR,
    """A layer that refuses to work in place has the same top and bottom.

    AbsVal, Flatten, Reshape and Split abort, and so do Slice, SPP and most losses.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "flat" type: "Flatten" bottom: "data" top: "data" }
    + layer { name: "flat" type: "Flatten" bottom: "data" top: "flat" }
    ```
    """,
)

describe(
    "N201",
    "too-many-params",
    Severity.ERROR,
    """A layer has more `param` blocks than parameter blobs.

    It is often left over from a bias that was switched off.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
    -   param { } param { } param { } inner_product_param { num_output: 4 } }
    + layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
    +   param { } param { } inner_product_param { num_output: 4 } }
    ```
    """,
)

describe(
    "N202",
    "learned-statistics",
    Severity.ERROR,
    """BatchNorm's statistics are given a learning rate.

    They are averaged, not learned. Caffe overrules three `param` blocks, and aborts on fewer.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "bn" type: "BatchNorm" bottom: "data" top: "bn"
    -   param { lr_mult: 1 } }
    + layer { name: "bn" type: "BatchNorm" bottom: "data" top: "bn" }
    ```
    """,
)

describe(
    "N203",
    "shared-param-mismatch",
    Severity.ERROR,
    """Layers that share a parameter disagree on its shape or multipliers.

    Parameters with the same `name` are one blob.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
      layer { name: "a" type: "InnerProduct" bottom: "data" top: "a"
        param { name: "w" } inner_product_param { num_output: 4 } }
    - layer { name: "b" type: "InnerProduct" bottom: "data" top: "b"
    -   param { name: "w" } inner_product_param { num_output: 5 } }
    + layer { name: "b" type: "InnerProduct" bottom: "data" top: "b"
    +   param { name: "w" } inner_product_param { num_output: 4 } }
    ```
    """,
)

describe(
    "N204",
    "wrong-inline-blob",
    Severity.ERROR,
    """The `blobs` written in a layer do not fit it.

    They replace the fillers, so there must be one for each parameter, with its shape and all of
    its values.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
      layer { name: "mean" type: "Bias" bottom: "data" top: "centred"
    -   blobs { shape { dim: 3 } data: [-104, -117] } }
    +   blobs { shape { dim: 3 } data: [-104, -117, -123] } }
    ```
    """,
)
