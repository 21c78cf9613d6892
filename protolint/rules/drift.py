"""A deploy net against the net that it was trained as, given with `--against`."""

from collections.abc import Iterator

from protolint.analysis import Analysis
from protolint.findings import Finding, Severity
from protolint.rules.base import describe, rule

_INPUT = 'layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [1, 3] } } }'
_ACTIVATION = 'layer { name: "act" type: "ReLU" bottom: "a" top: "a" }'


def _dense(name: str, bottom: str, top: str, outputs: int = 3) -> str:
    return (
        f'layer {{ name: "{name}" type: "InnerProduct" bottom: "{bottom}" top: "{top}"'
        f" inner_product_param {{ num_output: {outputs} }} }}"
    )


_TRAINED = (_INPUT, _dense("fc1", "x", "a"), _ACTIVATION, _dense("fc2", "a", "b"))


def _page(text: str, line: int, *drifted: str) -> str:
    """A page whose example has `drifted` in place of one line of the training net."""
    diff = [f"  {kept}" for kept in _TRAINED]
    diff[line : line + 1] = [*(f"- {bad}" for bad in drifted), f"+ {_TRAINED[line]}"]
    blocks = ["", "```text train.prototxt", *_TRAINED, "```", ""]
    return text + "\n    ".join([*blocks, "```diff against=train.prototxt", *diff, "```"])


describe(
    "X202",
    "extra-layer",
    Severity.WARNING,
    _page(
        """The deploy net computes something on the way that the training net does not.

    The layers after it get inputs that they were not trained on, and if it has weights, none were
    trained for it. Layers after the last trained one, such as a Softmax, are not reported.
    """,
        2,
        _ACTIVATION,
        'layer { name: "squash" type: "TanH" bottom: "a" top: "a" }',
    ),
)

describe(
    "X203",
    "missing-layer",
    Severity.WARNING,
    _page(
        """The deploy net leaves out a layer that the weights after it were trained with.

    Data, loss, accuracy and Dropout layers, and branches that only feed a loss, may be left out.
    """,
        2,
    ),
)

describe(
    "X204",
    "changed-setting",
    Severity.WARNING,
    _page(
        """A layer of the deploy net has another type or setting than it was trained with.

    Where that changes the shape of its weights, Caffe aborts on loading them, and this is an
    error. Fillers, multipliers, engines and `use_global_stats` may differ.
    """,
        3,
        _dense("fc2", "a", "b", 10),
    ),
)

describe(
    "X205",
    "changed-wiring",
    Severity.WARNING,
    _page(
        """A layer of the deploy net takes its input from another place than in training.

    The names of blobs may differ, and a layer may work in place in only one of the nets.
    """,
        3,
        _dense("fc2", "x", "b"),
    ),
)

describe(
    "X206",
    "changed-input-size",
    Severity.WARNING,
    _page(
        """An input of the deploy net has another size than the net was trained on.

    It is an error if the trained weights no longer fit, and a note in a fully convolutional net,
    which takes any size. The batch size is free.
    """,
        0,
        _INPUT.replace("[1, 3]", "[1, 5]"),
    ),
)


@rule("X201", "renamed-layer", Severity.WARNING)
def check_drift(analysis: Analysis) -> Iterator[Finding]:
    """A layer with weights has another name in the deploy net than in the training net.

    Caffe loads weights by layer name, and says nothing when a layer gets none.

    ```text train.prototxt
    layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [1, 3] } } }
    layer { name: "fc8_pets" type: "InnerProduct" bottom: "x" top: "y"
            inner_product_param { num_output: 2 } }
    ```

    ```diff against=train.prototxt
      layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [1, 3] } } }
    - layer { name: "fc8" type: "InnerProduct" bottom: "x" top: "y"
    + layer { name: "fc8_pets" type: "InnerProduct" bottom: "x" top: "y"
              inner_product_param { num_output: 2 } }
    ```
    """
    if analysis.options.against and analysis.document.kind == "net":
        from protolint.graph.drift import drift_findings  # Only this check pays for it.

        yield from drift_findings(analysis.graphs, analysis.options.against, analysis.options)
