import re

import pytest

from protolint.graph.arithmetic import arithmetic
from protolint.graph.receptive import receptive_fields
from protolint.syntax.edits import apply_edits
from tests.helpers import analysis_of, graph_of, layer


def data(*shape):
    block = f"input_param {{ shape {{ dim: {list(shape)} }} }}"
    return f'layer {{ name: "data" type: "Input" top: "data" {block} }}\n'


def conv(name, bottom, fields, kind="Convolution", outputs=4):
    return layer(kind, bottom, name, f"convolution_param {{ num_output: {outputs} {fields} }}")


def pool(name, bottom, fields):
    return layer("Pooling", bottom, name, f"pooling_param {{ {fields} }}")


def only_error(text, **options):
    (error,) = analysis_of(text, **options).errors
    return error


INCEPTION = (
    data(1, 4, 15, 15)
    + pool("pool", "data", "kernel_size: 3 stride: 2")
    + conv("conv", "data", "kernel_size: 3 stride: 2 pad: 1")
    + conv("same", "conv", "kernel_size: 3 pad: 1")
    + layer("Concat", "pool same", "join")
)
U_NET = (
    data(1, 4, 30, 21)
    + pool("down1", "data", "kernel_size: 2 stride: 2")
    + pool("down2", "down1", "kernel_size: 2 stride: 2")
    + conv("up2", "down2", "kernel_size: 2 stride: 2", "Deconvolution")
    + layer("Concat", "up2 down1", "skip2")
    + conv("up1", "skip2", "kernel_size: 2 stride: 2", "Deconvolution")
    + layer("Eltwise", "up1 data", "skip1")
)


def test_a_mismatch_is_traced_to_where_the_sizes_part():
    error = only_error(INCEPTION)
    assert "`join`" in error.message
    assert "`pool` (1, 4, 7, 7) and `same` (1, 4, 8, 8)" in error.message
    assert "`pool` gives ceil((15 - 3) / 2) + 1 = 7" in error.help
    assert "`conv` gives floor((15 + 2*1 - 3) / 2) + 1 = 8" in error.help
    assert "`same` gives" not in error.help
    labelled = {label.span.text for label in error.related}
    assert labelled == {'top: "pool"', 'top: "same"', 'name: "pool"', 'name: "conv"'}


@pytest.mark.parametrize(
    "text",
    [
        INCEPTION,
        data(1, 4, 9, 9) + conv("a", "data", "kernel_size: 5") + layer("Eltwise", "data a", "sum"),
        data(1, 4, 9, 9) + conv("a", "data", "kernel_size: 2") + layer("Eltwise", "data a", "sum"),
        data(1, 8, 9, 9) + conv("a", "data", "kernel_size: 1") + layer("Eltwise", "data a", "sum"),
    ],
)
def test_the_suggested_edit_mends_the_net(text):
    assert analysis_of(apply_edits(text, only_error(text).fix.edits)).errors == []


def test_a_halved_branch_gets_a_stride_and_no_tiny_input():
    text = (
        data(1, 4, 32, 32)
        + conv("main", "data", "kernel_size: 3 pad: 1 stride: 2")
        + conv("shortcut", "data", "kernel_size: 1")
        + layer("Eltwise", "main shortcut", "sum")
    )
    assert only_error(text).help.endswith("\nset `stride: 2` in `shortcut`")


def test_a_bottom_that_needs_a_stage_is_no_error_in_a_check():
    text = """
        layer { type: "Input" top: "x" include { phase: TRAIN } }
        layer { type: "Input" top: "x" include { phase: TEST stage: "val" } }
        layer { type: "ReLU" bottom: "x" top: "y" }
    """
    assert analysis_of(text).errors == []
    assert "--stage" in graph_of(text).findings[0].help


def test_a_custom_type_is_reported_once():
    text = data(1, 4) + layer("Warp", "data", "a") + layer("Warp", "a", "b")
    (warning,) = analysis_of(text).diagnostics
    assert (warning.line, warning.name) == (2, "custom-layer-type")
    assert "1 more layer of this type" in warning.message


def test_a_kernel_that_is_not_square_gets_a_pad_for_each_axis():
    text = data(1, 4, 9, 9) + conv("a", "data", "kernel_h: 1 kernel_w: 7")
    assert "`pad_h: 0 pad_w: 3` in `a`" in only_error(text + layer("Eltwise", "data a", "s")).help


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        (INCEPTION, ["14x14", "16x16"]),
        (U_NET, ["28x20", "32x24"]),
        (
            data(1, 1, 8, 8)
            + pool("pool", "data", "kernel_size: 2 stride: 2")
            + conv("conv", "pool", "kernel_size: 7"),
            ["13x13"],
        ),
    ],
)
def test_the_suggested_input_sizes_suit_the_whole_net(text, sizes):
    assert re.findall(r"\d+x\d+", only_error(text).help) == sizes
    channels = graph_of(text).blobs["data"][1]
    for size in sizes:
        shape = (1, channels, *map(int, size.split("x")))
        assert analysis_of(text, inputs={"data": shape}).errors == []


def test_nothing_is_suggested_that_only_hides_the_sizes():
    text = (
        data(1, 4, 8, 8)
        + "# protolint: shape custom=1,4,5,5\n"
        + layer("Python", "data", "custom", 'python_param { module: "m" layer: "L" }')
        + pool("pool", "custom", "kernel_size: 1")
        + layer("Eltwise", "pool data", "sum")
    )
    assert "make the input" not in only_error(text).help


def test_an_input_without_a_shape_is_named_as_the_cause():
    text = 'layer { type: "Input" top: "data" }' + conv("conv", "data", "kernel_size: 3")
    assert "give `data` a shape" in only_error(text).help


def test_an_error_hides_later_shapes_but_not_later_mistakes():
    text = INCEPTION + conv("next", "join", 'kernel_size: 99 weight_filler { type: "Xavier" }')
    graph = graph_of(text + layer("ReLU", "next", "relu"))
    assert [found.rule for found in graph.findings] == ["shape-mismatch", "invalid-filler"]
    assert graph.blobs["relu"] is None


def test_arithmetic_is_written_out():
    graph = graph_of(
        data(1, 4, 6, 9)
        + conv("conv", "data", "kernel_size: 3 dilation: 2 pad: 2")
        + pool("pool", "conv", "kernel_size: 2 stride: 2 pad: 1")
        + conv("up", "pool", "kernel_size: 4 stride: 2 pad: 1", "Deconvolution")
        + layer("Flatten", "up", "flat")
    )
    lines = {layer.name: arithmetic(layer) for layer in graph.layers}
    assert lines["conv"][1] == "height: 6 + 2*2 - (2*(3 - 1) + 1) + 1 = 6"
    assert lines["pool"] == [
        "height: ceil((6 + 2*1 - 2) / 2) + 1 = 4",
        "width: ceil((9 + 2*1 - 2) / 2) + 1 - 1 (the last window is all padding) = 5",
    ]
    assert lines["up"][1] == "height: 2*(4 - 1) + 4 - 2*1 = 8"
    assert lines["flat"] == ["axis 1: 4 * 8 * 10 = 320"]


def test_receptive_fields():
    graph = graph_of(
        data(1, 3, 227, 227)
        + conv("conv1", "data", "kernel_size: 11 stride: 4")
        + pool("pool1", "conv1", "kernel_size: 3 stride: 2")
        + conv("wide", "pool1", "kernel_h: 1 kernel_w: 3 dilation: 2 pad_w: 2")
        + layer("Eltwise", "pool1 wide", "sum")
        + conv("up", "sum", "kernel_size: 4 stride: 2", "Deconvolution")
        + pool("all", "up", "global_pooling: true")
        + layer("Flatten", "up", "flat")
    )
    assert {blob.name: str(field) for blob, field in receptive_fields(graph).items()} == {
        "data": "1x1, stride 1",
        "conv1": "11x11, stride 4",
        "pool1": "19x19, stride 8",
        "wide": "19x51, stride 8",
        "sum": "19x51, stride 8",
        "up": "27x59, stride 4",
        "all": "the whole input",
    }
