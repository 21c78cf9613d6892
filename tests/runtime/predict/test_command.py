import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from protolint.cli import main
from protolint.runtime.formats.blob_files import mean_chunks, write_chunks
from tests.helpers import layer
from tests.runtime.export.models import conv, dense, detector, forward, source, write_net
from tests.runtime.nets import assert_close, normal

BODY = conv("data", "conv", 4) + layer("TanH", "conv", "conv", name="tanh") + dense("conv", "fc", 3)
CLASSIFIER = source("data", 10, 3, 8, 8) + BODY + layer("Softmax", "fc", "prob")
SCORING = layer("Accuracy", "fc label", "accuracy") + layer("SoftmaxWithLoss", "fc label", "loss")


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def predict(capsys):
    """Runs the command on net.prototxt, and returns what it printed."""

    def run(*flags, status=0):
        assert main(["predict", "net.prototxt", "--weights", "net.caffemodel", *flags]) == status
        return capsys.readouterr()

    return run


def net_of(text):
    return write_net(Path(), text)[0]


def picture(name, height, width):
    """Writes an image, and returns its BGR pixels as (height, width, 3)."""
    pixels = np.random.default_rng(list(name.encode())).integers(0, 256, (height, width, 3), "u1")
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(cv2.imencode(".png", pixels)[1])
    return pixels


def test_preprocessing_equals_blob_from_image(predict):
    net, pixels = net_of(CLASSIFIER), picture("图 1.png", 13, 20)
    Path("labels.txt").write_bytes("\ufeffcat\r\n狗\r\nowl \x1b[2J\r\n\r\n".encode())
    flags = ["图 1.png", "--mean", "104,117,123", "--scale", "1/64", "--rgb", "--labels=labels.txt"]
    (entry,) = json.loads(predict(*flags, "--json", "--save", "data").out)
    blob = cv2.dnn.blobFromImage(pixels, 1 / 64, (8, 8), (104, 117, 123), swapRB=True)
    assert_close(np.load("data.npy"), blob)
    scores, found = forward(net, data=blob)["prob"][0], entry["outputs"]["prob"]["classes"]
    assert [x["class"] for x in found] == np.argsort(-scores).tolist()
    assert {x["class"]: x["label"] for x in found} == {0: "cat", 1: "狗", 2: "owl \x1b[2J"}
    table = predict(*flags).out
    assert f"{scores.max():.4f}" in table.splitlines()[2]
    assert "\x1b" not in table


def test_folders_and_arrays_are_saved_in_order(predict):
    net = net_of(CLASSIFIER)
    images = [picture(f"in/{name}.png", 8, 8).transpose(2, 0, 1) for name in "ab"]
    Path("in/notes.txt").touch()
    np.save("many.npy", normal(70, 3, 8, 8))
    np.save("one.npy", normal(3, 8, 8).astype(float))
    entries = json.loads(predict("in", "many.npy", "one.npy", "--json", "--save=conv=o/c.npy").out)
    assert [x["input"] for x in entries[1:4]] == [
        str(Path("in/b.png")),
        "many.npy[0]",
        "many.npy[1]",
    ]
    forward(net, data=np.concatenate([images, normal(70, 3, 8, 8), [normal(3, 8, 8)]]))
    assert_close(np.load("o/c.npy"), net.blobs["conv"].data)


def test_each_image_at_its_own_size(predict):
    net = net_of(source() + conv("data", "y", 2))
    images = [picture("a.png", 5, 7), picture("b.png", 12, 4)]
    assert "y: (1, 2, 12, 4) from" in predict("a.png", "b.png", "--size=any", "--save=y").out
    for index, image in enumerate(images):
        expected = forward(net, data=image.transpose(2, 0, 1)[None])["y"]
        assert_close(np.load(f"y-{index}.npy"), expected)


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
def test_a_training_net_without_its_data(phase, predict):
    net, pixels = net_of(CLASSIFIER), picture("a.png", 30, 30)
    mean = normal(3, 11, 11)
    write_chunks(Path("mean.binaryproto"), mean_chunks(mean))
    fields = f"""include {{ phase: {phase} }} data_param {{ source: "gone" batch_size: 50 }}
        transform_param {{ crop_size: 8 mirror: true scale: 0.01 mean_file: "mean.binaryproto" }}"""
    Path("net.prototxt").write_text(layer("Data", "", "data label", fields) + BODY + SCORING)
    (entry,) = json.loads(predict("a.png", "--json").out)
    blob = ((cv2.resize(pixels, (11, 11)).transpose(2, 0, 1) - mean) * 0.01)[None, :, 1:9, 1:9]
    scores = [x["score"] for x in entry["outputs"].pop("fc")["classes"]]
    assert_close(np.array(scores), np.sort(forward(net, data=blob)["prob"][0])[::-1])
    assert not entry["outputs"]


def test_a_training_net_gives_what_its_data_layer_would(predict):
    picture("set/0/a.png", 12, 10)
    assert main(["dataset", "set", "db", "--gray"]) == 0
    fields = """data_param { source: "db" backend: LMDB batch_size: 1 }
        transform_param { crop_size: 8 mean_value: 99 scale: 0.02 }"""
    net = net_of(layer("Data", "", "data label", fields) + BODY + SCORING)
    predict("set/0/a.png", "--save", "fc")
    assert_close(np.load("fc.npy"), net.forward(["fc"])["fc"])


def test_detections(predict):
    net = net_of(detector())
    images = [picture(name, 48, 90) for name in ("a/x.png", "b/x.png")]
    items = (f'item {{ name: "n{i}" label: {i} display_name: "thing {i}" }}' for i in (2, 0, 1))
    Path("map.prototxt").write_text("\n".join(items))
    flags = [
        "--scale=0.01",
        "--labels=map.prototxt",
        "--threshold=0.6",
        "--draw=out",
        "--save=boxes",
    ]
    entries = json.loads(predict("a", "b", "--json", *flags).out)
    expected = forward(net, data=cv2.dnn.blobFromImages(images, 0.01, (30, 24)))["boxes"]
    assert_close(np.load("boxes.npy"), expected)
    rows = [row for row in expected[0, 0] if row[0] == 1 and row[2] >= 0.6]
    best, found = max(rows, key=lambda row: row[2]), entries[1]["outputs"]["boxes"]["detections"]
    assert len(found) == len(rows)
    assert found[0]["label"] == f"thing {best[1]:.0f}"
    assert found[0]["pixels"] == np.rint(best[3:].clip(0, 1) * (90, 48, 90, 48)).tolist()
    drawn = cv2.imread("out/1-x.png")
    assert drawn.shape == images[1].shape
    assert (drawn != images[1]).any()
    assert "nothing with a score of 2 or more" in predict("a", "--threshold=2").out


@pytest.mark.parametrize(
    "layers",
    [
        layer("BatchNorm", "data", "y", "batch_norm_param { use_global_stats: false }"),
        layer("Reshape", "data", "y", "reshape_param { shape { dim: [4, 3, 64] } }"),
    ],
)
def test_an_image_does_not_depend_on_its_company(layers, predict):
    net_of(source("data", 4, 3, 8, 8) + layers)
    picture("a.png", 8, 8), picture("b.png", 8, 8)
    predict("b.png", "--save", "y=alone.npy")
    predict("a.png", "b.png", "--save", "y=both.npy")
    assert_close(np.load("both.npy")[1:], np.load("alone.npy"))


def test_rows_for_an_input_padded_to_four_axes(predict):
    net = net_of(source("data", 1, 6, 1, 1) + dense("data", "y", 1))
    np.save("x.npy", normal(5, 6))
    predict("x.npy", "--save", "y")
    assert_close(np.load("y.npy"), forward(net, data=normal(5, 6)[..., None, None])["y"])


def test_a_second_input(predict):
    net_of(source("a", 1, 4) + source("b", 1, 4) + layer("Eltwise", "a b", "sum"))
    np.save("x.npy", normal(2, 4))
    assert "--feed BLOB=FILE.npy" in predict("x.npy", status=2).err
    predict("x.npy", "--feed", "b=x.npy", "--save", "sum")
    assert_close(np.load("sum.npy"), 2 * normal(2, 4))


def test_an_output_with_no_rows(predict):
    net_of(source("a", 2, 4) + source("keep", 2) + layer("Filter", "a keep", "kept"))
    np.save("x.npy", normal(2, 4))
    np.save("none.npy", np.zeros(2))
    (entry,) = json.loads(predict("x.npy", "--feed", "keep=none.npy", "--json").out)
    nothing = {"shape": [0, 4], "min": None, "max": None, "mean": None, "values": []}
    assert entry["outputs"] == {"kept": nothing}


def test_a_regression_beside_probabilities_is_no_class(predict):
    net_of(CLASSIFIER + dense("conv", "box", 4))
    picture("a.png", 8, 8)
    outputs = json.loads(predict("a.png", "--json").out)[0]["outputs"]
    assert "classes" in outputs["prob"]
    assert "classes" not in outputs["box"]
    assert len(outputs["box"]["values"]) == 4


def test_a_damaged_file_among_others(predict):
    net_of(CLASSIFIER)
    picture("in/b.png", 8, 8)
    Path("in/a.jpg").write_bytes(b"<html>")
    out, err = predict("in", status=1)
    assert "b.png" in out
    assert "a.jpg is not an image" in err


@pytest.mark.parametrize(
    "edit, flags, status, message",
    [
        (('name: "fc"', 'name: "fc8"'), [], 1, "no weights for `fc8`; it does have some for `fc`"),
        (("num_output: 3", "num_output: 7"), [], 1, "InnerProduct layer `fc` has a weight"),
        (('"TanH"', '"Mystery"'), [], 1, "Mystery layer `tanh` cannot be run"),
        (None, ["--size", "9"], 1, "a.png gives an input of (1, 3, 9, 9)"),
        (None, ["--mean", "1,2"], 1, "has 3 channels, but the mean has 2"),
        (None, ["--save", "prop"], 2, "did you mean `prob`?"),
        (None, ["--save", "tanh"], 2, "the layer of that name writes `conv`"),
        (None, ["--save", "fc=a.png"], 2, "one of this command's inputs"),
        (None, ["--mean", "hwc.npy", "--save", "fc=hwc.npy"], 2, "one of this command's inputs"),
        (None, ["--param", "fc=hwc.npy,0", "--save", "fc=hwc.npy"], 2, "this command's inputs"),
        (None, ["--save", "fc=x.npy", "--save", "conv=x.npy"], 2, "would be written twice"),
        (None, ["--labels", "net.prototxt"], 2, "has 5 labels, but `prob` has 3 classes"),
        (None, ["--draw", "out"], 2, "needs a net with a DetectionOutput layer"),
        (None, ["hwc.npy"], 1, "with the channels before the height"),
        (None, ["gone.png"], 2, "cannot find gone.png"),
    ],
)
def test_mistakes(edit, flags, status, message, predict):
    net_of(CLASSIFIER)
    picture("a.png", 8, 8)
    np.save("hwc.npy", normal(8, 8, 3))
    Path("net.prototxt").write_text(CLASSIFIER.replace(*edit or ("", "")))
    assert message in predict("a.png", *flags, status=status).err
