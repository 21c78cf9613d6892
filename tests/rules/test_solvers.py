from pathlib import Path

import pytest

from tests.helpers import analysis_of
from tests.rules.examples import NET, expand
from tests.rules.fixing import assert_fixes_converge
from tests.rules.nets import found_in, images, net, solver

TESTS = "test_iter: 1 test_interval: 100"
STEP = 'lr_policy: "step" gamma: 0.1'
MULTISTEP = 'lr_policy: "multistep" gamma: 0.1'

MISTAKES = {
    "error wrong-net-count": ['train_net: "net.prototxt"'],
    "error unknown-solver-option": [
        'type: "LBFGS"',
        'regularization_type: "l1" weight_decay: 1e-4',
    ],
    "warning unknown-solver-option": ['regularization_type: "none"'],
    "error invalid-solver-value": [
        'type: "AdaGrad" momentum: 0.9',
        "solver_type: RMSPROP rms_decay: 1",
        "average_loss: 0",
        "iter_size: 0",
    ],
    "warning harmful-solver-value": [
        "momentum: 1",
        "weight_decay: 0.9",
        "clip_gradients: 0",
        "base_lr: 10",
    ],
    "warning missing-momentum": ['type: "AdaDelta"', "solver_type: NESTEROV"],
    "error invalid-lr-policy": [
        'lr_policy: "Step" stepsize: 100 gamma: 0.1',
        'lr_policy: "cosine"',
        f"{STEP} stepvalue: 100",
        f"{STEP} stepsize: 0",
        'lr_policy: "sigmoid" gamma: -0.01 stepsize: 100',
    ],
    "warning no-training": ["base_lr: 0", "base_lr: -0.1", "max_iter: 0"],
    "warning rate-drops-to-zero": [
        'lr_policy: "exp"',
        'lr_policy: "exp" gamma: 0.1',
        'lr_policy: "multistep" stepvalue: 500',
        f"{STEP} stepsize: 10",
    ],
    "warning rate-never-changes": [
        'lr_policy: "poly"',
        'lr_policy: "inv" gamma: 0.0001',
        'lr_policy: "fixed" gamma: 0.1 stepsize: 100',
        f"{STEP} stepsize: 5000",
        f"{MULTISTEP} stepvalue: [2000, 3000]",
    ],
    "warning rate-grows": ['lr_policy: "inv" gamma: 0.0001 power: -0.75'],
    "warning misplaced-step": [f"{STEP} stepsize: 400 stepvalue: 500"],
    "error invalid-test-setup": [
        'test_net: "net.prototxt" test_interval: 100',
        f"{TESTS} test_state {{ }} test_state {{ }}",
        "test_iter: 1 test_interval: 0",
    ],
    "warning never-tested": ["test_iter: 0 test_interval: 100", "test_iter: 1 test_interval: 2000"],
    "warning state-overrides-phase": ["train_state { phase: TEST }"],
    # A field that another finding accounts for is not also missing.
    "error unknown-field": ['lr_policy: "step" step_size: 100 gamma: 0.1', "max_iters: 100"],
    "error wrong-type": ["max_iter: 1e5", "lr_policy: fixed"],
}

NEAR_MISSES = [
    f"{TESTS} max_iter: 0",
    'type: "Adam" momentum: 0',
    'type: "RMSProp" momentum: 0',
    'lr_policy: "exp" gamma: 0.999',
    'lr_policy: "poly" power: 0.5',
    'lr_policy: "fixed" gamma: 0.1',
    f"{MULTISTEP} stepvalue: [500, 1000, 2000]",
    f"{STEP} stepsize: 250",
    "snapshot: 100",
    "snapshot: 100 snapshot_after_train: false",
    'test_iter: [1, 2] test_interval: 100 test_net: "net.prototxt"',
]


@pytest.fixture(autouse=True)
def beside_a_net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.prototxt").write_text(expand(NET))


@pytest.mark.parametrize(
    ("expected", "fields"), [(key, each) for key, fields in MISTAKES.items() for each in fields]
)
def test_a_mistake_gets_its_finding_and_no_other(expected, fields):
    assert found_in(solver(fields), path="solver.prototxt") == [expected]
    Path("solver.prototxt").write_text(solver(fields))
    assert_fixes_converge("solver.prototxt")


@pytest.mark.parametrize("fields", NEAR_MISSES)
def test_a_near_miss_is_quiet(fields):
    assert found_in(solver(fields), path="solver.prototxt") == []


def test_train_net_is_not_tested():
    text = f'train_net: "net.prototxt" {TESTS} base_lr: 0.1 lr_policy: "fixed" max_iter: 1000'
    assert found_in(text, path="solver.prototxt") == ["error invalid-test-setup"]


@pytest.mark.parametrize(("value", "is_safe"), [("ADAM", True), ("Adamm", False)])
def test_only_a_change_of_case_is_a_safe_fix(value, is_safe):
    (found,) = analysis_of(solver(f'type: "{value}"')).diagnostics
    assert (found.fix.edits[0].text, found.fix.safe) == ('"Adam"', is_safe)


def test_a_policy_of_a_fork_needs_its_dialect():
    text = solver('lr_policy: "plateau"')
    assert found_in(text, dialect="ssd") == []
    assert found_in(text, dialect="bvlc") == ["error invalid-lr-policy"]


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        (2, ["warning partial-test"]),
        (3, ["note partial-test"]),
        (4, []),
        (5, ["note partial-test"]),
    ],
)
def test_test_iter_against_a_list_of_seven(batches, expected):
    Path("list.txt").write_text("a.png 0\n" * 7)
    text = solver(f"test_iter: {batches} test_interval: 100", net(images(""), "..."))
    assert found_in(text) == expected
