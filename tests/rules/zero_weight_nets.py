"""Nets with layers that start at zero, and what 20 steps in real Caffe make of those layers.

To record `zero_weights.json` again: `$CAFFE_PREFIX/bin/python tests/rules/zero_weight_nets.py`.
Caffe's Python is 3.6.
"""

import itertools
import json
import os
import tempfile
from pathlib import Path

RECORD = Path(__file__).with_name("zero_weights.json")

_DENSE = 'type: "InnerProduct" inner_product_param { num_output: 6 %s }'
WEIGHTED = {
    "Zero": _DENSE % "",
    "Biased": _DENSE % "bias_filler { value: 0.1 }",
    "Random": _DENSE % 'weight_filler { type: "xavier" }',
}
BETWEEN = {
    "": "",
    "ReLU": 'type: "ReLU"',
    "Leaky": 'type: "ReLU" relu_param { negative_slope: 0.1 }',
    "TanH": 'type: "TanH"',
    "Sigmoid": 'type: "Sigmoid"',
    "Dropout": 'type: "Dropout" dropout_param { dropout_ratio: 0.2 }',
    "Skip": 'type: "Eltwise" bottom: "data"',
}


def chains():
    for chain in itertools.product(WEIGHTED, BETWEEN, WEIGHTED):
        yield " ".join(filter(None, chain))
    some = ["ReLU", "Sigmoid", "Skip ReLU"]
    for chain in itertools.product(WEIGHTED, some, WEIGHTED, some, ["Zero", "Random"]):
        yield " ".join(chain)


def net_text(chain):
    lines = [
        'layer { name: "in" type: "DummyData" top: "data" top: "target" dummy_data_param {'
        ' shape { dim: [16, 6] } data_filler { type: "gaussian" } } }'
    ]
    blob = "data"
    for index, step in enumerate(chain.split()):
        fields = WEIGHTED.get(step) or BETWEEN[step]
        lines.append(f'layer {{ name: "{index}" bottom: "{blob}" top: "{index}" {fields} }}')
        blob = str(index)
    loss = f'layer {{ name: "loss" type: "EuclideanLoss" bottom: "{blob}" bottom: "target" }}'
    return "\n".join([*lines, loss])


def stalled_in_caffe(chain):
    """The layers of zeros that stay zero, or whose units stay equal."""
    import caffe

    with tempfile.NamedTemporaryFile("w") as file:
        file.write(f"net_param {{ {net_text(chain)} }}")
        file.write(' base_lr: 0.1 lr_policy: "fixed" random_seed: 1')
        file.flush()
        solver = caffe.get_solver(file.name)
    solver.step(20)
    stalled = {}
    for name, blobs in solver.net.params.items():
        weights = blobs[0].data
        if not weights.any():
            stalled[name] = "NO_GRADIENT"
        elif abs(weights - weights[0]).max() < 1e-4 * abs(weights).max():
            stalled[name] = "SYMMETRIC"
    return stalled


if __name__ == "__main__":
    os.environ["GLOG_minloglevel"] = "2"  # noqa: SIM112
    lines = (f"{json.dumps(chain)}: {json.dumps(stalled_in_caffe(chain))}" for chain in chains())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
