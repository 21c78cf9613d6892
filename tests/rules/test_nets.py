"""Relatives of the examples on the rule pages, and near misses that must stay quiet."""

from pathlib import Path

import pytest

from tests.helpers import layer
from tests.rules.fixing import assert_fixes_converge
from tests.rules.nets import TEST, TRAIN, dense, found_in, images, loss, net

FC = dense("data", "fc")
FROZEN = "param { lr_mult: 0 } param { lr_mult: 0 }"
ACCURACY = layer("Accuracy", "fc label", "accuracy", TEST)
POOL = "pooling_param { kernel_size: 2 stride: 2 }"
SHARED = 'param { name: "w" } param { name: "b" }'
PYTHON = 'python_param { module: "m" layer: "L" }'
WINDOWS = 'window_data_param { source: "w.txt" batch_size: 2 }'
ONE = dense("data", "fc", outputs=1)
SIGMOID_LOSS = "SigmoidCrossEntropyLoss"


def stats(value, fields=""):
    return layer(
        "BatchNorm", "data", "bn", f"batch_norm_param {{ use_global_stats: {value} }} {fields}"
    )


def pair(train, test):
    return [images(TRAIN, train), images(TEST, test), FC, loss("fc")]


# Each net but those with images starts with a data layer.
MISTAKES = {
    "warning doubled-activation": [
        [ONE, layer("Sigmoid", "fc", "p"), loss("p", kind=SIGMOID_LOSS)],
        [FC, layer("Softmax", "fc", "p"), layer("Flatten", "p", "f"), loss("f")],
        [FC, layer("Softmax", "fc", "p"), layer("Softmax", "p", "q")],
    ],
    "warning activation-before-loss": [
        [FC, layer("Sigmoid", "fc", "p"), loss("p")],
        [FC, layer("TanH", "fc", "p"), loss("p")],
        [FC, layer("Dropout", "fc", "p"), loss("p")],
        [ONE, layer("ReLU", "fc", "p"), loss("p", kind=SIGMOID_LOSS)],
    ],
    "warning constant-result": [
        [ONE, layer("Softmax", "fc", "p")],
        [ONE, ACCURACY, loss("fc", kind=SIGMOID_LOSS)],
        [FC, layer("Accuracy", "fc label", "a", "accuracy_param { top_k: 10 }"), loss("fc")],
        [FC, layer("EuclideanLoss", "fc fc", "loss")],
    ],
    "warning label-reaches-prediction": [
        [
            FC,
            layer("Reshape", "label", "l", "reshape_param { shape { dim: [8, 1] } }"),
            layer("Concat", "fc l", "both"),
            "...",
        ],
    ],
    "warning no-loss": [
        [FC, loss("fc", "loss_weight: -1")],
        [layer("Dropout", "data", "data", TRAIN, name="drop"), FC, loss("fc", TEST)],
        [images(TRAIN), images(TEST), FC, layer("Softmax", "fc", "p")],
        [images(TRAIN), images(TEST), FC, layer("Python", "fc label", "loss", PYTHON)],
    ],
    "warning nothing-learns": [[FC, loss("fc", "propagate_down: [false, false]")]],
    "warning dead-branch": [
        [
            FC,
            dense("data", "side"),
            layer("BatchNorm", "side", "bn"),
            layer("Scale", "bn", "s"),
            loss("fc"),
        ],
        [FC, dense("fc", "side"), layer("Accuracy", "side label", "a", TEST), loss("fc")],
    ],
    "warning bypassed-layer": [
        [layer("Pooling", "data", "pool", POOL), FC, loss("fc")],
        [layer("BatchNorm", "data", "bn"), layer("Scale", "bn", "s"), FC, loss("fc")],
        [FC, dense("fc", "b"), layer("Eltwise", "fc b", "sum"), dense("b", "out"), loss("out")],
        [FC, layer("ReLU", "fc", "relu"), dense("fc", "out")],
    ],
    "error impossible-gradient": [[FC, layer("Threshold", "fc", "t"), "..."]],
    "note global-stats-in-training": [[stats("true"), "..."]],
    "warning batch-stats-in-testing": [[stats("false"), dense("bn", "fc"), ACCURACY, loss("fc")]],
    "warning window-outside-input": [
        [
            layer(
                "Convolution",
                "data",
                "c",
                "convolution_param { num_output: 2 kernel_size: 9 stride: 2 }",
            )
        ],
    ],
    "warning ignored-block": [
        [FC, layer("Accuracy", "fc label", "a", "loss_param { ignore_label: 255 }")],
        [layer("Pooling", "data", "p", POOL + " convolution_param { pad: 1 }")],
    ],
    "warning ignored-field": [
        [
            layer(
                "WindowData", "", "a b", f"{WINDOWS} transform_param {{ crop_size: 8 scale: 0.5 }}"
            )
        ],
        [layer("Scale", "data", "s", "scale_param { bias_filler { value: 0 } }")],
        [layer("Eltwise", "data data", "e", "eltwise_param { operation: MAX coeff: [1, -1] }")],
    ],
    "warning phase-without-include": [
        [layer("Dropout", "data", "d", "phase: TRAIN"), dense("d", "fc"), ACCURACY, loss("fc")],
    ],
    "warning preprocessing-differs": [
        pair("mean_value: [104, 117, 123]", "mean_value: [123, 117, 104]"),
        pair('mean_file: "mean.binaryproto"', ""),
    ],
    "note preprocessing-differs": [pair('mean_file: "a"', 'mean_file: "b"')],
    "warning suspicious-transform": [[images("", "scale: 0.00390625 mean_value: 0.5")]],
    "warning misaligned-labels": [
        [
            images("", tops="data unused", block="shuffle: true"),
            images("", tops="target unused2"),
            layer("ReLU", "data", "fc"),
            layer("EuclideanLoss", "fc target", "loss"),
        ],
    ],
    "error unshareable-weights": [
        pair("crop_size: 8", "crop_size: 10"),
        [
            dense("data", "fc", fields=TRAIN),
            dense("data", "fc", "bias_term: false", TEST),
            loss("fc"),
        ],
    ],
    "warning phases-disagree": [
        [
            layer("Pooling", "data", "p", f"{POOL} {TRAIN}"),
            layer("Pooling", "data", "p", f"{POOL.replace('{', '{ pool: AVE')} {TEST}"),
            "...",
        ],
    ],
    "warning untrained-test-layer": [
        [
            dense("data", "fc", fields=TRAIN),
            dense("data", "fc", fields=TEST, name="fc_test"),
            loss("fc"),
        ],
    ],
}

NEAR_MISSES = {
    "ReLU before pooling before the loss": [
        layer(
            "Convolution",
            "data",
            "c",
            'convolution_param { num_output: 4 kernel_size: 1 weight_filler { type: "msra" } }',
        ),
        layer("ReLU", "c", "r"),
        layer("Pooling", "r", "p", "pooling_param { global_pooling: true }"),
        loss("p"),
    ],
    "leaky ReLU before the loss": [
        FC,
        layer("ReLU", "fc", "r", "relu_param { negative_slope: 0.1 }"),
        loss("r"),
    ],
    "Sigmoid before a Euclidean loss": [
        ONE,
        layer("Sigmoid", "fc", "p"),
        loss("p", kind="EuclideanLoss"),
    ],
    "Softmax before a multinomial loss": [
        FC,
        layer("Softmax", "fc", "p"),
        loss("p", kind="MultinomialLogisticLoss"),
    ],
    "an autoencoder": [dense("data", "fc", outputs=192), layer("EuclideanLoss", "fc data", "loss")],
    "a margin made in Python": [FC, layer("Python", "fc label", "m", PYTHON), "..."],
    "a second loss with weight 0": [
        FC,
        dense("data", "aux"),
        loss("aux", "loss_weight: 0", name="l2"),
        loss("fc"),
    ],
    "a silenced branch": [
        FC,
        dense("data", "aux"),
        layer("Silence", "aux", "", name="s"),
        loss("fc"),
    ],
    "a frozen trunk": [dense("data", "a", fields=FROZEN), "..."],
    "a step that only tests read": [
        FC,
        layer("Sigmoid", "fc", "p"),
        layer("Accuracy", "p label", "a", TEST),
        loss("fc"),
    ],
    "a twin that shares trained weights": [
        dense("data", "fc", fields=SHARED),
        dense("data", "b", fields=SHARED),
        loss("fc"),
    ],
    "a branch for a stage": [FC, dense("fc", "b", fields='include { stage: "deep" }'), loss("fc")],
    "batch statistics in a file for training only": [stats("false"), "..."],
    "layers without weights under one name": [
        layer("ReLU", "data", "a", name="r"),
        layer("ReLU", "a", "b", name="r"),
    ],
    "a block that changes nothing": [layer("ReLU", "data", "r", "dropout_param { }")],
    "augmentation in training only": pair(
        "mirror: true crop_size: 8 scale: 0.00390625", "crop_size: 8 scale: 0.0039"
    ),
    "one mean for every channel": pair("mean_value: 128", "mean_value: [128, 128, 128]"),
    "a fixed scaling in tests only": [
        FC,
        layer("Scale", "fc", "s", "scale_param { filler { value: 2 } } " + TEST),
        loss("fc"),
    ],
    "a window that overhangs": [
        layer("Pooling", "data", "p", "pooling_param { kernel_size: 3 stride: 2 }")
    ],
}


def text_of(lines):
    return net(*lines) if "ImageData" in lines[0] else net("...", *lines)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("expected", "lines"), [(key, lines) for key, nets in MISTAKES.items() for lines in nets]
)
def test_a_mistake_gets_its_finding_and_no_other(expected, lines):
    assert found_in(text_of(lines)) == [expected]
    Path("net.prototxt").write_text(text_of(lines))
    assert_fixes_converge("net.prototxt")


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_quiet(name):
    assert found_in(text_of(NEAR_MISSES[name]), from_scratch=True) == []


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("global-stats-in-training", [stats("true"), "..."]),
        ("nothing-learns", [dense("data", "fc", fields=FROZEN), loss("fc")]),
        ("no-loss", [FC, loss("fc", "loss_weight: 0")]),
        (
            "extreme-dropout",
            [layer("Dropout", "data", "d", "dropout_param { dropout_ratio: 1 }"), "..."],
        ),
    ],
)
def test_a_net_that_cannot_learn_is_stopped(name, lines):
    assert found_in(text_of(lines), from_scratch=True) == [f"error {name}"]


def test_a_mistyped_bottom_does_not_also_make_a_dead_branch():
    assert found_in(net("...", FC, dense("fcc", "out"), loss("out"))) == ["error unknown-bottom"]


@pytest.mark.parametrize(
    ("label", "fields", "expected"),
    [
        (9, "", []),
        (10, "", ["error label-out-of-range"]),
        (-1, "", ["error label-out-of-range"]),
        (255, "loss_param { ignore_label: 255 }", []),
    ],
)
def test_labels_of_a_list(label, fields, expected):
    Path("list.txt").write_text(f"a.png 0\nb.png {label}\n")
    assert found_in(net(images(""), FC, loss("fc", fields))) == expected
