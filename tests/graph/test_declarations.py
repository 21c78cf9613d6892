import pytest

from tests.helpers import graph_of, rules_in

NET = """{0}
layer {{ name: "x" type: "Input" top: "x" input_param {{ shape {{ dim: [1, 3] }} }} }}
{1}
layer {{ {2}
  name: "own" type: "{kind}" bottom: "x" top: "a" top: "b"
  python_param {{ module: "m" layer: "L" }}
}} {3}
{4}
layer {{ name: "fc" type: "InnerProduct" bottom: "a" top: "fc" inner_product_param {{ num_output: 2 }} }}
{5}
"""  # noqa: E501


def net(place, comment, kind="Python"):
    return NET.format(*(comment if index == place else "" for index in range(6)), kind=kind)


@pytest.mark.parametrize("kind", ["Python", "SomethingOfMine"])
@pytest.mark.parametrize("place", [1, 2, 3])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_declaration_above_in_or_after_a_layer_carries_the_analysis_on(place, kind, line_end):
    text = net(place, "# protolint: shape a=?,5  b = 7, 8 # why", kind).replace("\n", line_end)
    graph = graph_of(text)
    assert graph.blobs == {"x": (1, 3), "a": (None, 5), "b": (7, 8), "fc": (None, 2)}
    assert graph.layers[-1].param_shapes == [(2, 5), (2,)]
    assert not any("declaration" in found.name for found in graph.diagnostics)


def test_the_callers_inputs_win():
    graph = graph_of(net(1, "# protolint: shape a=4,5"), inputs={"a": (6, 7)})
    assert graph.blobs["a"] == (6, 7)


def test_each_phase_has_its_own_declaration():
    text = "\n".join(
        f"# protolint: shape x={size},3\n"
        f'layer {{ name: "x" type: "Python" top: "x" include {{ phase: {phase} }}'
        ' python_param { module: "m" layer: "L" } }'
        for phase, size in (("TRAIN", 64), ("TEST", 10))
    )
    assert [graph_of(text, phase).blobs["x"][0] for phase in ("TRAIN", "TEST")] == [64, 10]


@pytest.mark.parametrize("items", ["", "a", "a=", "a=3x4", "a=0,4", "a=-1", "a=1,,2", "a=1,2 3"])
def test_a_malformed_declaration_is_reported(items):
    assert rules_in(net(1, f"# protolint: shape {items}")) == ["malformed-shape-declaration"]


@pytest.mark.parametrize(("place", "top"), [(0, "a"), (1, "c"), (4, "fc"), (5, "a")])
def test_a_declaration_without_effect_is_reported(place, top):
    assert rules_in(net(place, f"# protolint: shape {top}=1,2")) == ["unused-shape-declaration"]
