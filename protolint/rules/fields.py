"""What holding a file against the schema, and lowering legacy syntax, report."""

from protolint.findings import Severity
from protolint.rules.base import describe

describe(
    "F101",
    "unknown-field",
    Severity.ERROR,
    """A block has a field that Caffe does not define there.

    It is misspelt, stands in the wrong block, or comes from a fork that protolint does not
    know. For the last, pass that fork's `caffe.proto` with `--proto FILE`.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    -   pooling_param { kernal_size: 2 } }
    + layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    +   pooling_param { kernel_size: 2 } }
    ```
    """,
)

describe(
    "F102",
    "wrong-type",
    Severity.ERROR,
    """A value does not suit its field.

    Strings are quoted and enum names are not, both are case-sensitive, and an integer has
    neither point nor exponent.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    -   pooling_param { pool: "MAX" kernel_size: 2.0 } }
    + layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    +   pooling_param { pool: MAX kernel_size: 2 } }
    ```
    """,
)

describe(
    "F103",
    "duplicate-field",
    Severity.ERROR,
    """A field that may be given once is given twice.

    Caffe rejects this even if the values agree, and does not merge two blocks. If your
    `--proto` schema repeats the field, this is a note, and its layer is left unchecked.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    -   pooling_param { kernel_size: 2 kernel_size: 3 } }
    + layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    +   pooling_param { kernel_h: 2 kernel_w: 3 } }
    ```
    """,
)

describe(
    "F104",
    "missing-field",
    Severity.ERROR,
    """A field that has no default is missing.

    Every layer needs a `type`, and `clip_param` needs both of its bounds.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "relu" bottom: "data" top: "out" }
    + layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    ```
    """,
)

describe(
    "F105",
    "invalid-escape",
    Severity.ERROR,
    r"""A string holds a backslash that starts no escape.

    It is usually a Windows path. Caffe takes forward slashes on Windows too.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - name: "nets\mnist"
    + name: "nets/mnist"
    ```
    """,
)

describe(
    "F201",
    "unknown-layer-type",
    Severity.ERROR,
    """A layer's type does not exist.

    Types are case-sensitive. Under `--dialect bvlc` every type outside BVLC Caffe is reported;
    otherwise only near misses are, and the rest count as custom.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "relu" type: "Relu" bottom: "data" top: "out" }
    + layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    ```
    """,
)

describe(
    "F202",
    "custom-layer-type",
    Severity.WARNING,
    """A layer's type is in neither Caffe nor a fork that protolint knows.

    Stock Caffe aborts on it, and shapes after it are unknown. If your Caffe has the layer,
    declare the shapes of its tops.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "relu" type: "Warp" bottom: "data" top: "out" }
    + # protolint: shape out=1,3,8,8
    + layer { name: "relu" type: "Warp" bottom: "data" top: "out" }
    ```
    """,
)

describe(
    "F203",
    "outside-dialect",
    Severity.ERROR,
    """A field or layer type belongs to a fork that the chosen dialect leaves out.

    The default dialect, `auto`, allows all the built-in forks.

    ```diff dialect=bvlc
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    -   pooling_param { kernel_size: 2 ceil_mode: false } }
    + layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    +   pooling_param { kernel_size: 2 round_mode: FLOOR } }
    ```
    """,
)

describe(
    "F301",
    "mixed-syntax",
    Severity.ERROR,
    """Old and new syntax for the same thing share a file.

    Caffe refuses `layers` beside `layer`, and `solver_type` beside `type`.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layers { name: "relu" type: RELU bottom: "data" top: "out" }
    + layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    ```
    """,
)

describe(
    "F302",
    "missing-input-shape",
    Severity.ERROR,
    """An `input` lacks dimensions.

    Each takes four `input_dim` values or one `input_shape`. With too few, Caffe reads past
    the end of the list; with none, it drops the input.

    ```diff
      input: "data"
    - input_dim: [3, 8, 8]
    + input_dim: [1, 3, 8, 8]
    ```
    """,
)

describe(
    "F303",
    "ignored-legacy-field",
    Severity.WARNING,
    """Caffe drops this field when it upgrades the file.

    That happens to spare `input_dim` values and to all newer syntax in a net with V0 layers.
    A V0 field that does not suit its layer's type, or an unused `input`, is only a note.

    ```diff
      input: "data"
    - input_dim: [1, 3, 8, 8, 8]
    + input_shape { dim: [1, 3, 8, 8, 8] }
    ```
    """,
)

describe(
    "F304",
    "misplaced-padding",
    Severity.ERROR,
    """A V0 `padding` layer feeds something other than one `conv` or `pool` layer.

    Caffe folds the padding into its reader, which must be able to pad.

    ```diff
      input: "data"
      input_dim: [1, 3, 8, 8]
      layers { layer { name: "pad" type: "padding" pad: 1 } bottom: "data" top: "padded" }
    - layers { layer { name: "relu" type: "relu" } bottom: "padded" top: "out" }
    + layers { layer { name: "pool" type: "pool" kernelsize: 3 } bottom: "padded" top: "out" }
    ```
    """,
)

describe(
    "F401",
    "missing-net-file",
    Severity.ERROR,
    """A solver names a net file that cannot be found.

    Caffe looks from the working directory. protolint also looks from the solver's folder and
    each folder above it.

    ```diff
    - net: "nte.prototxt"
    + net: "net.prototxt"
      base_lr: 0.01 lr_policy: "fixed" max_iter: 100
    ```
    """,
)

describe(
    "F402",
    "net-beside-solver",
    Severity.NOTE,
    """A solver's net is not at the path given, so the file of that name beside it was checked.

    Training will need the path to be right.

    ```diff
    - net: "/home/me/mnist/net.prototxt"
    + net: "net.prototxt"
      base_lr: 0.01 lr_policy: "fixed" max_iter: 100
    ```
    """,
)
