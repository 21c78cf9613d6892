"""Reading the examples on rule pages. docs/rules.md says what `...` stands for."""

import re
from inspect import cleandoc
from pathlib import Path

from google.protobuf import text_format

from protolint.schema.binary import binary_class
from protolint.source import encode

DATA = """layer { name: "source" type: "DummyData" top: "data" top: "label"
  dummy_data_param { shape { dim: [8, 3, 8, 8] } shape { dim: 8 }
    data_filler { type: "gaussian" } data_filler { type: "constant" } } }"""
CLASSIFIER = """layer { name: "scores" type: "InnerProduct" bottom: "%s" top: "scores"
  inner_product_param { num_output: 10 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }"""
NET = """...
layer { name: "conv1" type: "Convolution" bottom: "data" top: "conv1"
  convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "relu1" type: "ReLU" bottom: "conv1" top: "conv1" }
layer { name: "fc1" type: "InnerProduct" bottom: "conv1" top: "fc1"
  inner_product_param { num_output: 10 weight_filler { type: "xavier" } } }
layer { name: "accuracy" type: "Accuracy" bottom: "fc1" bottom: "label" top: "accuracy"
  include { phase: TEST } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc1" bottom: "label" top: "loss" }"""


def expand(text):
    """Replace a closing `...` by a classifier, and one before any layer by a data layer."""
    lines = [line if line.strip() != "..." else "..." for line in text.strip("\n").split("\n")]
    while lines and not lines[-1].strip():
        lines.pop()
    first = lines.index("...") if "..." in lines else None
    if first is not None and not any("layer" in line for line in lines[:first]):
        lines[first] = DATA
    if lines and lines[-1] == "...":
        tops = re.findall(r'top: "([^"]+)"', "\n".join(lines))
        lines[-1] = CLASSIFIER % [top for top in tops if top != "label"][-1]
    return "\n".join(lines) + "\n"


def write_example(page, sign):
    """Write the bad (-) or good (+) example to the working directory; give its path and options."""
    Path("net.prototxt").write_text(expand(NET))
    options = None
    for info, body in re.findall(r"^```(.*)\n((?s:.*?))^```", cleandoc(page), re.MULTILINE):
        kind, *words = info.split()
        if kind == "diff":
            assert options is None, "a page has one diff"
            options = dict(word.split("=") for word in words)
            lines = body.split("\n")[:-1]
            assert all(line[:2] in ("", "  ", "- ", "+ ") for line in lines)
            text = "\n".join(line[2:] for line in lines if line[:1] in ("", " ", sign))
            Path("example.prototxt").write_bytes(encode(expand(text)))
        elif words and words[0].endswith(".caffemodel"):
            net = text_format.Parse(body, binary_class("NetParameter")())
            Path(words[0]).write_bytes(net.SerializeToString())
        elif words:
            Path(words[0]).write_text(expand(body) if words[0].endswith(".prototxt") else body)
    assert options is not None, "a page has an example"
    return "example.prototxt", options
