import json
from textwrap import dedent

import pytest
from google.protobuf import text_format
from hypothesis import given

from protolint.errors import ProtolintError
from protolint.project.fix import fix_all
from protolint.project.rewrite import formatted, reformat, upgrade
from protolint.project.settings import Project
from protolint.schema.binary import binary_class
from protolint.source import Source
from tests.project.caffe_readings import RECORDING, needs_caffe, read_by_caffe
from tests.project.generated import comments_in, files


def source(text):
    return Source("net.prototxt", text)


def upgraded(text):
    return upgrade(source(text), Project()).text


def message(kind, text):
    return text_format.Parse(text, binary_class(f"{kind.title()}Parameter")())


@given(files)
def test_rewrites_keep_comments_and_line_ends_and_settle(file):
    _, text = file
    for rewrite in (lambda text: formatted(source(text)), upgraded):
        result = rewrite(text)
        assert comments_in(result) == comments_in(text)
        assert rewrite(result) == result
        assert result.count("\r\n") == (result.count("\n") if "\r\n" in text else 0)


@needs_caffe
@given(files)
def test_caffe_reads_the_same_message_after_each_rewrite(file):
    kind, text = file
    fixed = fix_all(source(text), Project()).text
    assert comments_in(fixed) == comments_in(text)
    before = read_by_caffe(kind, text)
    for result in {formatted(source(text)), upgraded(text), fixed} - {text}:
        assert read_by_caffe(kind, result) == before


def test_upgrading_gives_what_caffes_own_upgrade_gives():
    for kind, text, reading in json.loads(RECORDING.read_text("utf-8")):
        # Formatted, since protobuf's Python parser takes fewer spellings than Caffe's does.
        assert message(kind, formatted(source(upgraded(text)))) == message(kind, reading), text


def test_v1_comments_stay_with_their_fields():
    old = """\
        name: "Tiny"
        # RGB
        input: "data"
        input_dim: 1  # batch
        input_dim: 3
        input_dim: 8
        input_dim: 8

        layers {  # the only one
          name: "fc"
          type: INNER_PRODUCT
          # Twice as fast for the bias.
          blobs_lr: 1
          blobs_lr: 2  # bias
          weight_decay: 1
          weight_decay: 0  # none
        }
        """
    new = """\
        name: "Tiny"
        # RGB
        layer {
          name: "input"
          type: "Input"
          top: "data"
          input_param {
            shape {
              dim: 1  # batch
              dim: 3
              dim: 8
              dim: 8
            }
          }
        }

        layer {  # the only one
          name: "fc"
          type: "InnerProduct"
          # Twice as fast for the bias.
          param {
            lr_mult: 1
            decay_mult: 1
          }
          param {
            lr_mult: 2  # bias
            decay_mult: 0  # none
          }
        }
        """
    assert upgraded(dedent(old)) == dedent(new)


def test_the_comments_of_a_padding_layer_go_above_its_reader():
    text = upgraded(
        '# stage 1\nlayers {\n layer { type: "padding"\n pad: 2 }\n bottom: "a" top: "b"\n}\n'
        'layers {\n layer { type: "conv" num_output: 1 }\n bottom: "b" top: "c"\n}\n'
    )
    assert text.startswith("# stage 1\nlayer {\n")


def test_upgrade_leaves_the_layout_of_what_is_not_old():
    layer = "layer {\n\tname:'a'  type:'ReLU' # odd\n}\n"
    assert upgraded(f'input: "a"\ninput_shape {{ dim: 1 }}\n{layer}').endswith(layer)
    assert upgraded(layer) == layer
    assert upgraded("base_lr:1\nsolver_type: ADAM # new\n") == 'base_lr:1\ntype: "Adam"  # new\n'


def test_upgrade_mends_a_net_of_both_syntaxes():
    text = upgraded('layers { name: "a" type: RELU }\nlayer { name: "b" type: "TanH" }')
    assert [layer.type for layer in message("net", text).layer] == ["ReLU", "TanH"]


def test_upgrade_names_what_it_drops():
    result = upgrade(source('layers { layer { type: "relu" stride: 2 } }'), Project())
    assert "stride" not in result.text
    assert "`stride`" in result.dropped[0].message


@pytest.mark.parametrize(
    "text",
    [
        'layers { top: "a" type: SOME_FORKS_OWN }',
        'layers { top: "a" type: RELU',
        'input: "a" input_dim: 1',
        'base_lr: 1 solver_type: ADAM type: "SGD"',
    ],
)
def test_upgrade_refuses_when_the_meaning_is_in_doubt(text):
    with pytest.raises(ProtolintError, match=r"net.prototxt:1:\d+: not upgraded"):
        upgraded(text)


@pytest.mark.parametrize(
    "text", ["item {name:'cat' label:1}", "\n\x04\0\0\udcff", "node{op:'Add'}"]
)
def test_other_tools_files_are_left_alone(text):
    for rewrite in (reformat, upgrade):
        assert rewrite(source(text), Project())[:2] == (text, False)
