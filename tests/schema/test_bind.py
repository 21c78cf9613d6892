import pytest

from protolint.document import load
from protolint.options import Options
from protolint.source import Source
from tests.helpers import graph_of


def document(text, **options):
    return load(Source("net.prototxt", text), Options(**options), "net")


def only_finding(text, **options):
    (finding,) = document(text, **options).findings
    return finding


def test_unset_fields_have_caffes_defaults():
    (layer,) = document("layer { lrn_param { local_size: 3 } }").message.layer
    assert (layer.lrn_param.local_size, layer.lrn_param.beta) == (3, 0.75)
    assert "local_size" in layer.lrn_param
    assert "beta" not in layer.lrn_param
    assert layer.convolution_param.weight_filler.type == "constant"
    assert not layer.bottom


def test_a_field_is_found_by_its_path_or_else_its_block():
    text = 'layer { top: "a" top: ["b", "c"] pooling_param { pad: 1 } }'
    (layer,) = document(text).message.layer
    assert layer.where("top", 2).text == '"c"'
    assert layer.where("pooling_param", "pad").text == "pad: 1"
    assert layer.where_value("pooling_param", "pad").text == "1"
    assert layer.where("pooling_param", "stride").text == "pooling_param"
    assert layer.where("lrn_param", "k").text == "layer"


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("layer { type: RELU }", '"ReLU"'),
        ("layer { name: conv1/7x7 }", '"conv1/7x7"'),
        ('layers { type: "SoftmaxWithLoss" }', "SOFTMAX_LOSS"),
        ("layers { type: InnerProduct }", "INNER_PRODUCT"),
        ("layer { pooling_param { pool: 'ave' } }", "AVE"),
        ("layer { pooling_param { global_pooling: TRUE } }", "true"),
        ("layer { pooling_param { pad: 1e5 } }", "100000"),
        ('layer { pooling_param { pad: "2" } }', "2"),
        ("layer { loss_weight: +0.5 }", "0.5"),
    ],
)
def test_a_value_with_one_meaning_has_a_safe_fix(text, meant):
    fix = only_finding(text).fix
    assert (fix.safe, fix.edits[0].text) == (True, meant)


@pytest.mark.parametrize(
    "value", ["1.5", "08", "010.0", "-1", "1e99", "9" * 50_000, "SIZE"], ids=len
)
def test_a_doubtful_number_has_no_fix(value):
    finding = only_finding(f"layer {{ pooling_param {{ pad: {value} }} }}")
    assert (finding.rule, finding.fix) == ("wrong-type", None)
    assert len(finding.message) < 200


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('layer { type: "InnerProduct" num_output: 1 }', "inside `inner_product_param { }`"),
        ('layer { pooling_param { top: "a" } }', "in the layer itself"),
        ('layer { type: "ReLU" engine: CAFFE }', "inside `relu_param { }`"),
        ("layer { lr_mult: 1 }", "inside `param { }`"),
        ("layer { weight_decay: 1 }", "`param { decay_mult: ... }`"),
        ("layer { convolution_param { padding: 1 } }", "`pad`"),
        ('layer { Bottom: "a" }', "`bottom`"),
        ("layers { scale_param { } }", "`protolint upgrade`"),
        ("base_lr: 1", "solver file"),
    ],
)
def test_an_unknown_field_is_told_where_it_belongs(text, advice):
    finding = only_finding(text)
    assert advice in finding.help
    assert "--proto FILE" in finding.help


def test_a_custom_layers_own_block_is_left_to_its_type():
    text = 'layer { type: "Warp" warp_param { size: 1 } }'
    assert document(text).findings == []
    assert only_finding(text, dialect="bvlc").rule == "unknown-field"
    assert only_finding(text.replace("Warp", "ReLU")).rule == "unknown-field"


def test_lowered_fields_point_at_the_old_text():
    text = """input: "x" input_dim: [1, 2, 3, 4]
    layers { layer { type: "conv" kernelsize: 3 blobs_lr: 2 } bottom: "x" }"""
    inputs, conv = document(text).message.layer
    assert inputs.where("top").text == 'input: "x"'
    assert conv.where("convolution_param", "kernel_size").text == "kernelsize: 3"
    assert conv.where("param", 0, "lr_mult").text == "blobs_lr: 2"
    assert conv.where().text == "layers"


@pytest.mark.parametrize("kernel", ["kernel_size: 2 kernel_size: 3", "kernel_size: [2, 3]"])
def test_a_field_that_the_users_schema_repeats_is_no_error(kernel, tmp_path):
    proto = tmp_path / "caffe.proto"
    proto.write_text("message PoolingParameter { repeated uint32 kernel_size = 2; }")
    text = f"""
        layer {{ type: "Input" top: "a" input_param {{ shape {{ dim: [1, 1, 8, 8] }} }} }}
        layer {{ type: "Pooling" bottom: "a" top: "b" pooling_param {{ {kernel} }} }}
    """
    graph = graph_of(text, proto=str(proto))
    assert [found.severity for found in graph.diagnostics] == ["note"]
    assert graph.blobs["b"] is None
    assert [found.severity for found in graph_of(text).diagnostics] == ["error"]


def test_an_unknown_field_of_a_v0_net_is_reported_once():
    assert only_finding('bottom: "x" layers { layer { type: "relu" } }').rule == "unknown-field"


def test_an_unused_input_without_dimensions_is_only_a_note():
    finding = only_finding('input: "x" layer { type: "Input" top: "x" }')
    assert (finding.rule, finding.severity) == ("ignored-legacy-field", "note")
