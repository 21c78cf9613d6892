from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protolint.layers import all_specs
from protolint.layers.base import InPlace, LayerError
from protolint.schema.dialects import load_schema
from protolint.schema.message import message_class
from tests.helpers import graph_of, rules_in

LAYER = load_schema().messages["LayerParameter"]
BVLC = {name: spec for name, spec in all_specs().items() if spec.fork is None}
UNSIGNED = st.sampled_from([0, 1, 1, 2, 2, 3, 5, 31, 2**31 - 1, 2**31, 2**32 - 1])
SIGNED = st.sampled_from([-(2**31), -5, -2, -1, 0, 1, 1, 2, 3, 2**31 - 1])
SCALARS = {
    "uint32": UNSIGNED,
    "int32": SIGNED,
    "int64": SIGNED,
    "float": st.sampled_from([-1.0, 0.0, 0.5, 2.0, float("inf"), float("nan")]),
    "bool": st.booleans(),
    "string": st.sampled_from(["gaussian", "bilinear", "xavier", ""]),
}
SHAPES = st.none() | st.lists(st.sampled_from([None, 1, 2, 3, 8, 2**30]), max_size=5).map(tuple)


def draw_message(data, descriptor, wanted=()):
    message = message_class(descriptor)()
    for name, field in descriptor.fields.items():
        if field.fork or not (name in wanted or data.draw(st.integers(0, 4)) == 4):
            continue
        values = [draw_value(data, field) for _ in range(data.draw(st.integers(1, 3)))]
        setattr(message, name, values if field.repeated else values[0])
    return message


def draw_value(data, field):
    if field.message:
        return draw_message(data, field.message, ["dim"])
    return data.draw(
        st.sampled_from(list(field.enum.values)) if field.enum else SCALARS[field.kind]
    )


@pytest.mark.parametrize("kind", BVLC)
@settings(max_examples=settings().max_examples // 4)
@given(data=st.data())
def test_a_spec_raises_only_layer_errors(kind, data):
    spec_class, layer = BVLC[kind], message_class(LAYER)()
    for block in spec_class.blocks:
        setattr(layer, block, draw_message(data, LAYER.fields[block].message, spec_class.required))
    for field, (least, most) in (("bottom", spec_class.bottoms), ("top", spec_class.tops)):
        setattr(layer, field, [field] * data.draw(st.integers(least, 3 if most is None else most)))
    bottoms = [data.draw(SHAPES) for _ in layer.bottom]
    with suppress(LayerError):
        spec = spec_class(layer, "TRAIN")
        tops, params = spec.infer(bottoms)
        assert (len(tops), len(params)) == (len(layer.top), len(spec.params))
        if None not in bottoms and None not in tops:
            assert (spec.multiply_adds(bottoms, tops) or 0) >= 0
            assert all(axis < len(tops[0]) for axis in spec.arithmetic(bottoms))


def one_layer(kind, fields, shape=(2, 4, 15, 15), top="y"):
    text = f"""
        layer {{ name: "x" type: "Input" top: "x" }}
        layer {{ name: "y" type: "{kind}" bottom: "x" top: "{top}" {fields} }}
    """
    return graph_of(text, inputs={"x": shape}).layers[-1]


@pytest.mark.parametrize(
    ("fields", "size"),
    [("", 8), ("round_mode: CEIL", 8), ("round_mode: FLOOR", 7), ("ceil_mode: false", 7)],
)
def test_pooling_rounds_as_told(fields, size):
    layer = one_layer("Pooling", f"pooling_param {{ kernel_size: 2 stride: 2 {fields} }}")
    assert layer.tops[0].shape == (2, 4, size, size)


@pytest.mark.parametrize(
    ("kind", "fields", "expected"),
    [
        ("Convolution", "num_output: 6 kernel_size: 3 group: 2", 2 * 6 * 13 * 13 * 2 * 3 * 3),
        ("Deconvolution", "num_output: 6 kernel_size: 4 stride: 2", 2 * 4 * 15 * 15 * 6 * 4 * 4),
    ],
)
def test_multiply_adds_of_convolutions(kind, fields, expected):
    assert one_layer(kind, f"convolution_param {{ {fields} }}").multiply_adds == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("kernel_size: 3 pad: 1", InPlace.WRONG_GRADIENT),
        ("kernel_size: 3", InPlace.WRONG_OUTPUT),
        ("kernel_size: 1", InPlace.WRONG_OUTPUT),
    ],
)
def test_a_convolution_in_place_is_right_forward_only_at_the_same_shape(fields, expected):
    layer = one_layer("Convolution", f"convolution_param {{ num_output: 4 {fields} }}", top="x")
    assert layer.spec.in_place is expected


@pytest.mark.parametrize(
    ("kind", "fields", "shape"),
    [
        ("Data", 'data_param { source: "db" batch_size: 64 }', (64, None, None, None)),
        (
            "Data",
            'data_param { source: "db" batch_size: 64 } transform_param { crop_size: 227 }',
            (64, None, 227, 227),
        ),
        ("ImageData", 'image_data_param { source: "a" is_color: false }', (1, 1, None, None)),
        ("HDF5Data", 'hdf5_data_param { source: "a" batch_size: 2 }', None),
        ("Python", 'python_param { module: "os" layer: "system" }', None),
    ],
)
def test_a_source_gives_what_its_text_tells(kind, fields, shape):
    graph = graph_of(f'layer {{ type: "{kind}" top: "data" top: "label" {fields} }}')
    assert graph.findings == []
    assert graph.blobs["data"] == shape


def test_the_layers_that_only_master_has():
    assert one_layer("Swish", "").tops[0].shape == (2, 4, 15, 15)
    assert one_layer("Clip", "clip_param { min: 0 max: 6 }").tops[0].shape == (2, 4, 15, 15)
    assert one_layer("Clip", "").spec is None


@pytest.mark.parametrize(("phase", "is_error"), [("TRAIN", True), ("TEST", False)])
def test_dropout_checks_its_ratio_only_when_it_drops(phase, is_error):
    text = f"""
        layer {{ name: "x" type: "Input" top: "x" input_param {{ shape {{ dim: 2 }} }} }}
        layer {{ name: "y" type: "Dropout" bottom: "x" top: "x" phase: {phase}
          dropout_param {{ dropout_ratio: 50 }} }}
    """
    assert ("invalid-parameter" in rules_in(text)) == is_error
