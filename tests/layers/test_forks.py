"""The expected shapes are worked out from the `Reshape` method of each fork's layer."""

import pytest

from tests.helpers import graph_of

IMAGE = (2, 8, 10, 12)
PRIORS = (1, 2, 40)


def graph_for(kind, bottoms, fields="", tops=1, **options):
    """A net of one layer, with an Input for each bottom."""
    lines = [
        f'layer {{ name: "b{i}" type: "Input" top: "b{i}"'
        f" input_param {{ shape {{ dim: {list(shape)} }} }} }}"
        for i, shape in enumerate(bottoms)
    ]
    wires = [f'bottom: "b{i}"' for i in range(len(bottoms))] + [f'top: "t{i}"' for i in range(tops)]
    lines.append(f'layer {{ name: "it" type: "{kind}" {" ".join(wires)} {fields} }}')
    return graph_of("\n".join(lines), **options)


def errors(graph):
    return [found for found in graph.diagnostics if found.severity == "error"]


def python(module, layer, param_str=""):
    return f'python_param {{ module: "{module}" layer: "{layer}" param_str: "{param_str}" }}'


DATA = 'data_param { source: "db" batch_size: 4 } '
PRIOR = "prior_box_param { min_size: 30 max_size: 60 aspect_ratio: [2, 0.5, 3] }"
DETECT = "detection_output_param { num_classes: 3 }"
PSROI = "psroi_pooling_param { spatial_scale: 1 output_dim: 2 group_size: 2 }"

SHAPES = [
    ("Normalize", [IMAGE], "norm_param { channel_shared: false }", [IMAGE], [(8,)]),
    ("NormalizeBBox", [IMAGE], "", [IMAGE], [()]),
    ("Permute", [IMAGE], "permute_param { order: [0, 2, 3, 1] }", [(2, 10, 12, 8)], []),
    ("Permute", [IMAGE], "permute_param { order: 2 }", [(10, 2, 8, 12)], []),
    ("PriorBox", [IMAGE, IMAGE], PRIOR, [(1, 2, 10 * 12 * 6 * 4)], []),
    ("PriorBox", [IMAGE], "prior_box_param { min_size: [1, 2] img_size: 9 }", [(1, 2, 960)], []),
    (
        "PriorBox",
        [IMAGE, IMAGE],
        "prior_box_param { width: [1, 2, 3] height: [1, 1, 1] offset_h: [0, 1] offset_w: [0, 1] }",
        [(1, 2, 10 * 12 * 6 * 4)],
        [],
    ),
    ("DetectionOutput", [(2, 40), (2, 30), PRIORS], DETECT, [(1, 1, None, 7)], []),
    (
        "MultiBoxLoss",
        [(2, 40), (2, 30), PRIORS, (1, 1, 5, 8)],
        "multibox_loss_param { num_classes: 3 }",
        [()],
        [],
    ),
    (
        "DetectionEvaluate",
        [(1, 1, 9, 7), (1, 1, 5, 8)],
        "detection_evaluate_param { num_classes: 3 }",
        [(1, 1, None, 5)],
        [],
    ),
    (
        "AnnotatedData",
        [],
        DATA + "annotated_data_param {} transform_param { resize_param { height: 30 width: 40 } }",
        [(4, None, 30, 40), (1, 1, None, 8)],
        [],
    ),
    ("VideoData", [], "data_param { batch_size: 1 }", [(1, 3, None, None)], []),
    (
        "VideoData",
        [],
        'video_data_param { source: "l" batch_size: 4 new_length: 5 num_segments: 3 }'
        " transform_param { crop_size: 9 }",
        [(4, 30, 9, 9), (4, 1, 1, 1)],
        [],
    ),
    (
        "ROIPooling",
        [IMAGE, (7, 5)],
        "roi_pooling_param { pooled_h: 3 pooled_w: 4 }",
        [(7, 8, 3, 4)],
        [],
    ),
    ("Concat", [IMAGE, (2, 4, 1, 2)], "concat_param { per_fla_fuse: true }", [(2, 968, 1, 1)], []),
    ("PSROIPooling", [IMAGE, (7, 5, 1, 1)], PSROI, [(7, 2, 2, 2)], []),
    ("SmoothL1Loss", [(7, 8), (7, 8, 1, 1), (7, 8)], "loss_weight: [1, 0]", [(), (7, 1, 1, 1)], []),
    ("SoftmaxWithLoss", [(7, 3), (7, 1)], "loss_weight: [1, 0, 0]", [(), (7, 3), (7, 1, 1, 1)], []),
    (
        "BoxAnnotatorOHEM",
        [(7, 5), (7, 1), (7, 1), (7, 8)],
        "box_annotator_ohem_param { roi_per_img: 2 }",
        [(7, 1, 1, 1), (7, 8, 1, 1)],
        [],
    ),
    ("Python", [IMAGE], python("rpn.proposal_layer", "ProposalLayer"), [(None, 5)], []),
    (
        "Python",
        [(1, 18, 5, 6)],
        python("rpn.anchor_target_layer", "AnchorTargetLayer"),
        [(1, 1, 45, 6), *[(1, 36, 5, 6)] * 3],
        [],
    ),
    (
        "Python",
        [(7, 5)],
        python("rpn.proposal_target_layer", "ProposalTargetLayer", "'num_classes': 21"),
        [(None, 5), (None, 1), *[(None, 84)] * 3],
        [],
    ),
    ("BN", [IMAGE], "bn_param { frozen: true } param { lr_mult: 1 }", [IMAGE], [(1, 8, 1, 1)] * 4),
    ("BN", [IMAGE], "bn_param { bn_mode: INFERENCE }", [IMAGE], [(1, 8, 1, 1)] * 2),
    (
        "BatchNorm",
        [IMAGE],
        "batch_norm_param { scale_bias: true }",
        [IMAGE],
        [(8,), (8,), (1,), (8,), (8,)],
    ),
    ("Upsample", [IMAGE], "upsample_param { scale: 3 }", [(2, 8, 30, 36)], []),
    ("Upsample", [IMAGE], "", [IMAGE], []),
    ("Upsample", [IMAGE, IMAGE], "upsample_param { pad_out_h: true }", [(2, 8, 19, 24)], []),
    (
        "Upsample",
        [IMAGE, IMAGE],
        "upsample_param { scale: 2 upsample_h: 19 upsample_w: 23 }",
        [(2, 8, 19, 23)],
        [],
    ),
    ("Interp", [IMAGE], "interp_param { zoom_factor: 8 }", [(2, 8, 73, 89)], []),
    ("Interp", [IMAGE], "interp_param { shrink_factor: 4 pad_end: -2 }", [(2, 8, 2, 3)], []),
    ("Interp", [IMAGE], "interp_param { shrink_factor: 4 zoom_factor: 2 }", [(2, 8, 5, 5)], []),
    ("Interp", [IMAGE], "interp_param { height: 5 width: 6 }", [(2, 8, 5, 6)], []),
    ("Interp", [IMAGE, (2, 1, 7, 9)], "", [(2, 8, 7, 9)], []),
    ("SegAccuracy", [IMAGE, (2, 1, 10, 12)], "", [(1, 1, 1, 3)], []),
    (
        "ImageSegData",
        [],
        'image_data_param { source: "l" } transform_param { crop_height: 5 crop_width: 6 }',
        [(1, 3, 5, 6), (1, 1, 5, 6), (1, 1, 1, 2)],
        [],
    ),
    (
        "DenseImageData",
        [],
        'dense_image_data_param { source: "l" batch_size: 4 new_height: 5 new_width: 6 }',
        [(4, 3, 5, 6), (4, 1, 5, 6)],
        [],
    ),
    (
        "Convolution",
        [IMAGE],
        "convolution_param { num_output: 4 kernel_size: 3 hole: 2 bias_term: false }",
        [(2, 4, 6, 8)],
        [(4, 8, 3, 3)],
    ),
    (
        "ConvolutionDepthwise",
        [IMAGE],
        "convolution_param { num_output: 1 kernel_size: 3 stride: 2 pad: 1 }",
        [(2, 8, 5, 6)],
        [(8, 1, 3, 3), (8,)],
    ),
    (
        "DepthwiseConvolution",
        [IMAGE],
        "convolution_param { num_output: 8 group: 8 kernel_size: 3 }",
        [(2, 8, 8, 10)],
        [(8, 1, 3, 3), (8,)],
    ),
    (
        "Pooling",
        [IMAGE],
        "pooling_param { kernel_size: 3 stride: 2 ceil_mode: false }",
        [(2, 8, 4, 5)],
        [],
    ),
    ("ShuffleChannel", [IMAGE], "shuffle_channel_param { group: 4 }", [IMAGE], []),
    ("Axpy", [(2, 8, 1, 1), IMAGE, IMAGE], "", [IMAGE], []),
    ("Axpy", [(2, 8), IMAGE, IMAGE], "", [IMAGE], []),
    ("Reorg", [IMAGE], "reorg_param { stride: 2 }", [(2, 32, 5, 6)], []),
    ("Reorg", [IMAGE], "reorg_param { stride: 2 reverse: true }", [(2, 2, 20, 24)], []),
    ("Lstm", [(6, 5)], "lstm_param { num_output: 2 }", [(6, 2)], [(8, 5), (8, 2), (8,)]),
]

MISTAKES = [
    ("Permute", [IMAGE], "permute_param { order: [0, 0] }", "twice"),
    ("Permute", [IMAGE], "permute_param { order: 4 }", "`order` is 4"),
    ("PriorBox", [IMAGE, IMAGE], "", "`min_size` is required"),
    ("PriorBox", [IMAGE, IMAGE], "prior_box_param { min_size: 9 max_size: 9 }", "`max_size`"),
    ("PriorBox", [IMAGE, IMAGE], "prior_box_param { min_size: 9 variance: [1, 1] }", "2 times"),
    ("PriorBox", [IMAGE, IMAGE], "prior_box_param { min_size: 9 step_h: 8 }", "`step_w`"),
    ("PriorBox", [IMAGE], "prior_box_param { min_size: 9 }", "second bottom"),
    ("DetectionOutput", [(2, 40), (2, 210), PRIORS], DETECT, "scores for 21 classes"),
    ("DetectionOutput", [(2, 44), (2, 30), PRIORS], DETECT, "4 offsets for each of 10"),
    ("ROIPooling", [IMAGE, (7, 5)], "roi_pooling_param { pooled_h: 3 }", "`pooled_w` is required"),
    ("PSROIPooling", [(1, 9, 4, 4), (7, 5)], PSROI, "= 8 channels"),
    ("SmoothL1Loss", [(7, 8), (7, 84)], "", "same shape"),
    ("Upsample", [IMAGE, (2, 8, 9, 12)], "", "same shape"),
    ("Upsample", [IMAGE, IMAGE], "upsample_param { scale: 3 pad_out_w: true }", "scale of 2"),
    ("Interp", [IMAGE], "", "size is not given"),
    ("Interp", [IMAGE], "interp_param { zoom_factor: 2 pad_beg: 1 }", "0 or negative"),
    ("ShuffleChannel", [IMAGE], "shuffle_channel_param { group: 3 }", "multiple of 3"),
    ("Axpy", [(2, 4, 1, 1), IMAGE, IMAGE], "", "one factor for each"),
    ("Reorg", [IMAGE], "reorg_param { stride: 4 }", "multiple of 4"),
    ("Lstm", [(6, 5)], "recurrent_param { num_output: 2 }", "`LSTM`"),
]


@pytest.mark.parametrize(("kind", "bottoms", "fields", "tops", "params"), SHAPES)
def test_shapes(kind, bottoms, fields, tops, params):
    graph = graph_for(kind, bottoms, fields, len(tops))
    assert errors(graph) == []
    assert [blob.shape for blob in graph.layers[-1].tops] == tops
    assert graph.layers[-1].param_shapes == params


@pytest.mark.parametrize(("kind", "bottoms", "fields", "tops"), [case[:4] for case in SHAPES])
def test_unknown_sizes_are_no_error_and_contradict_no_known_one(kind, bottoms, fields, tops):
    unknown = {f"b{i}": (None,) * len(shape) for i, shape in enumerate(bottoms)}
    graph = graph_for(kind, bottoms, fields, len(tops), inputs=unknown)
    assert errors(graph) == []
    for blob, shape in zip(graph.layers[-1].tops, tops, strict=True):
        assert all(size in (None, known) for size, known in zip(blob.shape, shape, strict=True))


@pytest.mark.parametrize(("kind", "bottoms", "fields", "tops"), [case[:4] for case in SHAPES])
def test_plain_caffe_has_only_the_python_layers(kind, bottoms, fields, tops):
    graph = graph_for(kind, bottoms, fields, len(tops), dialect="bvlc")
    assert bool(errors(graph)) == (kind != "Python")


@pytest.mark.parametrize(("kind", "bottoms", "fields", "words"), MISTAKES)
def test_mistakes(kind, bottoms, fields, words):
    (error,) = errors(graph_for(kind, bottoms, fields))
    assert words in f"{error.message} {error.help}"


def test_prior_boxes_are_in_ssds_order():
    fields = "prior_box_param { min_size: 4 max_size: 9 aspect_ratio: 4 }"
    spec = graph_for("PriorBox", [IMAGE, IMAGE], fields).layers[-1].spec
    assert spec.boxes == [(4, 4), (6, 6), (8, 2), (2, 8)]
    assert spec.variances == (0.1,) * 4


def test_a_forks_old_style_layers_are_lowered():
    graph = graph_of("""
        input: "x" input_dim: [1, 2, 5, 5]
        layers { name: "up" type: INTERP bottom: "x" top: "up" interp_param { zoom_factor: 2 } }
    """)
    assert (errors(graph), graph.blobs["up"]) == ([], (1, 2, 9, 9))
