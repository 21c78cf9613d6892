"""Texts with a cursor, and what an editor does with the server's answers."""

from lsprotocol import types

from protolint.lsp.positions import LineIndex
from protolint.lsp.workspace import Workspace

CURSOR = "‸"
NET = """\
name: "tiny"
layer {
  name: "data"
  type: "Input"
  top: "data"
  top: "label"
  input_param { shape { dim: [8, 3, 28, 28] } shape { dim: 8 } }
}
layer {
  name: "conv1"
  type: "Convolution"
  bottom: "data"
  top: "conv1"
  convolution_param {
    num_output: 20
    kernel_size: 5
    weight_filler { type: "xavier" }
  }
}
layer { name: "relu1" type: "ReLU" bottom: "conv1" top: "conv1" }
layer {
  name: "pool1"
  type: "Pooling"
  bottom: "conv1"
  top: "pool1"
  pooling_param { pool: MAX kernel_size: 2 stride: 2 }
}
layer {
  name: "fc"
  type: "InnerProduct"
  bottom: "pool1"
  top: "fc"
  inner_product_param { num_output: 10 weight_filler { type: "xavier" } }
}
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""
TWO_PHASES = """\
layer { name: "d" type: "Input" top: "x" include { phase: TRAIN } input_param { shape { dim: [8, 4] } } }
layer { name: "d" type: "Input" top: "x" include { phase: TEST } input_param { shape { dim: [2, 4] } } }
layer { name: "r" type: "ReLU" bottom: "x" top: "y" }
"""  # noqa: E501
SOLVER = """\
net: "net.prototxt"
base_lr: 0.01
lr_policy: "fixed"
max_iter: 100
snapshot_prefix: "tiny"
"""


def opened(text, path=None):
    """The snapshot of a text, and the position of the cursor that is marked in it."""
    uri = path.as_uri() if path else "untitled:net"
    snapshot = Workspace().open(uri, 1, text.replace(CURSOR, ""))
    return snapshot, snapshot.lines.position(max(text.find(CURSOR), 0))


def ask(feature, params_type, text, *, path=None, settings=None, **params):
    snapshot, position = opened(text, path)
    document = types.TextDocumentIdentifier(snapshot.uri)
    request = params_type(text_document=document, position=position, **params)
    return feature(snapshot, request, **settings or {})


def marked(text, old, new=None):
    """Put the cursor into the first `old`: in its middle, or where `new` has it."""
    assert old in text
    middle = len(old) // 2
    return text.replace(old, new or old[:middle] + CURSOR + old[middle:], 1)


def edited(text, edits, encoding="utf-16"):
    text = text.replace(CURSOR, "")
    lines = LineIndex(text, encoding)
    for edit in sorted(edits, key=lambda edit: edit.range.start, reverse=True):
        start, end = lines.offset(edit.range.start), lines.offset(edit.range.end)
        text = text[:start] + edit.new_text + text[end:]
    return text


def everything(text):
    return types.Range(types.Position(0, 0), types.Position(text.count("\n") + 1, 0))
