import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from protolint.cli import main
from protolint.layers.activation import ReLU
from protolint.runtime.export import writing
from protolint.runtime.export.layers.base import FORMS
from tests.runtime.export.models import (
    conv,
    dense,
    detector,
    export,
    forward,
    layer,
    run,
    source,
    write_net,
)
from tests.runtime.nets import assert_close, normal

BODY = (
    conv("data", "conv", 4)
    + layer("ReLU", "conv", "conv", name="relu")
    + layer("Pooling", "conv", "pool", "pooling_param { pool: AVE kernel_size: 2 stride: 2 }")
    + dense("pool", "fc", 5)
)
CLASSIFIER = source() + BODY + layer("Softmax", "fc", "prob")


def signature(values):
    return {value.name: value.shape for value in values}


def failure(folder, capsys, arguments, *flags):
    """The message of an export that must leave the folder as it was."""
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(["export", *arguments, "-o", str(folder / "net.onnx"), *flags]) != 0
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    return capsys.readouterr().err


def test_names_are_kept_and_the_batch_is_open(tmp_path, capsys):
    _, session = export(tmp_path, CLASSIFIER)
    assert signature(session.get_inputs()) == {"data": ["batch", 3, 9, 11]}
    assert signature(session.get_outputs()) == {"prob": ["batch", 5]}
    assert "Largest difference" in capsys.readouterr().out
    assert {node.domain for node in onnx.load(tmp_path / "net.onnx").graph.node} == {""}


@pytest.mark.parametrize("text, size", [(CLASSIFIER, (9, 11)), (detector(), (24, 30))])
def test_opencv_runs_the_model(text, size, tmp_path):
    if int(cv2.__version__.split(".")[0]) < 5:
        pytest.skip("OpenCV 4 reads few operators")
    net, _ = export(tmp_path, text)
    theirs = cv2.dnn.readNetFromONNX(str(tmp_path / "net.onnx"))
    theirs.setInput(normal(2, 3, *size))
    assert_close(theirs.forward(), *forward(net, data=normal(2, 3, *size)).values())


def test_a_batch_that_the_net_spells_out_stays(tmp_path):
    reshape = layer("Reshape", "data", "y", "reshape_param { shape { dim: [4, 6] } }")
    _, session = export(tmp_path, source("data", 4, 2, 3) + reshape)
    assert signature(session.get_inputs()) == {"data": [4, 2, 3]}


def test_inputs_that_must_agree_share_their_batch(tmp_path):
    _, session = export(tmp_path, source("a") + source("b") + layer("Eltwise", "a b", "y"))
    assert {value.shape[0] for value in session.get_inputs() + session.get_outputs()} == {"batch"}


@pytest.mark.parametrize(
    "flags, shape",
    [
        ("--batch 3", [3, 3, 9, 11]),
        ("--size 20x7", ["batch", 3, 20, 7]),
        ("--size any", ["batch", 3, "height", "width"]),
        ("--input data=1,3,32,? --batch 1", [1, 3, 32, "width"]),
    ],
)
def test_other_sizes(flags, shape, tmp_path):
    _, session = export(tmp_path, source() + conv("data", "y", 2), *flags.split())
    assert signature(session.get_inputs()) == {"data": shape}


def test_a_size_of_one_pixel_is_a_placeholder(tmp_path):
    _, session = export(tmp_path, source("data", 1, 3, 1, 1) + conv("data", "y", 2))
    assert signature(session.get_inputs()) == {"data": ["batch", 3, "height", "width"]}


@pytest.mark.parametrize("size", ["any", "20x20"])
def test_a_size_that_the_weights_do_not_allow(size, tmp_path, capsys):
    _, arguments = write_net(tmp_path, CLASSIFIER)
    assert "InnerProduct layer `fc`" in failure(tmp_path, capsys, arguments, "--size", size)


def test_names_that_clash(tmp_path):
    text = (
        source()
        + layer("ReLU", "data", "data", name="same")
        + conv("data", "c/weight", 2, name="c")
        + layer("TanH", "c/weight", "c/weight", name="same")
        + layer("Split", "c/weight", "c/weight_1 caf\udce9", name="same")
        + layer("Dropout", "c/weight_1", "c/weight_1", name="same")
    )
    net, session = export(tmp_path, text)
    onnx.checker.check_model(tmp_path / "net.onnx", full_check=True)
    outputs = run(session, data=normal(1, 3, 9, 11))
    assert outputs.keys() == {"c/weight_1", r"caf\xe9"}
    assert_close(outputs["c/weight_1"], forward(net, data=normal(1, 3, 9, 11))["c/weight_1"])


def test_an_output_that_overwrites_the_input_gets_a_number(tmp_path):
    _, session = export(tmp_path, source() + layer("ReLU", "data", "data", name="relu"))
    assert_close(run(session, data=normal(1, 3, 9, 11))["data_1"], normal(1, 3, 9, 11).clip(0))


def test_a_chosen_blob_is_its_last_value(tmp_path):
    net, session = export(tmp_path, CLASSIFIER, "--blob", "conv", "--blob", "fc")
    forward(net, data=normal(1, 3, 9, 11))
    outputs = run(session, data=normal(1, 3, 9, 11))
    assert list(outputs) == ["conv", "fc"]
    assert_close(outputs["conv"], net.blobs["conv"].data)


def test_a_training_net_needs_no_data(tmp_path, capsys):
    _, (model, *weights) = write_net(tmp_path, CLASSIFIER)
    data = layer("Data", "", "data label", 'data_param { source: "gone" batch_size: 64 }')
    (tmp_path / "net.prototxt").write_text(data + BODY + layer("SoftmaxWithLoss", "fc label", ""))
    assert "--input data=N,C,H,W" in failure(tmp_path, capsys, [model, *weights])
    assert main(["export", model, *weights, "--size", "9x11", "-o", str(tmp_path / "x.onnx")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "x.onnx")
    assert signature(session.get_inputs()) == {"data": ["batch", 3, 9, 11]}
    assert signature(session.get_outputs()) == {"fc": ["batch", 5]}


def test_a_layer_without_a_form(tmp_path, capsys):
    _, arguments = write_net(tmp_path, CLASSIFIER)
    python = layer("Python", "fc", "boxes", 'python_param { module: "rpn" layer: "Boxes" }')
    (tmp_path / "net.prototxt").write_text(CLASSIFIER + python)
    assert ":7: Python layer `boxes` has no ONNX form" in failure(tmp_path, capsys, arguments)
    assert main(["export", *arguments, "--blob", "prob", "-o", str(tmp_path / "net.onnx")]) == 0


def test_a_mismatch_names_the_layer_and_spares_an_earlier_model(tmp_path, capsys, monkeypatch):
    _, arguments = write_net(tmp_path, CLASSIFIER)
    (tmp_path / "net.onnx").write_bytes(b"earlier")
    monkeypatch.setitem(FORMS, ReLU, lambda spec, site: site.x.op("LeakyRelu", alpha=0.01))
    assert "ReLU layer `relu` gives other values" in failure(tmp_path, capsys, arguments)


def test_a_fault_shows_although_nothing_is_detected(tmp_path, capsys, monkeypatch):
    text = detector("confidence_threshold: 2").replace(
        '"Flatten" bottom: "prob"', '"Flatten" bottom: "act"'
    )
    text = text.replace(
        'layer { name: "scores"', layer("ReLU", "prob", "act") + 'layer { name: "scores"'
    )
    _, arguments = write_net(tmp_path, text)
    monkeypatch.setitem(FORMS, ReLU, lambda spec, site: site.x * 0.5)
    assert "ReLU layer `act` gives other values" in failure(tmp_path, capsys, arguments)


def test_rounding_that_breaks_ties_is_no_mismatch(tmp_path, capsys):
    """The sign of log(exp(x)) - x is a matter of rounding alone."""
    text = (
        source()
        + layer("Exp", "data", "up")
        + layer("Log", "up", "down")
        + layer("Eltwise", "down data", "noise", "eltwise_param { coeff: [1, -1] }")
        + layer("Threshold", "noise", "signs")
    )
    export(tmp_path, text)
    assert "That is rounding" in capsys.readouterr().out


def test_large_weights_go_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "EMBEDDED_BYTES", 1000)
    net, session = export(tmp_path, CLASSIFIER)
    assert {path.name for path in tmp_path.glob("*onnx*")} == {"net.onnx", "net.onnx.data"}
    assert (tmp_path / "net.onnx").stat().st_size < net.params["fc"][0].data.nbytes
    x = normal(1, 3, 9, 11)
    assert_close(run(session, data=x)["prob"], forward(net, data=x)["prob"])


def test_the_weights_are_not_written_over(tmp_path, capsys):
    _, arguments = write_net(tmp_path, CLASSIFIER)
    assert "one of this command's inputs" in failure(
        tmp_path, capsys, arguments, "-o", arguments[2]
    )


def test_parameters_given_by_hand(tmp_path, capsys):
    """As the colorization net's cluster centres are."""
    _, arguments = write_net(tmp_path, source())
    text = layer("Scale", "data", "hot") + conv("hot", "ab", 2, "kernel_size: 1")
    (tmp_path / "net.prototxt").write_text(source() + text + layer("Silence", "ab", ""))
    assert "no weights for `hot` and `ab`" in failure(tmp_path, capsys, arguments)
    np.save(tmp_path / "points.npy", normal(3, 2))
    flags = ["--param", "hot=2.5", "--param", f"ab={tmp_path / 'points.npy'}"]
    assert main(["export", *arguments, *flags, "-o", str(tmp_path / "net.onnx")]) == 0
    x = normal(1, 3, 9, 11)
    found = run(onnxruntime.InferenceSession(tmp_path / "net.onnx"), data=x)["ab"]
    assert_close(found, np.einsum("nchw,co->nohw", 2.5 * x, normal(3, 2)))


@pytest.mark.parametrize("flags, start", [([], 5), (["--align-crops"], 0)])
def test_crops_that_state_no_offset(flags, start, tmp_path, capsys):
    """Averaging a ramp down and interpolating it up again keeps it, where the crop lines up."""
    up = "convolution_param { num_output: 1 kernel_size: 4 stride: 2 bias_term: false }"
    (tmp_path / "net.prototxt").write_text(
        source("data", 1, 1, 16, 16)
        + conv("data", "padded", 1, "kernel_size: 1 pad: 4")
        + layer("Pooling", "padded", "pool", "pooling_param { pool: AVE kernel_size: 2 stride: 2 }")
        + layer("Deconvolution", "pool", "up", up)
        + layer("Crop", "up data", "y")
    )
    np.save(tmp_path / "up.npy", np.outer(*[[0.25, 0.75, 0.75, 0.25]] * 2))
    params = ["--param", "padded=1", "--param", f"up={tmp_path / 'up.npy'}", *flags]
    assert main(["export", str(tmp_path / "net.prototxt"), *params, "-o", str(tmp_path / "m")]) == 0
    assert ("--align-crops" in capsys.readouterr().err) == (not flags)
    ramp = np.arange(256, dtype="f4").reshape(1, 1, 16, 16)
    y = run(onnxruntime.InferenceSession(tmp_path / "m"), data=ramp)["y"]
    assert_close(y[0, 0, start:, start:][1:9, 1:9], ramp[0, 0, 1:9, 1:9])
