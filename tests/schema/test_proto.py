import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protolint.errors import UsageError
from protolint.layers import all_specs
from protolint.schema.dialects import FORKS, allows, load_schema
from protolint.schema.model import Schema
from protolint.schema.proto import read_proto
from tests.helpers import graph_of, rules_in

SAMPLE = """
syntax = "proto2";
package caffe;
import "other.proto";
option optimize_for = LITE_RUNTIME;

/* A block; with { braces }. */
message Outer {
  enum Mode { FIRST = 1; SECOND = 0x2; };
  message Inner { optional Mode mode = 1 [default = SECOND]; }
  // Written above.
  repeated Inner inner = 1;
  optional string path = 2 [default = "a;b//c}"];  // Written after.
  optional float rate = 3 [ default = // A comment in the middle.
      -1e-3, deprecated = true ];
  repeated int64 dim = 4 [packed=true];
  required .caffe.Later later = 5;
  oneof choice { bool flag = 6; }
  reserved 7, 9 to 11;
}
message Later { optional Outer.Mode mode = 1; }
"""


def schema_of(text):
    schema = Schema({}, {})
    read_proto(text, "my.proto", schema)
    return schema


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_reads_every_kind_of_declaration(line_end):
    schema = schema_of(SAMPLE.replace("\n", line_end))
    fields = schema.messages["Outer"].fields
    assert list(fields) == ["inner", "path", "rate", "dim", "later", "flag"]
    assert fields["inner"].message is schema.messages["Outer.Inner"]
    assert (fields["inner"].doc, fields["path"].doc) == ("Written above.", "Written after.")
    assert [fields[name].default for name in ("path", "rate", "flag")] == ["a;b//c}", -1e-3, False]
    assert fields["dim"].packed and fields["dim"].repeated and fields["later"].required
    assert schema.messages["Outer.Inner"].fields["mode"].default == "SECOND"
    assert schema.messages["Later"].fields["mode"].default == "FIRST"
    assert schema.enums["Outer.Mode"].values == {"FIRST": 1, "SECOND": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("message A {\n optional B b = 1;\n}", "2: unknown type 'B'"),
        ("message A {\n optional int32 a = 1\n}", "2: expected ';'"),
        ("message A {\n optional int32 a;\n}", "2: cannot read"),
        ("message A {\n optional int32 a = 1 [default = 1.5];\n}", "2: '1.5' is not a valid int32"),
        ("enum E { X = 0; }\nmessage A { optional E e = 1 [default = Y]; }", "2: E has no value"),
        ("\nmessage A {\n optional int32 a = 1;", "2: A is never closed"),
        ("message A {}\n}", "2: unexpected '}'"),
        ("\n/* never closed", "2: unexpected '/'"),
        ("\nenum E {}", "2: enum E has no values"),
        ('\nlayer { name: "a" }', "2: expected a message or an enum"),
    ],
)
def test_bad_text_names_the_file_and_line(text, message):
    with pytest.raises(UsageError, match=re.escape(f"my.proto:{message}")):
        schema_of(text)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.integers(0, len(SAMPLE)), st.integers(0, 12), st.text("{};\"'/*=[]. \nx1", max_size=3))
def test_damage_raises_nothing_but_usage_errors(start, length, inserted):
    with contextlib.suppress(UsageError):
        schema_of(SAMPLE[:start] + inserted + SAMPLE[start + length :])


def test_every_built_in_message_and_field_is_described():
    for message in load_schema().messages.values():
        assert message.doc.endswith("."), message.name
        for field in message.fields.values():
            assert field.doc.endswith("."), (message.name, field.name)


def test_additions_are_tagged_with_their_fork():
    schema = load_schema()
    layer = schema.messages["LayerParameter"].fields
    assert (layer["pooling_param"].fork, layer["prior_box_param"].fork) == (None, "ssd")
    assert schema.enums["LossParameter.NormalizationMode"].forks == {"PRE_FIXED": "rcnn"}
    assert {spec.fork for spec in all_specs().values()} <= {None, *FORKS}


def test_a_dialect_allows_its_own_additions_and_those_it_borrows():
    assert allows("auto", "ssd") and allows("nvidia", "ssd") and allows("segnet", "addons")
    assert not allows("bvlc", "addons") and not allows("ssd", "rcnn")


NET = """
layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [1, 3, 8, 8] } } }
layer { name: "c" type: "Convolution" bottom: "x" top: "c"
        convolution_param { num_output: 2 kernel_size: 3 bits: 8 } }
"""


def test_a_users_schema_adds_fields_and_is_read_again_when_it_changes(tmp_path):
    proto = tmp_path / "caffe.proto"
    proto.write_text("message ConvolutionParameter { optional uint32 kernel_size = 4; }")
    assert rules_in(NET, proto=str(proto)) == ["unknown-field"]
    # An old fork's `kernel_size` is not repeated, but the spec can still read it.
    proto.write_text(
        "message ConvolutionParameter { optional uint32 kernel_size = 4; optional int32 bits = 9; }"
    )
    graph = graph_of(NET, proto=str(proto))
    assert (graph.diagnostics, graph.blobs["c"]) == ([], (1, 2, 6, 6))
    assert rules_in(NET) == ["unknown-field"]


def test_a_users_block_of_another_type_is_merged_with_the_known_one(tmp_path):
    proto = tmp_path / "caffe.proto"
    proto.write_text(
        "message LayerParameter { optional Norm norm_param = 1; }"
        "message Norm { optional float eps = 1 [default = 0.5]; optional Norm inner = 2; }"
    )
    block = load_schema(str(proto)).messages["LayerParameter"].fields["norm_param"]
    assert block.fork is None
    assert {"inner", "channel_shared"} <= block.message.fields.keys()
    assert block.message.fields["eps"].default == 0.5


@pytest.mark.parametrize(("content", "message"), [(None, "cannot read"), ("// x", "no messages")])
def test_a_missing_or_empty_schema_is_a_usage_error(tmp_path, content, message):
    proto = tmp_path / "caffe.proto"
    if content is not None:
        proto.write_text(content)
    with pytest.raises(UsageError, match=message):
        load_schema(str(proto))


def test_the_schema_of_a_fork_from_before_layer_blocks_extends_the_old_syntax(tmp_path):
    proto = tmp_path / "caffe.proto"
    proto.write_text(
        "message NetParameter { repeated LayerParameter layers = 2; }"
        "message LayerParameter { enum LayerType { WARP = 60; } optional LayerType type = 5;"
        "  optional int32 turns = 61; }"
    )
    schema = load_schema(str(proto))
    old = schema.messages["V1LayerParameter"].fields
    assert "turns" in old and "WARP" in old["type"].enum.values and "scale_param" not in old
    assert schema.messages["LayerParameter"].fields["norm_param"].fork == "ssd"
