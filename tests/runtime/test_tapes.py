"""A pass that is repeated from a tape equals one that asks every layer, whatever came before."""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import protolint.runtime as caffe
from protolint.errors import ProtolintError
from protolint.runtime.arrays import Arena, constant_array, empty
from protolint.runtime.engine.recordings import Recordings
from protolint.runtime.layers.statistics import MVN
from protolint.runtime.tape import Lane, Tape, do, put
from protolint.runtime.threads import Team, parallel
from tests.helpers import layer
from tests.runtime.nets import assert_close, normal, open_net
from tests.runtime.oracle.variants import everything_is_large, strict_tapes

FILLED = 'weight_filler { type: "xavier" } bias_filler { type: "gaussian" }'
CONVOLUTION = f"convolution_param {{ num_output: 8 kernel_size: 3 pad: 1 {FILLED} }}"
# With MVN kept off them, there are two tapes in each direction, and `other` enters the second.
NET = f"""
layer {{ name: "in" type: "Input" top: "data" top: "other" top: "label" input_param {{
  shape {{ dim: [6, 3, 6, 6] }} shape {{ dim: [6, 8, 6, 6] }} shape {{ dim: 6 }} }} }}
layer {{ name: "in2" type: "Input" top: "image" input_param {{ shape {{ dim: [6, 2, 6, 6] }} }} }}
layer {{ name: "look" type: "Convolution" bottom: "image" top: "seen" {CONVOLUTION} }}
layer {{ name: "shift" type: "Bias" bottom: "data" top: "data" }}
layer {{ name: "first" type: "Convolution" bottom: "data" top: "a" {CONVOLUTION} }}
layer {{ name: "norm" type: "BatchNorm" bottom: "a" top: "a" }}
layer {{ name: "scale" type: "Scale" bottom: "a" top: "a" scale_param {{ bias_term: true }} }}
layer {{ name: "tanh" type: "TanH" bottom: "a" top: "a" }}
layer {{ name: "second" type: "Convolution" bottom: "a" top: "b" {CONVOLUTION}
  param {{ name: "shared" }} }}
layer {{ name: "mvn" type: "MVN" bottom: "b" top: "c" }}
layer {{ name: "bend" type: "TanH" bottom: "other" top: "other" }}
layer {{ name: "sum" type: "Eltwise" bottom: "a" bottom: "c" bottom: "other" bottom: "seen"
  top: "d" }}
layer {{ name: "third" type: "Convolution" bottom: "d" top: "e" {CONVOLUTION}
  param {{ name: "shared" }} }}
layer {{ name: "drop" type: "Dropout" bottom: "e" top: "e" }}
layer {{ name: "pool" type: "Pooling" bottom: "e" top: "f"
  pooling_param {{ pool: AVE global_pooling: true }} }}
layer {{ name: "fc" type: "InnerProduct" bottom: "f" top: "g"
  inner_product_param {{ num_output: 3 {FILLED} }} }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "g" bottom: "label" top: "loss" }}
"""
SHAPES = "input_param { " + "shape { dim: [4, 8, 6, 6] } " * 2 + "shape { dim: 4 } }"
LAYERS = ["in", "shift", "first", "tanh", "second", "mvn", "sum", "third", "drop", "fc", "loss"]
FORWARD, BACKWARD = ("forward", None, None), ("backward", None, None)

ranges = st.lists(st.sampled_from(LAYERS), min_size=2, max_size=2).map(
    lambda ends: sorted(ends, key=LAYERS.index)
)
actions = st.one_of(
    st.sampled_from([FORWARD, BACKWARD, ("train",), ("clear",)]),
    st.sampled_from([("train",), ("share",), ("edit", "data", "data")]),
    ranges.map(lambda ends: ("forward", *ends)),
    ranges.map(lambda ends: ("backward", *ends[::-1])),
    st.tuples(st.just("edit"), st.sampled_from(["other", "image", "a", "e"]), st.just("data")),
    st.tuples(st.just("edit"), st.sampled_from(["a", "e", "loss"]), st.just("diff")),
    st.tuples(st.just("weights"), st.sampled_from(["first", "second", "norm", "fc"])),
    st.tuples(st.just("batch"), st.sampled_from([5, 6])),
)


@pytest.fixture(autouse=True, scope="module")
def mvn_does_not_repeat():
    with mock.patch.object(MVN, "repeats", False):
        yield


def act(net, seed, action, *details):
    if action in ("forward", "backward"):
        getattr(net, action)(start=details[0], end=details[1])
    elif action == "train":
        act(net, seed, "edit", "data", "data")
        net.clear_param_diffs()
        net.forward_backward()
    elif action == "clear":
        net.clear_param_diffs()
    elif action == "share":
        net.share_with(open_net(NET, seed=seed))
        net.forward()
    elif action == "edit":
        blob = net.blobs[details[0]]
        getattr(blob, details[1])[...] = normal(*blob.shape, seed=seed)
    elif action == "weights":
        net.params[details[0]][0].data[...] *= 0.5
    else:
        for name in net.inputs:
            net.blobs[name].reshape(*details, *net.blobs[name].shape[1:])
        net.blobs["label"].data[...] = np.arange(*details) % 3
        act(net, seed, "edit", "other", "data")
        act(net, seed, "edit", "image", "data")
        act(net, seed, "train")


def outcomes(script, forced, **options):
    """Each action is taken up to three times, as only the later ones find a tape."""
    net = open_net("force_backward: true" * forced + NET, "TRAIN", seed=1, **options)
    seen = []
    steps = [action for action, times in [(("batch", 6), 1), *script] for _ in range(times)]
    for seed, action in enumerate(steps):
        try:
            act(net, seed, *action)
        except ProtolintError as error:  # A pass that starts after a blob which is not kept.
            seen.append(np.array(len(str(error))))
        if action[0] in ("forward", "backward", "train"):
            blobs = [blob for blob in net.blobs.values() if blob.kept]
            seen += [array.copy() for blob in blobs for array in (blob.data, blob.diff)]
            seen += [array.copy() for p in net.learnable_params for array in (p.value, p.gradient)]
    return seen


@settings(max_examples=max(40, settings().max_examples))
@given(
    st.lists(st.tuples(actions, st.integers(1, 3)), min_size=3, max_size=8),
    st.booleans(),
    st.integers(1, 2),
    st.sampled_from([None, ["a", "e"]]),
)
@example([(FORWARD, 3)], False, 1, None)
@example([(("clear",), 1), (FORWARD, 1), (("edit", "a", "data"), 1), (BACKWARD, 1)], True, 2, None)
@example([(BACKWARD, 2), (("clear",), 1), (BACKWARD, 2)], False, 2, None)
def test_repeats_equal_fresh_passes(script, forced, threads, keep):
    with everything_is_large():
        with strict_tapes():
            repeated = outcomes(script, forced, threads=threads, keep=keep)
        with mock.patch.object(Recordings, "repeat", return_value=False):
            fresh = outcomes(script, forced, threads=threads, keep=keep)
    for ours, expected in zip(repeated, fresh, strict=True):
        np.testing.assert_array_equal(ours, expected)


def open_solver(folder, fields=""):
    (folder / "net.prototxt").write_text(NET)
    fields += ' base_lr: 0.1 lr_policy: "exp" gamma: 0.9 max_iter: 9 random_seed: 1'
    files = f'net: "{folder.as_posix()}/net.prototxt" snapshot_prefix: "{folder.as_posix()}/s"'
    (folder / "solver.prototxt").write_text(f"{files} {fields}")
    return caffe.get_solver(folder / "solver.prototxt")


def step(solver):
    for name in ("data", "other", "image"):
        act(solver.net, solver.iter, "edit", name, "data")
    solver.step(1)


@pytest.mark.parametrize("iter_size", [1, 3])
def test_training_settles_on_its_tapes(tmp_path, iter_size):
    solver = open_solver(tmp_path, f"iter_size: {iter_size}")
    step(solver)
    with mock.patch.object(Tape, "finish", side_effect=AssertionError("it recorded again")):
        for _ in range(3):
            step(solver)


def test_the_update_follows_edited_multipliers(tmp_path):
    solver = open_solver(tmp_path, "weight_decay: 0.5")
    step(solver)
    weights, bias = solver.net.params["fc"]
    before = weights.data.copy(), bias.data.copy()
    weights.lr_mult, bias.decay_mult = 0, 2
    solver.net.clear_param_diffs()
    solver.apply_update()
    assert_close(weights.data, before[0])
    assert_close(bias.data, before[1] * (1 - 0.1 * 0.9 * 0.5 * 2))


def test_the_last_step_stays_in_the_diff_through_a_restore(tmp_path):
    solver = open_solver(tmp_path, "momentum: 0.9")
    solver.snapshot()
    bias = solver.net.params["fc"][1]
    before = bias.value.copy()
    step(solver)
    taken = before - bias.value
    solver.restore(tmp_path / "s_iter_0.solverstate")
    assert_close(bias.diff, taken)


def test_a_bad_label_is_named_in_a_repeat_and_the_net_recovers():
    net = open_net(NET, "TEST", seed=1)
    inputs = {"data": normal(6, 3, 6, 6), "other": normal(6, 8, 6, 6)}
    inputs["image"] = normal(6, 2, 6, 6)
    expected = net.forward(**inputs, label=np.zeros(6))["loss"].item()
    with pytest.raises(ProtolintError, match="got the label 7"):
        net.forward(**inputs, label=np.full(6, 7))
    assert net.forward(**inputs, label=np.zeros(6))["loss"] == pytest.approx(expected)


def test_a_failure_while_recording_leaves_the_inputs_whole():
    net = open_net(
        layer("Input", "", "data x label", SHAPES)
        + layer("Convolution", "x", "early", CONVOLUTION)
        + layer("MVN", "early", "between")
        + layer(
            "InnerProduct", "data", "plain", f"inner_product_param {{ num_output: 3 {FILLED} }}"
        )
        + layer("Convolution", "data", "spatial", CONVOLUTION)
        + layer("SoftmaxWithLoss", "plain label", "loss")
    )
    x = normal(4, 8, 6, 6)
    with pytest.raises(ProtolintError, match="got the label 7"):
        net.forward(data=x, x=x, label=np.full(4, 7))
    net.blobs["label"].data[...] = 0
    with strict_tapes():
        net.forward()
    assert_close(net.blobs["data"].data, x)


@pytest.mark.parametrize("holds", [False, True])
def test_an_image_is_read_where_the_user_wrote_it(holds):
    """With a 1x1 filter of ones, the top sums the channels and the gradient sums the positions."""
    ones = "convolution_param { num_output: 1 kernel_size: 1 weight_filler { value: 1 } }"
    text = layer("Input", "", "x", "input_param { shape { dim: [4, 3, 5, 5] } }")
    net = open_net("force_backward: true " + text + layer("Convolution", "x", "y", ones), "TRAIN")
    held = net.blobs["x"].data if holds else None
    for seed, edits_between in enumerate([False, False, True, False, True, True, False]):
        x = before = normal(4, 3, 5, 5, seed=seed)
        (net.blobs["x"].data if held is None else held)[...] = x
        with strict_tapes():
            net.run_forward()
            if edits_between:
                net.blobs["x"].data[...] = x = -2 * x
            net.clear_param_diffs()
            net.backward(y=np.ones((4, 1, 5, 5)))
        assert_close(net.blobs["x"].data, x)
        assert_close(net.blobs["y"].data, before.sum(1, keepdims=True))
        assert_close(net.learnable_params[0].diff.ravel(), x.sum((0, 2, 3)))


def test_an_edit_that_a_partial_pass_took_up_reaches_an_earlier_convolution():
    fields = "convolution_param { num_output: 4 kernel_size: 3 }"
    text = layer("Input", "", "x", "input_param { shape { dim: [4, 3, 12, 12] } }")
    text += "".join(layer("Convolution", "x", top, fields, name=top) for top in "ab")
    net = open_net("force_backward: true " + text, "TRAIN")
    net.forward(x=np.ones((4, 3, 12, 12)))
    net.blobs["x"].data[...] = 2
    net.forward(start="b")
    net.blobs["a"].diff[...] = 1
    net.backward()
    assert_close(net.params["a"][0].diff, np.full((4, 3, 3, 3), 2 * 4 * 10 * 10))


def test_an_array_that_is_held_while_its_blob_shrinks_stays_live():
    text = layer("Input", "", "x", "input_param { shape { dim: [4, 3] } }")
    net = open_net(text + layer("Power", "x", "y", "power_param { scale: 2 }"))
    held = net.blobs["x"].data
    for rows in (3, 2):
        net.blobs["x"].reshape(rows, 3)
        for value in (1, 2, 3):
            held[...] = value
            assert_close(net.forward()["y"], np.full((rows, 3), 2 * value))


def test_the_update_reaches_weights_that_another_net_owns(tmp_path):
    fields = "momentum: 0.9 weight_decay: 0.1"
    alone, sharing = open_solver(tmp_path, fields), open_solver(tmp_path, fields)
    owner = open_net(NET, "TRAIN", seed=1)
    sharing.net.share_with(owner)
    for solver in (alone, sharing) * 3:
        step(solver)
    for ours, expected in zip(owner.learnable_params, alone.net.learnable_params, strict=True):
        assert_close(ours.data, expected.data)


def test_a_convolution_on_a_later_axis_repeats_after_a_strided_view():
    fields = f"convolution_param {{ num_output: 2 kernel_size: 2 axis: 2 {FILLED} }}"
    text = layer("Input", "", "x", "input_param { shape { dim: [2, 4, 3, 5] } }")
    text += layer("Slice", "x", "a b") + layer("Convolution", "a", "y", fields)
    net, x = open_net(text, seed=1), normal(2, 4, 3, 5)
    with strict_tapes():
        net.forward()
        assert_close(net.forward(x=x)["y"], open_net(text, seed=1).forward(x=x)["y"])


def test_tapes_do_not_keep_a_nets_threads_alive():
    net = open_net(NET, "TRAIN", threads=2)
    act(net, 0, "train")
    team = weakref.ref(net.team)
    gc.disable()
    try:
        del net
        assert team() is None
    finally:
        gc.enable()


def test_passes_that_keep_changing_are_not_recorded_until_one_comes_twice():
    net = open_net(NET, "TEST")
    for end in ("second", "third"):
        net.forward(end=end)
    with mock.patch.object(Lane, "note", autospec=True, side_effect=Lane.note) as note:
        net.forward(end="second")
        assert not note.called
        net.forward(end="second")
        assert note.called


def test_a_last_layer_of_changing_size_leaves_the_tape_in_use():
    net = open_net(
        """
        layer { name: "in" type: "Input" top: "data" top: "wanted"
          input_param { shape { dim: [4, 3] } shape { dim: 4 } } }
        layer { name: "bend" type: "TanH" bottom: "data" top: "bent" }
        layer { name: "pick" type: "Filter" bottom: "bent" bottom: "wanted" top: "picked" }
        """
    )
    net.forward()
    with mock.patch.object(Tape, "finish", side_effect=AssertionError("it recorded again")):
        for count in (3, 1, 0, 4):
            x = normal(4, 3, seed=count)
            picked = net.forward(data=x, wanted=np.arange(4) < count)["picked"]
            assert_close(picked, np.tanh(x[:count]))


def record(team, function, *lasting):
    arenas = [Arena(smallest=1) for _ in range(team.size)]
    tape = Tape(arenas, arenas, lasting)
    with team.working(), tape.lanes[0].noting():
        function()
    return tape


def test_an_array_that_no_call_made_spoils_the_tape():
    team, constant = Team(1), constant_array(np.ones(3))
    assert record(team, lambda: put(empty((3,)), constant)).is_kept
    assert not record(team, lambda: put(empty((3,)), constant + 1)).is_kept


@pytest.mark.parametrize("failing", [0, 1, 2])
def test_a_failure_in_a_repeat_frees_the_other_threads(failing):
    team, counts = Team(3), np.zeros(3)

    def count(cell):
        cell += 1
        if cell == 3 and np.shares_memory(cell, counts[failing : failing + 1]):
            raise KeyError("on purpose")

    def twice():
        for _ in range(2):
            parallel(lambda rank: do(count, counts[rank : rank + 1]), range(3))

    phases = record(team, twice, counts).finish()
    with team.working():
        with pytest.raises(KeyError, match="on purpose"):
            team.repeat(phases)
        counts[...] = 10
        team.repeat(phases)
    assert counts.tolist() == [12, 12, 12]
