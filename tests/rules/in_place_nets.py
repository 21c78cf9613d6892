"""Nets with in-place layers, and what real Caffe makes of them.

To record `in_place.json` again: `$CAFFE_PREFIX/bin/python tests/rules/in_place_nets.py`.
Each net is compared with the same net without in-place tops. Caffe's Python is 3.6.
"""

import itertools
import json
import os
import tempfile
from pathlib import Path

RECORD = Path(__file__).with_name("in_place.json")

LAYERS = {
    "ReLU": 'type: "ReLU"',
    "LeakyReLU": 'type: "ReLU" relu_param { negative_slope: 0.2 }',
    "PReLU": 'type: "PReLU"',
    "ELU": 'type: "ELU"',
    "Sigmoid": 'type: "Sigmoid"',
    "TanH": 'type: "TanH"',
    "Exp": 'type: "Exp" exp_param { scale: 0.3 }',
    "Softmax": 'type: "Softmax"',
    "Dropout": 'type: "Dropout"',
    "NoDropout": 'type: "Dropout" dropout_param { dropout_ratio: 0 }',
    "BatchNorm": 'type: "BatchNorm"',
    "Scale": 'type: "Scale" scale_param { filler { type: "uniform" min: 0.5 max: 0.8 } }',
    "Shift": 'type: "Scale" scale_param { bias_term: true bias_filler { value: 0.3 } }',
    "Bias": 'type: "Bias" bias_param { filler { value: 0.3 } }',
    "Linear": 'type: "Power" power_param { scale: 2 shift: 1 }',
    "Square": 'type: "Power" power_param { power: 2 }',
    "BNLL": 'type: "BNLL"',
    "MVN": 'type: "MVN" mvn_param { across_channels: true }',
    "Centre": 'type: "MVN" mvn_param { normalize_variance: false }',
    "LRN": 'type: "LRN" lrn_param { local_size: 3 alpha: 0.5 }',
    "Pooling": 'type: "Pooling" pooling_param { kernel_size: 3 pad: 1 }',
    "Conv1": 'type: "Convolution" convolution_param { num_output: 4 kernel_size: 1'
    ' weight_filler { type: "xavier" } }',
    "Conv3": 'type: "Convolution" convolution_param { num_output: 4 kernel_size: 3 pad: 1'
    ' weight_filler { type: "xavier" } }',
    "Flatten": 'type: "Flatten"',
    "Reshape": 'type: "Reshape" reshape_param { shape { dim: [0, 0, -1, 1] } }',
    "Concat": 'type: "Concat"',
}
SAFE_ALONE = list(LAYERS)[: list(LAYERS).index("Linear")]
VIEWS = ["Flatten", "Reshape", "Concat"]


def chains():
    """`Sigmoid Dropout!` is a Sigmoid, then a Dropout in place.

    `<` or `>` adds a second reader of the blob there, before or after the rest of the chain.
    """
    plain = [name for name in LAYERS if name not in VIEWS]
    # What a 1x1 convolution does in place depends on the BLAS library.
    yield from (name + "!" for name in plain if name != "Conv1")
    for first, second in itertools.product(plain + [n + "!" for n in SAFE_ALONE], SAFE_ALONE):
        yield first + " " + second + "!"
    for first, last in itertools.product(["ReLU!", "Sigmoid"], ["BatchNorm!", "Dropout!"]):
        yield first + " ReLU! " + last
    for before, view, last in itertools.product(["", "<", ">", "TanH"], VIEWS, ["ReLU", "Dropout"]):
        yield " ".join([before, view, last + "!"]).strip()


def net_text(chain, in_place=True):
    def layer(name, fields, bottom, top):
        return f'layer {{ name: "{name}" {fields} bottom: "{bottom}" top: "{top}" }}'

    def head(name, bottom):
        fields = 'inner_product_param { num_output: 1 weight_filler { type: "xavier" } }'
        return layer(name, 'type: "InnerProduct" loss_weight: 1 ' + fields, bottom, name)

    lines = [
        'layer { name: "data" type: "Input" top: "data"'
        " input_param { shape { dim: [3, 4, 5, 5] } } }",
        layer("stem", LAYERS["Conv3"], "data", "stem"),
    ]
    blob, last = "stem", []
    for index, step in enumerate(chain.split()):
        if step in "<>":
            (lines if step == "<" else last).append(head("side", blob))
            continue
        top = blob if in_place and step.endswith("!") else f"step{index}"
        lines.append(layer(f"step{index}", LAYERS[step.rstrip("!")], blob, top))
        blob = top
    return "\n".join([*lines, head("head", blob), *last])


def run_in_caffe(text):
    import caffe
    import numpy as np

    caffe.set_random_seed(1)
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(text)
        file.flush()
        net = caffe.Net(file.name, caffe.TRAIN)
    net.blobs["data"].data[...] = np.random.RandomState(0).randn(3, 4, 5, 5)
    outputs = np.concatenate([blob.ravel() for _, blob in sorted(net.forward().items())])
    net.backward()
    return outputs, np.concatenate([blobs[0].diff.ravel() for blobs in net.params.values()])


def verdict(chain):
    runs = run_in_caffe(net_text(chain)), run_in_caffe(net_text(chain, in_place=False))
    for name, got, right in zip(["output", "gradient"], *runs):  # noqa: B905
        if not abs(got - right).max() <= 1e-4 * abs(right).max():
            return name
    return "right"


if __name__ == "__main__":
    os.environ["GLOG_minloglevel"] = "2"  # noqa: SIM112
    RECORD.write_text(json.dumps({chain: verdict(chain) for chain in chains()}, indent=0) + "\n")
