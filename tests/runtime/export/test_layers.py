"""Each layer's ONNX form against the runtime, which is itself held against Caffe."""

import itertools

import numpy as np
import onnx
import pytest

from protolint.cli import main
from tests.helpers import layer
from tests.runtime.export.models import detector, export, forward, run, source, write_net
from tests.runtime.layers.ssd_cases import RECORDING, heads
from tests.runtime.nets import assert_close, normal
from tests.runtime.oracle.cases import FAMILIES, draw_case

LEFT_OUT = ("Loss", "Accuracy", "Filter", "Silence", "training")
REFUSED = ("at random", "without a spatial axis", "lies outside the input")


@pytest.mark.parametrize("family", [f for f in FAMILIES if not f.endswith(LEFT_OUT)])
def test_generated_layers(family, tmp_path, capsys):
    exported = 0
    for seed in range(4):
        _, arguments = write_net(tmp_path, draw_case(family, seed)["net"])
        status = main(["export", *arguments, "-o", str(tmp_path / "net.onnx")])
        err = capsys.readouterr().err
        assert status == 0 or any(reason in err for reason in REFUSED), (seed, err)
        if status == 0:
            onnx.checker.check_model(tmp_path / "net.onnx", full_check=True)
            exported += 1
    assert exported


def agree(net, session, *shapes):
    for shape in shapes:
        ours, theirs = forward(net, data=normal(*shape)), run(session, data=normal(*shape))
        assert ours.keys() == theirs.keys()
        for name, expected in ours.items():
            assert_close(theirs[name], expected)


@pytest.mark.parametrize("method", ["MAX", "AVE"])
@pytest.mark.parametrize("rounding", ["", "round_mode: FLOOR", "ceil_mode: false"])
def test_pooling_at_every_size(method, rounding, tmp_path):
    text = source()
    for kernel, stride, pad in itertools.product((2, 3, 4), (1, 2, 3), (0, 1, 2)):
        if pad < kernel >= stride:
            fields = f"pool: {method} kernel_size: {kernel} stride: {stride} {rounding}"
            fields = f"pooling_param {{ {fields} pad_h: {pad} pad_w: {pad // 2} }}"
            text += layer("Pooling", "data", f"pool{kernel}{stride}{pad}", fields)
    sizes = [(2, 3, side, side + 1) for side in range(4, 11)]
    agree(*export(tmp_path, text, "--size", "any"), *sizes)
    for size in sizes[:3]:
        agree(*export(tmp_path, text, "--size", f"{size[2]}x{size[3]}"), size)


def test_average_counts_the_pad_but_not_the_overhang(tmp_path):
    fields = "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }"
    _, session = export(
        tmp_path, source("data", 1, 1, 4, 4) + layer("Pooling", "data", "y", fields)
    )
    side = np.array([2 / 3, 1, 1 / 2])
    assert_close(run(session, data=np.ones((1, 1, 4, 4), "f4"))["y"][0, 0], np.outer(side, side))


POOL = layer("Pooling", "data", "p mask", "pooling_param { pool: MAX kernel_size: 2 stride: 2 }")
WINDOW = "convolution_param { num_output: 8 kernel_size: 3 stride: 2 %s }"
ANY_SIZE = [
    ("Normalize", "norm_param { across_spatial: false channel_shared: false }"),
    ("NormalizeBBox", ""),
    ("Permute", "permute_param { order: [0, 3] }"),
    ("ReLU6", ""),
    ("Swish", "swish_param { beta: 2 }"),
    ("Clip", "clip_param { min: -0.5 max: 1 }"),
    ("Dropout", "dropout_param { dropout_ratio: 0.3 scale_train: false }"),
    ("LRN", "lrn_param { alpha: 0.3 beta: -0.5 local_size: 3 k: 2 }"),
    ("ShuffleChannel", "shuffle_channel_param { group: 2 }"),
    ("Reorg", "reorg_param { stride: 2 }"),
    ("Reorg", "reorg_param { stride: 2 reverse: true }"),
    ("Upsample", "upsample_param { scale: 3 }"),
    ("Interp", "interp_param { zoom_factor: 4 }"),
    ("Interp", "interp_param { shrink_factor: 3 pad_beg: -1 pad_end: -1 }"),
    ("Interp", "interp_param { height: 1 width: 17 }"),
    ("BN", "bn_param { frozen: true }"),
    ("BN", "bn_param { bn_mode: INFERENCE }"),
    ("BN", "bn_param { bn_mode: LEARN }"),
    ("BatchNorm", "batch_norm_param { scale_bias: true }"),
    ("Convolution", WINDOW % "hole: 2"),
    ("DepthwiseConvolution", WINDOW % "group: 8"),
    ("ConvolutionDepthwise", WINDOW % ""),
    ("Deconvolution", WINDOW % "pad: 1"),
    ("ArgMax", "argmax_param { top_k: 3 out_max_val: true }"),
    ("Flatten", "flatten_param { axis: 1 end_axis: 2 }"),
]
NETS = [layer(type, "data", "y", fields) for type, fields in ANY_SIZE] + [
    POOL + layer("Upsample", "p mask", "y", "upsample_param { scale: 2 }"),
    POOL
    + layer("Interp", "p data", "y")
    + layer("Crop", "data p", "z", "crop_param { offset: 1 }"),
    layer("Pooling", "data", "gate", "pooling_param { pool: AVE global_pooling: true }")
    + layer("Axpy", "gate data data", "y"),
]


@pytest.mark.parametrize("text", NETS, ids=range(len(NETS)))
def test_fixed_and_open_sizes(text, tmp_path):
    text = source("data", 1, 8, 6, 10) + text
    agree(*export(tmp_path, text), (1, 8, 6, 10), (3, 8, 6, 10))
    agree(*export(tmp_path, text, "--size", "any"), (1, 8, 6, 10), (2, 8, 14, 8))


@pytest.mark.parametrize("flags", [[], ["--size", "any"]])
@pytest.mark.parametrize(
    "type, fields, cells",
    [
        ("ROIPooling", "roi_pooling_param { pooled_h: 3 pooled_w: 2", [18, 3, 2]),
        ("PSROIPooling", "psroi_pooling_param { output_dim: 2 group_size: 3", [2, 3, 3]),
    ],
)
def test_regions_have_a_batch_of_their_own(type, fields, cells, flags, tmp_path):
    pooling = layer(type, "data rois", "y", fields + " spatial_scale: 0.5 }")
    text = source("data", 1, 18, 9, 11) + source("rois", 1, 5) + pooling
    net, session = export(tmp_path, text, *flags)
    assert [x.shape[0] for x in session.get_inputs()] == ["batch", "rois_batch"]
    assert session.get_outputs()[0].shape == ["rois_batch", *cells]
    rois = np.array([[1, 0, 0, 21, 17], [0, -2.5, 4.5, 9, 5], [1, 15, 11, 40, 40]], "f4")
    inputs = {"data": normal(2, 18, 9, 11), "rois": rois}
    assert_close(run(session, **inputs)["y"], forward(net, **inputs)["y"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": "clip: true step: 3 offset: 0.2"},
        {"prior": "img_h: 40 img_w: 20 offset_h: [0.1, 0.6] offset_w: [0.3, 0.9]"},
        {"fields": "code_type: CORNER confidence_threshold: 0.6 variance_encoded_in_target: true"},
        {"fields": "code_type: CORNER_SIZE background_label_id: -1 keep_top_k: 9999 clip: true"},
        {"fields": "share_location: false background_label_id: 1 keep_top_k: 7", "sets": 3},
        {"fields": "confidence_threshold: 2"},
    ],
)
def test_detectors(options, tmp_path):
    agree(*export(tmp_path, detector(**options)), (1, 3, 24, 30), (3, 3, 24, 30))
    agree(*export(tmp_path, detector(**options), "--size", "any"), (2, 3, 33, 17), (1, 3, 7, 7))


def test_detections_equal_those_of_opencv(tmp_path):
    recorded = np.load(RECORDING)
    for index, (text, inputs) in enumerate(heads()):
        ours = run(export(tmp_path, text)[1], **inputs)["detections"][0, 0]
        theirs = recorded[f"detections{index}"][0, 0]
        theirs = theirs[theirs[:, 2] > 0]  # OpenCV fills its output up with zeros.
        assert_close(*(rows[np.argsort(rows[:, 2])] for rows in (ours, theirs)))
