import pytest

from protolint import limits
from tests.helpers import rules_in
from tests.rules.nets import solver

PAST = {
    "bytes": " " * limits.MAX_FILE_BYTES,
    "tokens": "#\n" * limits.MAX_TOKENS,
    "stray words": "," * (2 * limits.MAX_FINDINGS + 2),
    "axes": "input_shape {" + " dim: 1" * (limits.MAX_DIMS + 1) + "}",
    "layers": "layer {}" * limits.MAX_LAYERS,
}


@pytest.mark.parametrize("limit", PAST)
def test_a_net_past_a_limit_gets_one_finding(limit):
    assert rules_in('layer { type: "Input" top: "a" }' + PAST[limit]) == ["limit-exceeded"]


@pytest.mark.parametrize(("extra", "rules"), [(0, []), (1, ["limit-exceeded"])])
def test_the_test_nets_of_a_solver_are_limited(extra, rules):
    tests = "test_iter: 1 " * (limits.MAX_TEST_NETS + extra)
    assert rules_in(solver(f"test_interval: 10 {tests}")) == rules
