import pytest

from protolint.errors import UsageError
from tests.helpers import analysis_of, layer

CONV = "convolution_param { num_output: 4 kernel_size: 3 pad: 1 }"
NORM = layer("BatchNorm", "conv1", "conv1", name="norm")
RELU = layer("ReLU", "conv1", "conv1", name="relu")
DROP = layer("Dropout", "pool", "pool", name="drop")
TRUNK = (
    layer("Convolution", "data", "conv1", CONV)
    + NORM
    + RELU
    + layer("Convolution", "conv1", "conv2", CONV)
    + layer("Eltwise", "conv1 conv2", "sum")
    + layer("Pooling", "sum", "pool", "pooling_param { kernel_size: 2 stride: 2 }")
    + DROP
    + layer("InnerProduct", "pool", "fc", "inner_product_param { num_output: 10 }")
)
DATA = 'top: "label" data_param { source: "db" batch_size: 8 } transform_param { crop_size: 8 }'
TRAIN = (
    layer("Data", "", "data", DATA)
    + TRUNK
    + layer("InnerProduct", "conv2", "side", "inner_product_param { num_output: 10 }")
    + layer("HingeLoss", "side label", "side_loss")
    + layer("SoftmaxWithLoss", "fc label", "loss")
)
PROB = layer("Softmax", "fc", "prob")
INPUT = layer("Input", "", "data", "input_param { shape { dim: [1, 3, 8, 8] } }", name="in")
DEPLOY = INPUT + TRUNK + PROB


@pytest.fixture
def drift(tmp_path):
    def drift(deploy, train=TRAIN):
        (tmp_path / "train.prototxt").write_text(train)
        found = analysis_of(deploy, against=str(tmp_path / "train.prototxt")).diagnostics
        return [diagnostic for diagnostic in found if diagnostic.code.startswith("X")]

    return drift


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (DROP, ""),
        (PROB, ""),
        (PROB, layer("Power", "fc", "fc", "power_param { scale: 0.5 }", name="warm") + PROB),
        (PROB, layer("ArgMax", "fc", "best")),
        ('name: "relu"', 'name: "conv1/relu"'),
        ('name: "sum"', 'name: "residual"'),
        (': "pool"', ': "pooled"'),
        ('bottom: "conv1" bottom: "conv2"', 'bottom: "conv2" bottom: "conv1"'),
        ("kernel_size: 3 pad: 1", "kernel_h: 3 kernel_w: 3 pad: [1, 1] stride: 1 engine: CAFFE"),
        (NORM, NORM[:-2] + "batch_norm_param { use_global_stats: true eps: 0.00001 } }"),
        (INPUT, INPUT + layer("Power", "data", "data", "power_param { scale: 0.5 }", name="scale")),
    ],
)
def test_what_a_deploy_net_may_change(drift, old, new):
    assert old in DEPLOY
    assert drift(DEPLOY.replace(old, new)) == []


@pytest.mark.parametrize(
    ("old", "new", "rule", "severity", "words"),
    [
        ('name: "conv1"', 'name: "first"', "renamed-layer", "warning", "as `conv1`"),
        ('name: "conv2"', 'name: "second"', "renamed-layer", "warning", "as `conv2`"),
        ('name: "fc"', 'name: "out"', "renamed-layer", "warning", "as `fc`"),
        (RELU, RELU.replace('top: "conv1"', 'top: "lost"'), "missing-layer", "warning", "`relu`"),
        (RELU, "", "missing-layer", "warning", "ReLU layer `relu`"),
        (NORM, "", "missing-layer", "warning", "`norm` before ReLU layer `relu`"),
        (
            RELU,
            RELU + layer("TanH", "conv1", "conv1", name="lrn"),
            "extra-layer",
            "warning",
            "`lrn`",
        ),
        (PROB, layer("Scale", "fc", "fc", name="s"), "extra-layer", "warning", "no weights"),
        (INPUT, INPUT + layer("Scale", "data", "data", name="s"), "extra-layer", "warning", "`s`"),
        (
            "num_output: 10",
            "num_output: 5",
            "changed-setting",
            "error",
            "5, but was trained with 10",
        ),
        ("stride: 2 }", "stride: 2 pool: AVE }", "changed-setting", "warning", "`pool` AVE"),
        ('type: "ReLU"', 'type: "ELU"', "changed-setting", "warning", "type ELU"),
        (
            'type: "Eltwise"',
            'type: "Eltwise" eltwise_param { operation: MAX }',
            "changed-setting",
            "warning",
            "`operation` MAX",
        ),
        (PROB, layer("Softmax", "conv2", "prob"), "changed-wiring", "warning", "`conv2`"),
        ('bottom: "sum"', 'bottom: "conv2"', "changed-wiring", "warning", "from Convolution"),
        ("[1, 3, 8, 8]", "[1, 3, 16, 16]", "changed-input-size", "error", "trained on"),
    ],
)
def test_each_drift_gets_one_finding(drift, old, new, rule, severity, words):
    assert old in DEPLOY
    (found,) = drift(DEPLOY.replace(old, new))
    assert found.name == rule and words in found.message
    assert found.severity == severity


def test_a_last_layer_without_a_softmax_is_found_renamed(drift):
    (found,) = drift(INPUT + TRUNK.replace('name: "fc"', 'name: "out"'))
    assert (found.name, found.fix.edits[0].text) == ("renamed-layer", '"fc"')


def test_the_input_size_is_an_error_if_weights_depend_on_it_and_else_a_note(drift):
    larger = INPUT.replace("8, 8", "16, 16")
    (found,) = drift(larger + TRUNK)
    assert found.severity == "error" and "`fc` will not load" in found.message
    (found,) = drift(larger + layer("Convolution", "data", "conv1", CONV))
    assert found.severity == "note"


def test_a_solver_stands_for_its_net(drift, tmp_path):
    (tmp_path / "net.prototxt").write_text(TRAIN)
    (found,) = drift(DEPLOY.replace(RELU, ""), 'net: "net.prototxt" base_lr: 0.1 max_iter: 1')
    assert found.name == "missing-layer"


def test_a_training_net_that_cannot_be_read_is_a_usage_error(drift, tmp_path):
    with pytest.raises(UsageError, match="no net to compare with"):
        drift(DEPLOY, "item { id: 1 }")
    with pytest.raises(UsageError, match="cannot read the training net"):
        analysis_of(DEPLOY, against=str(tmp_path / "absent.prototxt"))


def test_layers_that_share_a_name_are_paired_in_order(drift):
    def same_names(text):
        return text.replace('name: "sum"', 'name: "pool"').replace('name: "relu"', 'name: "pool"')

    assert drift(same_names(DEPLOY), same_names(TRAIN)) == []


def test_training_may_reshape_its_input_to_the_deploy_nets(drift):
    clips = layer("Input", "", "clips", "input_param { shape { dim: [1, 9, 8, 8] } }", name="in")
    frames = layer(
        "Reshape", "clips", "data", "reshape_param { shape { dim: [-1, 3, 8, 8] } }", name="r"
    )
    assert drift(DEPLOY, clips + frames + TRUNK) == []
