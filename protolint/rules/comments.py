"""What is reported about `# protolint: ignore[...]` comments."""

from protolint.findings import Severity
from protolint.rules.base import describe

describe(
    "C101",
    "unused-ignore",
    Severity.NOTE,
    """An `ignore` comment silences nothing.

    Left in place, it would hide the next real mistake of that kind.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - # protolint: ignore[unknown-bottom]
      layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    ```
    """,
)

describe(
    "C102",
    "invalid-ignore",
    Severity.WARNING,
    """An `ignore` comment is malformed, or names no known rule.

    It takes the form `# protolint: ignore[rule, rule]` or `# protolint: file-ignore[rule]`, and
    a reason may follow.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - # protolint: ignore[custom-layer]
    + # protolint: ignore[custom-layer-type] built from src/warp_layer.cpp
      layer { name: "warp" type: "OpticalWarp" bottom: "data" top: "out" }
    ```
    """,
)
