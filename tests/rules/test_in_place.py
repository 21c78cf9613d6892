import json

import pytest

from protolint.rules.in_place import corrupted_outputs
from tests.helpers import analysis_of, graph_of, rules_in
from tests.rules.in_place_nets import RECORD, chains, net_text

CAFFE = json.loads(RECORD.read_text())
VERDICTS = {"in-place-corrupts-output": "output", "in-place-corrupts-gradient": "gradient"}


def verdict(chain):
    found = {VERDICTS[name] for name in rules_in(net_text(chain)) if name in VERDICTS}
    return max(found, default="right")


def test_every_chain_gets_the_verdict_of_real_caffe():
    assert {chain: verdict(chain) for chain in chains()} == CAFFE


@pytest.mark.parametrize("chain", ["LRN!", "> Flatten ReLU!"])
def test_the_runtime_is_told_of_wrong_outputs(chain):
    (finding,) = corrupted_outputs(graph_of(net_text(chain)))
    assert "top of its own" in finding.help


def test_gradients_do_not_matter_in_a_deploy_net():
    assert rules_in(net_text("Sigmoid! Shift!").replace("loss_weight: 1", "")) == []


def test_gradients_do_not_matter_below_frozen_layers():
    frozen = 'name: "stem" param { lr_mult: 0 } param { lr_mult: 0 }'
    assert rules_in(net_text("Sigmoid! Dropout!").replace('name: "stem"', frozen)) == []


def test_the_fix_renames_the_readers_of_every_phase():
    text = net_text("Sigmoid! Dropout!") + (
        '\nlayer { name: "p" type: "Softmax" bottom: "stem" top: "p" include { phase: TEST } }'
    )
    (found,) = analysis_of(text).diagnostics
    assert [edit.text for edit in found.fix.edits] == ['"step1"'] * 3
    assert not found.fix.safe
