import json

import pytest

from protolint.graph.stalls import find_stalls
from protolint.schema.binary import binary_class
from tests.helpers import analysis_of, graph_of, layer
from tests.rules.nets import dense, found_in, loss, net, solver
from tests.rules.zero_weight_nets import RECORD, chains, net_text

RELU = layer("ReLU", "a", "a", name="relu")
UNFILLED = net("...", dense("data", "a", ""), RELU, "...")


def test_stalled_layers_are_those_of_real_caffe():
    """Layers after the first that stalls may also stay at zero, for want of any input."""
    recorded = json.loads(RECORD.read_text())
    for chain in chains():
        stalls = find_stalls(graph_of(net_text(chain), "TRAIN"), ()).layers
        ours = [(layer.name, stall.name) for layer, stall in stalls.items()]
        assert ours[:1] == list(recorded[chain].items())[:1], chain
        assert dict(ours).keys() <= recorded[chain].keys(), chain


def test_zero_weights_are_a_note_until_training_starts():
    assert found_in(UNFILLED) == ["note zero-weights"]
    assert found_in(UNFILLED, from_scratch=True) == ["error zero-weights"]


def test_one_stalled_branch_does_not_stop_training():
    text = net(
        "...", dense("data", "a", ""), RELU, dense("data", "b"), layer("Concat", "a b", "c"), "..."
    )
    assert found_in(text, from_scratch=True) == ["warning zero-weights"]


def test_a_filler_without_a_type_stops_training():
    text = net("...", dense("data", "a", "weight_filler { std: 0.1 }"), RELU, "...")
    assert found_in(text) == ["warning ignored-filler-field"]
    assert "error zero-weights" in found_in(text, from_scratch=True)


def test_a_net_without_fillers_gets_one_finding_and_one_fix():
    text = net(
        "...", dense("data", "a", ""), RELU, dense("a", "b", ""), layer("ReLU", "b", "c"), "..."
    )
    (found,) = analysis_of(text).diagnostics
    assert "(and 1 more layer)" in found.message
    assert len(found.fix.edits) == 2
    assert not found.fix.safe


@pytest.mark.parametrize(("stored", "severities"), [("a", []), ("scores", ["warning"])])
def test_weights_settle_the_layers_that_they_supply(tmp_path, stored, severities):
    weights = binary_class("NetParameter")()
    weights.layer.add(name=stored).blobs.add(data=[1])
    path = tmp_path / "w.caffemodel"
    path.write_bytes(weights.SerializeToString())
    found = analysis_of(UNFILLED, weights=[str(path)]).diagnostics
    assert [each.severity for each in found if each.name == "zero-weights"] == severities


def test_a_solver_with_weights_needs_no_fillers():
    assert found_in(solver("", UNFILLED)) == ["note zero-weights"]
    assert found_in(solver('weights: "trained.caffemodel"', UNFILLED)) == []


@pytest.mark.parametrize(
    ("filler", "expected"),
    [
        ("value: 0.1", ["warning identical-weights"]),
        ('type: "gaussian" value: 0.1', ["warning ignored-filler-field"]),
        ('type: "uniform" std: 0.1', ["warning ignored-filler-field"]),
        ('type: "uniform"', ["warning oversized-weights"]),
        ('type: "gaussian" std: 5', ["warning oversized-weights"]),
        ('type: "gaussian" std: 1 sparse: 5', []),
        ('type: "uniform" min: -0.08 max: 0.08', []),
        ('type: "xavier" std: 0.1', []),
    ],
)
def test_fillers_of_a_hidden_layer(filler, expected):
    text = net("...", dense("data", "a", f"weight_filler {{ {filler} }}"), RELU, "...")
    assert found_in(text) == expected


@pytest.mark.parametrize("filler", ["", "weight_filler { value: 0.2 }"])
def test_the_last_layer_may_start_constant(filler):
    assert found_in(net("...", dense("data", "a", filler), loss("a")), from_scratch=True) == []


def test_a_scale_of_zero_may_end_a_residual_branch_but_not_precede_a_relu():
    zero = layer("Scale", "b", "s", "scale_param { filler { value: 0 } }")
    start = ("...", dense("data", "b"), zero)
    assert found_in(net(*start, layer("Eltwise", "s b", "a"), RELU, "...")) == []
    assert found_in(net(*start, layer("ReLU", "s", "a"), "...")) == ["note zero-weights"]


def test_fillers_do_not_matter_in_a_deploy_net():
    assert found_in(net("...", dense("data", "a", "weight_filler { std: 0.1 }"), RELU)) == []
