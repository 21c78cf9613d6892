"""What pycaffe's users rely on: live arrays, partial passes, reshaping, sharing."""

import gc
import multiprocessing
import weakref

import numpy as np
import pytest

import protolint.runtime as caffe
from protolint.errors import ProtolintError
from protolint.runtime.engine import memory, plan
from protolint.runtime.formats import blob_files
from tests.helpers import graph_of
from tests.runtime.nets import assert_close, normal, open_net

FILLED = 'weight_filler { type: "xavier" } bias_filler { type: "gaussian" }'
INPUT = """
layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [4, 16, 12, 12] } } }
"""
BODY = f"""{INPUT}
layer {{ name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param {{ num_output: 16 kernel_size: 3 pad: 1 {FILLED} }} }}
layer {{ name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }}
layer {{ name: "scale" type: "Scale" bottom: "conv" top: "conv" scale_param {{ bias_term: true }} }}
layer {{ name: "relu" type: "ReLU" bottom: "conv" top: "conv" }}
layer {{ name: "side" type: "TanH" bottom: "conv" top: "side" }}
layer {{ name: "sum" type: "Eltwise" bottom: "conv" bottom: "side" top: "sum" }}
layer {{ name: "pool" type: "Pooling" bottom: "sum" top: "pool"
  pooling_param {{ global_pooling: true }} }}
layer {{ name: "fc" type: "InnerProduct" bottom: "pool" top: "fc"
  inner_product_param {{ num_output: 3 {FILLED} }} }}
"""
FORCED = "force_backward: true" + BODY
DROPOUT = INPUT + 'layer { name: "drop" type: "Dropout" bottom: "data" top: "drop" }'
X = normal(4, 16, 12, 12)


@pytest.fixture(params=[1, 2])
def make(request, monkeypatch):
    monkeypatch.setattr(plan, "WORTH_SPLITTING", 0)

    def make(text=FORCED, phase="TRAIN", **options):
        net = open_net(text, phase, **{"threads": request.param, "seed": 1, **options})
        for blob in net.params.get("norm", ()):
            blob.assign(np.full(blob.shape, 2))
        return net

    return make


def both_passes(net):
    net.forward(data=X)
    return net.backward(fc=normal(4, 3))["data"].copy()


def test_it_describes_itself_as_pycaffe_does(make):
    net = make()
    assert list(net.blobs) == ["data", "conv", "side", "sum", "pool", "fc"]
    assert list(net.params) == ["conv", "norm", "scale", "fc"]
    assert (net.inputs, net.outputs) == (["data"], ["fc"])
    assert (net.bottom_names["sum"], net.top_names["relu"]) == (["conv", "side"], ["conv"])
    assert net.layer_dict["fc"].type == "InnerProduct"
    assert net.layer_dict["fc"].blobs == net.params["fc"]
    blob = net.blobs["fc"]
    assert (blob.num, blob.channels, blob.height, blob.width, blob.count) == (4, 3, 1, 1, 12)
    assert not blob.data.any()


def test_arrays_stay_the_same_live_objects(make):
    net = make()
    data, conv, gradient = net.blobs["data"].data, net.blobs["conv"].data, net.blobs["conv"].diff
    row = net.blobs["side"].data[1]  # Only a view of this one is held.
    fresh = make()
    both_passes(fresh)
    data[...] = X
    net.forward()
    net.backward(fc=normal(4, 3))
    assert net.blobs["conv"].data is conv
    assert conv.flags.c_contiguous and conv.flags.writeable
    assert_close(conv, fresh.blobs["conv"].data)
    assert_close(gradient, fresh.blobs["conv"].diff)
    assert_close(row, np.tanh(conv[1]))


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize(("layer", "index"), [("conv", 0), ("conv", 1), ("norm", 1), ("scale", 0)])
def test_edits_of_weights_reach_transformed_and_folded_ones(make, layer, index, held):
    net, fresh = make(BODY, "TEST"), make(FORCED, "TEST", convolution="im2col")
    view = net.params[layer][index].data[2:] if held else None
    net.forward(data=X)
    for _ in range(2):
        (view if held else net.params[layer][index].data[2:])[...] *= 3
        fresh.params[layer][index].data[2:] *= 3
        assert_close(net.forward()["fc"], fresh.forward(data=X)["fc"])


def test_weights_are_transformed_once_while_nobody_holds_them(make, monkeypatch):
    net = make(BODY, "TEST")
    net.params["conv"][0].data[...] = 1
    net.forward()
    monkeypatch.setattr(net.layer_dict["conv"].kernel, "pack", None)
    assert net.forward(data=X)["fc"].any()


def test_a_layer_at_a_time_equals_a_whole_pass(make):
    whole, net = make(), make()
    expected = both_passes(whole)
    net.blobs["data"].data[...] = X
    for name in net.layer_dict:
        net.forward(start=name, end=name)
    net.blobs["fc"].diff[...] = normal(4, 3)
    for name in reversed(net.layer_dict):
        net.backward(start=name, end=name)
    assert_close(net.blobs["data"].diff, expected)
    assert_close(net.params["scale"][0].diff, whole.params["scale"][0].diff)


def test_a_backward_pass_may_start_inside_fused_layers(make):
    net, unfused = make(), make()
    unfused.forward(end="norm", data=X)
    unfused.forward(start="scale")
    net.forward(data=X)
    for either in (net, unfused):
        either.blobs["conv"].diff[...] = X
        either.backward(start="norm")
    assert_close(net.blobs["data"].diff, unfused.blobs["data"].diff)
    assert_close(net.blobs["conv"].data, unfused.blobs["conv"].data)
    assert_close(net.params["norm"][2].data, [2 * 0.999 + 1])


def test_a_partial_pass_shows_and_reads_what_a_name_holds(make):
    net = make()
    assert net.forward(end="conv", data=X)["conv"].min() < 0
    net.blobs["conv"].data[...] = X
    assert_close(net.forward(start="relu", end="side")["side"], np.tanh(np.maximum(X, 0)))


def test_a_repeated_backward_pass_replaces_blob_gradients_and_adds_parameters(make):
    net = make()
    first = both_passes(net)
    weights = net.params["conv"][0].diff
    once = weights.copy()
    assert_close(net.backward()["data"], first)
    assert_close(weights, 2 * once)
    net.clear_param_diffs()
    assert not weights.any()


def test_a_repeated_backward_pass_from_a_branch_does_not_pile_up(make):
    net = make()
    net.forward(data=X)
    net.blobs["side"].diff[...] = 1
    first = net.backward(start="side")["data"].copy()
    assert_close(net.backward(start="side")["data"], first)


def test_keep_changes_no_result_and_guards_the_other_blobs(make):
    net, plain = make(keep=["sum"]), make()
    assert_close(both_passes(net), both_passes(plain))
    assert_close(net.blobs["sum"].data, plain.blobs["sum"].data)
    with pytest.raises(ProtolintError, match=r"`side`.*`keep`"):
        _ = net.blobs["side"].data
    with pytest.raises(ProtolintError, match="cannot keep `nothing`"):
        make(keep=["nothing"])
    with pytest.raises(ProtolintError, match="forward passes only"):
        make(BODY, "TEST", keep=[]).backward()


def test_reshaping_between_passes(make):
    net = make(BODY, "TEST")
    expected = net.forward(data=X)["fc"].copy()
    net.blobs["data"].reshape(1, 16, 5, 7)
    net.reshape()
    assert net.blobs["sum"].data.shape == (1, 16, 5, 7)
    net.forward()
    net.blobs["data"].reshape(3, 16, 12, 12)
    assert_close(net.forward(data=X[:3])["fc"], expected[:3])


def test_a_reshape_that_the_weights_cannot_follow_is_refused_and_can_be_undone(make):
    net = make(BODY, "TEST")
    expected = net.forward(data=X)["fc"].copy()
    net.blobs["data"].reshape(4, 5, 12, 12)
    with pytest.raises(ProtolintError, match=r"`conv` has a parameter of shape \(16, 16, 3, 3\)"):
        net.forward()
    net.blobs["data"].reshape(*X.shape)
    assert_close(net.forward(data=X)["fc"], expected)


def test_any_number_of_items_runs_in_batches(make):
    net, items = make(FORCED, "TEST"), normal(6, 16, 12, 12)
    outputs, diffs = net.forward_backward_all(data=items, fc=np.ones((6, 3)))
    assert_close(net.forward_all(["pool"], data=items)["fc"], outputs["fc"])
    assert_close(outputs["fc"][2:], net.forward(data=items[2:])["fc"])
    assert_close(diffs["data"][2:], net.backward(fc=np.ones((4, 3)))["data"])


def test_a_sharing_net_follows_updates(make):
    trained, tested = make(), make(BODY, "TEST", seed=2)
    tested.share_with(trained)
    tested.forward(data=X)
    for param in trained.learnable_params:
        param.assign(np.full(param.shape, 0.5))
    fresh = make(BODY, "TEST")
    for param in fresh.learnable_params:
        param.data[...] = 0.5
    assert_close(tested.forward()["fc"], fresh.forward(data=X)["fc"])


def test_draws_follow_from_the_seed_and_the_pass(make):
    net, resumed = make(DROPOUT), make(DROPOUT)
    first, second = (net.forward(data=X)["drop"].copy() for _ in range(2))
    resumed.seek(1)
    assert (resumed.forward(data=X)["drop"] == second).all()
    assert (first != second).any()
    assert ((first[:2] == 0) != (first[2:] == 0)).any()


def test_it_finds_the_first_layer_that_is_not_finite(make):
    net = make(keep=[])
    net.forward(data=X)
    assert net.first_non_finite() is None
    net.params["scale"][1].data[3] = np.inf
    net.forward()
    assert net.first_non_finite().node.name == "scale"


def test_a_failure_on_one_thread_frees_the_others(make, monkeypatch):
    net = make()
    expected = both_passes(net)
    side = net.layer_dict["side"]
    backward = side.backward

    def fail(diffs, bottoms, tops, context):
        if context.part == net.threads - 1:
            raise KeyError("on purpose")
        return backward(diffs, bottoms, tops, context)

    with monkeypatch.context() as patch, pytest.raises(KeyError, match="on purpose"):
        patch.setattr(side, "backward", fail)
        net.backward()
    assert_close(both_passes(net), expected)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_net_survives_a_fork(make):
    net = make()
    expected = both_passes(net)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_close(both_passes(net), expected), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_arrays_outlive_their_net(make):
    net = make()
    net.forward(data=X)
    blobs, alive = net.blobs, weakref.ref(net)
    del net
    gc.collect()
    assert alive() is None
    assert_close(blobs["side"].data, np.tanh(blobs["conv"].data))


def test_blobs_written_in_a_layer_replace_its_fillers():
    blobs = f"blobs {{ shape {{ dim: 16 }} data: {list(range(16))} }}"
    net = open_net(f'{INPUT}layer {{ name: "b" type: "Bias" bottom: "data" top: "out" {blobs} }}')
    assert_close(net.forward(data=X)["out"], X + np.arange(16).reshape(16, 1, 1))


def test_an_empty_batch_passes_through(make):
    net = make()
    net.blobs["data"].reshape(0, 16, 12, 12)
    assert net.forward()["fc"].shape == (0, 3)
    assert net.backward()["data"].size == 0
    assert not net.params["conv"][0].diff.any()


def test_timings_are_by_layer(make):
    net = make()
    with net.timed() as timings:
        both_passes(net)
    index = list(net.layer_dict).index("fc")
    assert len(timings.forward) == len(net.layers)
    assert timings.forward[index] > 0 < timings.backward[index]


def test_a_net_is_made_from_a_graph_or_from_the_older_arguments(tmp_path):
    net = caffe.Net(graph_of(BODY))
    (tmp_path / "net.prototxt").write_text(BODY)
    net.save(tmp_path / "w.caffemodel")
    loaded = caffe.Net(tmp_path / "net.prototxt", str(tmp_path / "w.caffemodel"), caffe.TEST)
    assert (loaded.params["fc"][0].data == net.params["fc"][0].data).all()


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ('type: "LRN" bottom: "data" top: "data"', r"wrong outputs in place(.|\n)*help:"),
        ('type: "Mystery" bottom: "data" top: "out"', "Mystery layer `it` cannot be run"),
        (
            'type: "Concat" bottom: "data" top: "out" concat_param { per_fla_fuse: true }',
            "`per_fla_fuse` in Concat layer `it` belongs to a fork",
        ),
        ('type: "ReLU" bottom: "date" top: "out"', r"net\.prototxt:3:\d+: error.*`date`"),
    ],
)
def test_what_cannot_run_is_refused_by_name(layer, message):
    with pytest.raises(ProtolintError, match=message):
        open_net(f'{INPUT}layer {{ name: "it" {layer} }}')


def test_a_net_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 2**30)
    net = open_net(BODY)
    net.blobs["data"].reshape(4, 16, 2000, 2000)
    with pytest.raises(ProtolintError, match=r"needs at least .* GiB .* there are 1\.0 GiB"):
        net.forward()


def test_wrong_arguments_get_messages():
    net = open_net(BODY)
    with pytest.raises(ValueError, match="did you mean `conv`"):
        net.forward(end="conf")
    with pytest.raises(ProtolintError, match=r"expected arrays for \['data'\]"):
        net.forward(image=X)
    with pytest.raises(ProtolintError, match=r"\(4, 16, 12, 12\) and the array has \(2, 16"):
        net.forward(data=X[:2])
    with pytest.raises(ProtolintError, match="threads"):
        open_net(BODY, threads=0)


def test_a_solver_given_for_a_net_is_named():
    with pytest.raises(ProtolintError, match="is a solver, but a net is needed"):
        open_net('net: "net.prototxt" base_lr: 0.1')


def test_a_field_from_the_users_own_schema_is_refused(tmp_path):
    (tmp_path / "my.proto").write_text("message PoolingParameter { optional uint32 warp = 99; }")
    (tmp_path / "protolint.toml").write_text('proto = "my.proto"')
    pooling = 'type: "Pooling" bottom: "data" top: "out" pooling_param { kernel_size: 2 warp: 3 }'
    (tmp_path / "net.prototxt").write_text(f'{INPUT}layer {{ name: "it" {pooling} }}')
    with pytest.raises(ProtolintError, match="`warp` in Pooling layer `it` belongs to a fork"):
        caffe.Net(tmp_path / "net.prototxt")


def test_a_field_that_the_users_own_schema_repeats_is_refused(tmp_path):
    schema = "message PoolingParameter { repeated uint32 kernel_size = 2; }"
    (tmp_path / "my.proto").write_text(schema)
    (tmp_path / "protolint.toml").write_text('proto = "my.proto"')
    pooling = 'type: "Pooling" bottom: "data" top: "out" pooling_param { kernel_size: [2, 3] }'
    (tmp_path / "net.prototxt").write_text(f'{INPUT}layer {{ name: "out" {pooling} }}')
    with pytest.raises(ProtolintError, match=r"`out` cannot be run: one of its fields .* schema"):
        caffe.Net(tmp_path / "net.prototxt")


@pytest.mark.parametrize("threads", [5, 8])
def test_a_batch_just_smaller_than_the_team_leaves_no_thread_an_empty_part(threads, monkeypatch):
    monkeypatch.setattr(plan, "WORTH_SPLITTING", 0)
    data = normal(threads - 1, 16, 12, 12)
    one, many = (
        open_net(BODY, "TRAIN", threads=count, seed=1, inputs={"data": data.shape})
        for count in (1, threads)
    )
    assert_close(many.forward(["fc"], data=data)["fc"], one.forward(["fc"], data=data)["fc"])


def test_weights_load_whole_when_the_file_is_read_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(blob_files, "_PIECE", 1000)
    saved, loaded = open_net(BODY, seed=1), open_net(BODY, seed=2)
    saved.save(tmp_path / "net.caffemodel")
    loaded.forward(data=X)  # What it derives from its own weights must not outlive them.
    loaded.copy_from(tmp_path / "net.caffemodel")
    for ours, theirs in zip(loaded.learnable_params, saved.learnable_params, strict=True):
        assert np.array_equal(ours.value, theirs.value)
    assert np.array_equal(loaded.forward(data=X)["fc"], saved.forward(data=X)["fc"])
