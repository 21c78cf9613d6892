"""Lessons from public nets: one slip gives one finding, and a right net gives none."""

import pytest

from tests.helpers import analysis_of, layer
from tests.rules.nets import TEST, TRAIN, dense, found_in, images, loss, net, solver

FC = dense("data", "fc")
HIDDEN = dense("data", "hidden")


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (
            net("...", HIDDEN.replace('top: "hidden"', ""), dense("hidden", "fc")),
            "wrong-blob-count",
        ),
        (net("...", HIDDEN, dense("", "fc"), loss("fc")), "wrong-blob-count"),
        (
            net("...", FC.replace('top: "fc"', "top:\n").replace("fc", "a"), loss("fc")),
            "invalid-syntax",
        ),
        (net(images(TRAIN), images(TRAIN), FC, loss("fc")), "duplicate-top"),
        (solver("base_lr: 0,01"), "invalid-syntax"),
        (solver("type: ADAM momentum: 0.9"), "wrong-type"),
        ('layer { type: "Input" top: "a" input_param { shape: [1, 3] } }', "wrong-type"),
    ],
    ids=["top", "bottom", "top value", "two tops", "comma", "enum", "list"],
)
def test_one_slip_gives_one_finding(text, rule):
    assert found_in(text) == [f"error {rule}"]


@pytest.mark.parametrize(
    ("path", "severity"),
    [("train.prototxt", "note"), ("train_val.prototxt", "error"), ("net.prototxt", "error")],
)
def test_a_phase_without_data_is_excused_by_the_name_of_the_file(path, severity):
    text = net(images(TRAIN), FC, layer("Accuracy", "fc label", "accuracy", TEST), loss("fc"))
    assert set(found_in(text, path=path)) == {f"{severity} unknown-bottom"}


def test_a_phase_with_data_is_never_excused():
    accuracy = layer("Accuracy", "fc labels", "accuracy", TEST)
    text = net(images(TRAIN), images(TEST), FC, accuracy, loss("fc"))
    assert found_in(text, path="train.prototxt") == ["error unknown-bottom"]


def test_a_longer_name_is_a_layer_of_its_own_and_no_slip():
    text = 'layers { type: WINDOW_SEG_DATA top: "a" } layers { type: WINDOW_SEG_DATA top: "b" }'
    assert found_in(text) == ["warning custom-layer-type"]


def test_enet_divides_the_size_of_its_labels():
    block = 'source: "a" batch_size: 1 new_height: 16 new_width: 16 label_divide_factor: 8'
    source = layer("DenseImageData", "", "data label", f"dense_image_data_param {{ {block} }}")
    pool = layer("Pooling", "data", "small", "pooling_param { kernel_size: 8 stride: 8 }")
    assert found_in(net(source, pool, loss("small"))) == ["note needs-fork"]


@pytest.mark.parametrize("path", ["mean.npy", r"data\train.binaryproto"])
def test_a_mean_file_is_judged_by_its_name(path):
    assert found_in(images("", f'mean_file: "{path}"')) == ["warning unreadable-path"]


@pytest.mark.parametrize(
    ("text", "word"),
    [
        (solver("", 'layers { type: RELU bottom: "a" top: "a" }'), "inside a solver"),
        (solver(r'snapshot_prefix: "models\train"'), "backslash"),
        (solver("optimizer: 'Adam'"), "`type`"),
        (solver("display: 2 -- often"), "`#`"),
        ('net: "" base_lr: 1 layer { type: "ReLU" top: "a" }', "`net_param { }`"),
        (net("...", layer("Dense", "data", "fc")), "InnerProduct"),
        (net("...", layer("ReLU", "data", "a", "param ( lr_mult: 1 )")), "`( )`"),
        (net("...", layer("ReLU", "data", "a", "input: 'data'")), "`bottom`"),
    ],
    ids=lambda value: value[-16:],
)
def test_the_advice_names_the_cause(text, word):
    assert any(word in f"{found.message} {found.help}" for found in analysis_of(text).diagnostics)


def test_training_stops_on_old_layers_inside_a_solver():
    text = solver("", 'layers { type: RELU bottom: "a" top: "a" }')
    assert found_in(text, from_scratch=True) == ["error legacy-inline-net"]
