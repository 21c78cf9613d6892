import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

import protolint.runtime as caffe
from protolint.errors import ProtolintError
from protolint.schema.binary import binary_class
from tests.runtime.nets import assert_close
from tests.runtime.training import record, samples
from tests.runtime.training.record import RECORDED, needs_caffe
from tests.runtime.training.samples import damaged, resumable, training_net, write_solver

PLAIN = 'base_lr: 0.05 lr_policy: "fixed" max_iter: 4 snapshot_prefix: "run" '


def flat(net, field="data"):
    return np.concatenate([getattr(b, field).ravel() for bs in net.params.values() for b in bs])


def state_of(solver):
    """Its iteration, weights and history, as protobuf itself reads them from a snapshot."""
    solver.snapshot()
    state = binary_class("SolverState").FromString(solver.snapshots.latest.state.read_bytes())
    return state.iter, flat(solver.net), np.concatenate([blob.data for blob in state.history])


def restored(solver_file, state_file):
    text = Path(solver_file).read_text().replace("HDF5", "BINARYPROTO")
    Path("again.prototxt").write_text(
        text.replace('snapshot_prefix: "', 'snapshot_prefix: "again/')
    )
    solver = caffe.get_solver("again.prototxt")
    solver.restore(state_file)
    return solver


def assert_same_state(ours, theirs):
    assert ours[0] == theirs[0]
    assert_close(ours[1], theirs[1])
    assert_close(ours[2], theirs[2])


def assert_trains_as(number, expected):
    solver = caffe.get_solver(write_solver(*samples.solver_case(number)))
    for name, arrays in record.first_weights().items():
        for blob, values in zip(solver.net.params[name], arrays, strict=True):
            blob.data[...] = values
    solver.step(samples.STEPS)
    assert_same_state(state_of(solver), (samples.STEPS, expected["weights"], expected["history"]))
    assert_close(flat(solver.net, "diff"), expected["steps"], 1e-3)


@pytest.mark.parametrize("number", range(record.SOLVER_CASES))
def test_weights_history_and_steps_equal_caffes(number, recorded):
    names = ("weights", "history", "steps")
    assert_trains_as(number, {name: recorded[f"solver/{number}/{name}"] for name in names})


@needs_caffe
def test_more_solvers_equal_caffes():
    numbers = range(100, 400)
    results = record.ask_caffe(*map(record.training_job, numbers))
    for number, expected in zip(numbers, results, strict=True):
        assert_trains_as(number, expected)


@pytest.mark.parametrize(("kind", "snapshot_format"), samples.RESUMABLE.items())
def test_a_run_of_caffes_resumes_here(kind, snapshot_format):
    file, suffix = resumable(kind, snapshot_format), ".h5" * (snapshot_format == "HDF5")
    solver = restored(file, RECORDED / f"{kind}_iter_3.solverstate{suffix}")
    solver.step(3)
    caffes = restored(file, RECORDED / f"{kind}_iter_6.solverstate{suffix}")
    assert_same_state(state_of(solver), state_of(caffes))


@needs_caffe
@pytest.mark.parametrize("kind", samples.TYPES)
@pytest.mark.parametrize(("snapshot_format", "suffix"), [("BINARYPROTO", ""), ("HDF5", ".h5")])
def test_a_run_of_ours_resumes_in_caffe(kind, snapshot_format, suffix):
    file = resumable(kind, snapshot_format)
    caffe.get_solver(file, seed=1).solve()
    last = Path(f"{kind}_iter_6.solverstate{suffix}")
    ours = state_of(restored(file, last))
    last.unlink()
    record.caffe_tool("caffe", "train", "-solver", file, "-snapshot", str(last).replace("6", "3"))
    assert_same_state(ours, state_of(restored(file, last)))


@pytest.mark.parametrize("test_initialization", ["true", "false"])
@pytest.mark.parametrize("stop", [3, 4])
def test_a_resumed_run_ends_in_the_same_bytes(stop, test_initialization):
    source = samples.data_net(
        "ImageData", samples.LIST + " shuffle: true", "crop_size: 4 mirror: 1"
    )
    Path("list.txt").write_text("".join(f"{i}.png {i % 3}\n" for i in range(7)))
    dropout = 'layer { name: "drop" type: "Dropout" bottom: "data" top: "data" }'
    fields = f"""type: "Adam" momentum: 0.9 base_lr: 0.001 lr_policy: "fixed" iter_size: 2
        max_iter: 8 snapshot: 1 snapshot_prefix: "run" random_seed: 5 test_iter: 2 test_interval: 2
        test_initialization: {test_initialization}"""
    file = write_solver(fields, training_net(batch_norm=True, source=source + dropout))
    ends = []
    for resume in (None, f"run_iter_{stop}.solverstate"):
        solver = caffe.get_solver(file)
        solver.solve(resume)
        files = [path.read_bytes() for path in solver.snapshots.latest[1:]]
        ends.append((files, solver.test_nets[0].blobs["loss"].data.item()))
    assert ends[0] == ends[1]


def test_the_weights_beside_a_state_are_preferred():
    solver = caffe.get_solver(write_solver(PLAIN))
    solver.solve()
    Path("moved").mkdir()
    for file in Path().glob("run_iter_4.*"):
        shutil.copy(file, "moved")
    other = caffe.get_solver("solver.prototxt")
    other.solve()
    other.restore("moved/run_iter_4.solverstate")
    np.testing.assert_array_equal(flat(other.net), flat(solver.net))
    Path("moved/run_iter_4.caffemodel").unlink()
    other.restore("moved/run_iter_4.solverstate")
    assert other.restored == Path("run_iter_4.caffemodel")


@pytest.mark.parametrize(
    ("written", "wanted", "message"),
    [
        ("SGD", "Adam", "is of SGD, Nesterov, AdaGrad or RMSProp"),
        ("Adam", "SGD", "is of AdaDelta or Adam"),
        ("SGD", "RMSProp", "negative values where RMSProp keeps squares"),
        ("Adam", "AdaDelta", "negative values where AdaDelta keeps squares"),
    ],
)
def test_another_solvers_history_is_refused(written, wanted, message):
    caffe.get_solver(write_solver(f'{PLAIN} type: "{written}"')).solve()
    solver = caffe.get_solver(write_solver(f'{PLAIN} type: "{wanted}"'))
    with pytest.raises(ProtolintError, match=message):
        solver.restore("run_iter_4.solverstate")


@pytest.mark.parametrize("part", ["caffemodel", "solverstate"])
@pytest.mark.parametrize(("kind", "suffix"), [("SGD", ""), ("Adam", ".h5")])
def test_a_damaged_snapshot_is_named_or_read(kind, suffix, part):
    solver = caffe.get_solver(resumable(kind, "HDF5"))
    for file in RECORDED.glob(f"{kind}_iter_3.*"):
        shutil.copy(file, ".")
    path = Path(f"{kind}_iter_3.{part}{suffix}")

    @given(damaged(path.read_bytes()))
    def restore(content):
        path.write_bytes(content)
        try:
            solver.restore(f"{kind}_iter_3.solverstate{suffix}")
        except ProtolintError as error:
            assert f"{kind}_iter_3" in str(error)

    restore()


def test_callbacks_run_around_the_gradients_and_the_rate_can_be_set():
    solver = caffe.SGDSolver(write_solver(PLAIN))
    bias, seen = solver.net.params["conv"][1], []
    solver.add_callback(lambda: seen.append(bias.diff.any()), lambda: bias.diff.fill(1))
    solver.step(1)
    solver.param.base_lr = 0.5
    solver.step(1)
    assert (seen, solver.iter, solver.lr) == ([False, False], 2, 0.5)
    assert_close(bias.data, [-2 * (0.05 + 0.5)] * 3)


def test_a_solver_class_overrides_the_files_type():
    assert type(caffe.get_solver(write_solver(PLAIN + "solver_type: ADAM"))) is caffe.AdamSolver
    # Seeded, as `delta` shortens the step of a gradient that happens to be near zero.
    solver = caffe.AdaGradSolver(write_solver(PLAIN + "random_seed: 1"))
    solver.step(1)
    assert_close(abs(solver.net.params["fc_a"][1].data), [0.05] * 3)


@pytest.mark.parametrize(
    ("fields", "transform", "name"),
    [
        (PLAIN + "warmup_iter: 5", "", "`warmup_iter`"),
        (PLAIN.replace("fixed", "plateau"), "", '`lr_policy: "plateau"`'),
        (PLAIN + "warmup_iter: 0", "multi_scale: true", "`multi_scale`"),
    ],
)
def test_what_a_fork_adds_is_refused_by_name(fields, transform, name):
    net = training_net(source=samples.lmdb_net(transform=transform))
    with pytest.raises(ProtolintError, match=f"{name} belongs to a fork"):
        caffe.get_solver(write_solver(fields, net))


def test_an_inline_net_that_caffe_would_leave_empty_is_refused():
    Path("old.prototxt").write_text(PLAIN + 'net_param { layers { type: RELU top: "x" } }')
    with pytest.raises(ProtolintError, match="`layers`"):
        caffe.get_solver("old.prototxt")


def test_a_solver_with_errors_is_refused():
    with pytest.raises(ProtolintError, match=r"solver\.prototxt:2:\d+: error"):
        caffe.get_solver(write_solver(PLAIN.replace("fixed", "fxed")))


@pytest.mark.parametrize(
    ("prefix", "name"),
    [("", "solver"), ('"pictures"', "pictures/solver"), ('"new/deep/x"', "new/deep/x")],
)
def test_snapshot_names(prefix, name):
    fields = PLAIN.replace('snapshot_prefix: "run"', prefix and f"snapshot_prefix: {prefix}")
    caffe.get_solver(write_solver(fields)).solve()
    assert Path(f"{name}_iter_4.caffemodel").is_file()


def test_weights_that_are_not_finite_replace_no_snapshot():
    solver = caffe.get_solver(write_solver(PLAIN))
    solver.snapshot()
    good = Path("run_iter_0.caffemodel").read_bytes()
    solver.net.params["fc_b"][1].data[0] = np.nan
    with pytest.raises(ProtolintError, match="`fc_b` has weights that are not finite"):
        solver.snapshot()
    assert Path("run_iter_0.caffemodel").read_bytes() == good
    with pytest.raises(ProtolintError, match=r"`fc_b` is the first .* nan at iteration 0"):
        solver.step(1)


@pytest.mark.parametrize("save", ["save", "save_hdf5"])
def test_weights_round_trip(save):
    Path("net.prototxt").write_text(
        training_net(batch_norm=True).replace("fc_", "conv/é/"), "utf-8"
    )
    first, second = (caffe.Net("net.prototxt", caffe.TRAIN, seed=seed) for seed in (1, 2))
    first.forward()
    getattr(first, save)("weights")
    second.copy_from("weights")
    np.testing.assert_array_equal(flat(first), flat(second))


def test_a_saved_net_holds_its_layers_as_caffes_does():
    resumable("SGD", "BINARYPROTO")
    caffe.Net("net.prototxt", caffe.TRAIN, str(RECORDED / "SGD_iter_3.caffemodel")).save("ours")
    ours, theirs = (
        binary_class("NetParameter").FromString(path.read_bytes())
        for path in (Path("ours"), RECORDED / "SGD_iter_3.caffemodel")
    )
    theirs = [layer for layer in theirs.layer if layer.type != "Split"]
    for our, their in zip(ours.layer, theirs, strict=True):
        for name in ("name", "type", "top", "blobs", "convolution_param", "loss_weight"):
            assert getattr(our, name) == getattr(their, name)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("num_output: 3 kernel", "num_output: 4 kernel"), r"`conv` has a weight of shape \(4,"),
        ((' name: "', ' name: "new_'), "matches no layer of the net"),
    ],
)
def test_weights_that_do_not_fit_are_refused(edit, message):
    Path("net.prototxt").write_text(training_net().replace(*edit))
    with pytest.raises(ProtolintError, match=message):
        caffe.Net("net.prototxt", caffe.TEST, str(RECORDED / "SGD_iter_3.caffemodel"))
