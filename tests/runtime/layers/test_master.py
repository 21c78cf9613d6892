"""What the Caffe 1.0 binary lacks, gets wrong or does not check, and so is in no recording."""

import numpy as np
import pytest

from protolint.errors import ProtolintError
from protolint.schema.binary import binary_class
from tests.runtime import naive
from tests.runtime.gradient_check import check_gradients
from tests.runtime.nets import assert_close, normal, open_net, run_layer
from tests.runtime.oracle.builder import POSITIVE, Builder, single_layer


def test_swish():
    x, fields = normal(2, 3, 4, 5) * 30, {"swish_param": {"beta": 1.5}}
    assert_close(run_layer("Swish", x, **fields), x / (1 + np.exp(-1.5 * x.astype(float))))
    check_gradients(single_layer("Swish", (2, 3, 4), **fields))


def test_the_gradients_of_random_layers():
    check_gradients(single_layer("Dropout", (2, 3, 4, 5)))
    for phase in ("TRAIN", "TEST"):
        net = Builder()
        net.phase, fields = phase, {"pool": "STOCHASTIC", "kernel_size": 3, "stride": 2}
        net.add("Pooling", net.input([2, 3, 6, 5], POSITIVE), pooling_param=fields)
        check_gradients(net.case())


def test_clip():
    fields = {"clip_param": {"min": -0.5, "max": 1}}
    assert run_layer("Clip", [-2, -0.5, 0.25, 3], **fields).tolist() == [-0.5, -0.5, 0.25, 1]
    check_gradients(single_layer("Clip", (2, 3, 4), **fields))


@pytest.mark.parametrize("method", ["MAX", "AVE"])
@pytest.mark.parametrize("rounding", [{"round_mode": "FLOOR"}, {"ceil_mode": False}])
@pytest.mark.parametrize(("kernel", "stride", "pad"), [(2, 2, 0), (3, 2, 1), (3, 3, 0), (2, 3, 1)])
def test_pooling_that_rounds_down(method, rounding, kernel, stride, pad):
    x = normal(2, 3, 7, 10)
    fields = {"pool": method, "kernel_size": kernel, "stride": stride, "pad": pad, **rounding}
    expected = naive.floor_pooling(x, method, kernel, stride, pad)
    assert_close(run_layer("Pooling", x, pooling_param=fields), expected)
    check_gradients(single_layer("Pooling", x.shape, pooling_param=fields))


@pytest.mark.parametrize("kernel_name", ["auto", "im2col"])
@pytest.mark.parametrize(
    ("channels", "kernel", "stride", "pad", "dilation", "group"),
    [(32, 3, 1, 1, 1, 1), (32, 5, 1, 2, 1, 2), (3, 7, 2, 3, 1, 1), (16, 3, 2, 2, 2, 16)],
)
def test_convolution(kernel_name, channels, kernel, stride, pad, dilation, group):
    x = normal(3, channels, 17, 14)
    params = normal(32, channels // group, kernel, kernel), normal(32)
    fields = {"kernel_size": kernel, "stride": stride, "pad": pad, "dilation": dilation}
    fields |= {"num_output": 32, "group": group}
    options = {"convolution": kernel_name}
    top = run_layer("Convolution", x, params=params, options=options, convolution_param=fields)
    assert_close(top, naive.convolution(x, *params, stride, pad, dilation, group))


@pytest.mark.parametrize(
    ("scores", "top_k", "expected"),
    [([1, 1, 0], 1, 0), ([1, 1, 0], 2, 1), ([1, 1, 1], 2, 0), ([0, np.nan, 0], 1, 0)],
)
def test_a_tie_or_a_nan_counts_against_the_true_class(scores, top_k, expected):
    assert run_layer("Accuracy", [scores], [1], accuracy_param={"top_k": top_k}) == expected


@pytest.mark.parametrize("type", ["Accuracy", "SoftmaxWithLoss"])
def test_all_labels_ignored(type):
    block = "accuracy_param" if type == "Accuracy" else "loss_param"
    assert run_layer(type, normal(2, 3), [9, 9], **{block: {"ignore_label": 9}}) == 0


def test_softmax_of_huge_scores():
    scores = [[1000, 999, -1000], [-1000, -1000, -np.inf]]
    assert_close(run_layer("Softmax", scores), [[0.731059, 0.268941, 0], [0.5, 0.5, 0]])
    assert run_layer("SoftmaxWithLoss", scores[:1], [2]) == pytest.approx(87.3365)


def test_the_second_top_of_an_infogain_loss_has_the_probabilities():
    x = normal(2, 3, 4, 5)
    _, top = run_layer(
        "InfogainLoss", x, np.zeros((2, 4, 5)), np.eye(3), tops=2, loss_weight=[1, 0]
    )
    assert_close(top, np.exp(x) / np.exp(x).sum(1, keepdims=True))


@pytest.mark.parametrize("label", [3, -1, np.nan, 1e30])
@pytest.mark.parametrize(
    "type", ["SoftmaxWithLoss", "Accuracy", "HingeLoss", "MultinomialLogisticLoss"]
)
def test_a_label_out_of_range_is_named(type, label):
    with pytest.raises(ProtolintError) as error:
        run_layer(type, normal(2, 3), [0, label])
    assert f"`{type.lower()}0` got the label {label:g}, but its 3 classes" in str(error.value)


def test_an_index_out_of_range_is_named():
    with pytest.raises(ProtolintError, match="index 5, but its 5 rows"):
        run_layer("Embed", [5], embed_param={"input_dim": 5, "num_output": 2})
    with pytest.raises(ProtolintError, match="index 2, but its 2 items"):
        run_layer("BatchReindex", normal(2, 3), [2])


@pytest.mark.parametrize("power", [1, 2])
def test_hinge_loss_of_more_scores_than_fit_the_cache(power):
    scores, labels = normal(700, 300), np.arange(700) % 300
    signs = np.where(np.arange(300) == labels[:, None], -1, 1)
    loss = run_layer("HingeLoss", scores, labels, hinge_loss_param={"norm": f"L{power}"})
    assert_close(loss, (np.maximum(1 + signs * scores, 0) ** power).sum() / 700)


def test_contrastive_loss_of_more_pairs_than_fit_the_cache():
    (a, b), similar = normal(2, 700, 300), np.arange(700) % 3 == 0
    distances = np.linalg.norm(a - b, axis=1)
    loss = run_layer("ContrastiveLoss", a, b, similar, contrastive_loss_param={"margin": 25})
    assert_close(loss, np.mean(np.where(similar, distances, (25 - distances).clip(0)) ** 2) / 2)


def test_embed_with_long_rows():
    net = Builder()
    net.add("Embed", net.labels([9], 2), embed_param={"input_dim": 2, "num_output": 300})
    check_gradients(net.case())


def test_infogain_matrix_from_a_file(tmp_path):
    path = tmp_path / "matrix.binaryproto"
    blob = binary_class("BlobProto")(shape={"dim": [2, 2]}, data=[1, 0.5, 0, 2])
    path.write_bytes(blob.SerializeToString())
    fields = {"infogain_loss_param": {"source": path.as_posix()}}
    loss = run_layer("InfogainLoss", np.log([[0.25, 0.75]]), [0], **fields)
    assert loss == pytest.approx(-np.log(0.25) - 0.5 * np.log(0.75))
    with pytest.raises(ProtolintError, match="needs 9 values, not 4"):
        run_layer("InfogainLoss", normal(1, 3), [0], **fields)


def test_filter_may_keep_nothing():
    assert run_layer("Filter", normal(2, 3), [0, 0]).shape == (0, 3)


def test_a_parameter_layers_gradient_accumulates():
    net = open_net(
        'layer { name: "p" type: "Parameter" top: "p" loss_weight: 2'
        " parameter_param { shape { dim: 3 } } }"
    )
    for _ in range(2):
        net.forward()
        net.backward()
    assert net.params["p"][0].diff.tolist() == [4, 4, 4]


@pytest.mark.parametrize("type", ["Power", "BNLL", "MVN"])
def test_gradients_are_right_in_place_where_caffes_are_not(type):
    net = Builder()
    blob = net.add("TanH", net.input([2, 3, 2, 2]))
    net.add(type, blob, [blob], power_param={"power": 3, "shift": 0.5})
    check_gradients(net.case())


def test_an_lstm_starts_afresh_when_its_streams_change():
    fields = {"num_output": 4, "weight_filler": {"type": "gaussian"}}
    text = single_layer("LSTM", (3, 2, 5), (3, 2), recurrent_param=fields)["net"]
    used, fresh = open_net(text, seed=1), open_net(text, seed=1)
    used.forward(in0=normal(3, 2, 5), in1=np.ones((3, 2)))
    tops = []
    for net in (used, fresh):
        net.blobs["in0"].reshape(3, 1, 5)
        net.blobs["in1"].reshape(3, 1)
        tops.append(net.forward(in0=normal(3, 1, 5), in1=np.ones((3, 1)))["lstm0"])
    assert_close(*tops)
