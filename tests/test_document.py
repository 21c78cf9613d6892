import pytest

from protolint.document import load
from protolint.options import Options
from protolint.source import Source, decode
from tests.helpers import analysis_of, rules_in

NET = """\
layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
layer { name: "pool" type: "Pooling" bottom: "data" top: "pool" pooling_param { kernel_size: 2 } }
layer { name: "relu" type: "ReLU" bottom: "pool" top: "out" }
"""


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (NET, "net"),
        (NET.replace("layer", "Layer"), "net"),
        (NET.replace("}", ""), "net"),
        (NET.replace("\n", "\r").replace("layer", "# note\rlayer"), "net"),
        (decode(NET.encode("utf-16")), "net"),
        ('input: "data"', "net"),
        ('net: "a" base_lr: 1', "solver"),
        ("base_lr = 1\nmax_iter = 2", "solver"),
        ('net_param { layer { type: "ReLU" top: "a" } }', "solver"),
        ('item { name: "cat" label: 1 }', "other"),
        ('node { name: "x" op: "Const" input: "y" }', "other"),
        ('name: "m" platform: "onnx" input [ { name: "x" } ] output [ { name: "y" } ]', "other"),
        (decode(bytes(range(256))), "other"),
        ("", "other"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_kind_comes_from_the_top_level_fields(text, kind):
    assert load(Source("a.prototxt", text), Options()).kind == kind


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("kernel_size", "kernal_size"),
        ("kernel_size: 2", "kernel_size: two"),
        ("kernel_size: 2", "kernel_size: 2 * 2"),
        ("kernel_size: 2 }", "kernel_size: 2"),
        ('top: "pool"', 'tops: "pool"'),
        ('top: "pool"', 'top: "pool'),
        ('layer { name: "pool"', 'layr { name: "pool"'),
        ('"Pooling"', '"Poolling"'),
        ('bottom: "data"', 'bottom: "date"'),
        (" pooling_param { kernel_size: 2 }", ""),
    ],
)
def test_one_slip_gives_one_diagnostic(right, wrong):
    assert [found.line for found in analysis_of(NET.replace(right, wrong)).diagnostics] == [2]


@pytest.mark.parametrize("name", ["Poolling", "Poling", "pooling", "POOLING", "Pooilng", "Pool"])
def test_a_near_miss_of_a_type_is_an_error(name):
    (found,) = analysis_of(NET.replace("Pooling", name)).diagnostics
    assert (found.severity, found.help) == ("error", "did you mean `Pooling`?")


@pytest.mark.parametrize("name", ["CReLU", "RReLU", "Pooling3D", "Unpooling", "Warp"])
def test_another_type_may_be_the_users_own(name):
    text = NET.replace('"ReLU"', f'"{name}"')
    assert rules_in(text) == ["custom-layer-type"]
    assert rules_in(text, dialect="bvlc") == ["unknown-layer-type"]


def test_utf16_is_named():
    (found,) = analysis_of(decode(NET.encode("utf-16"))).diagnostics
    assert "UTF-16" in found.message
