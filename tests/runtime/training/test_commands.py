import csv
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import protolint.runtime as caffe
from protolint.report.text import width
from tests.runtime.nets import assert_close
from tests.runtime.training import record, samples
from tests.runtime.training.record import RECORDED, needs_caffe
from tests.runtime.training.samples import training_net, write_solver

WEIGHTS = RECORDED / "SGD_iter_3.caffemodel"
SEEDED = 'base_lr: 0.05 momentum: 0.9 lr_policy: "fixed" snapshot_prefix: "out/run" random_seed: 1 '
SHORT = SEEDED + "max_iter: 6 snapshot: 2 display: 2 test_iter: 1 test_interval: 3 "
ENDLESS = SEEDED + "max_iter: 100000000 display: 20 snapshot_after_train: false"
PROTOLINT = [sys.executable, "-m", "protolint"]
MPIEXEC = Path(sys.executable).with_name("mpiexec")
NUMBER = r"-?\d+\.?\d*(?:e-?\d+)?"

needs_mpi = pytest.mark.skipif(not MPIEXEC.exists(), reason="needs mpiexec")


def files_in(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def test_the_log_has_caffes_lines_and_numbers(protolint):
    solver = write_solver(samples.LOGGED)
    printed = protolint("train", "-solver", solver, f"--weights={WEIGHTS}", "--log", "logs/a.log")
    ours = "\n".join(record.progress_lines(Path("logs/a.log").read_text())) + "\n"
    theirs = (RECORDED / "train.log").read_text()
    assert re.sub(NUMBER, "#", ours) == re.sub(NUMBER, "#", theirs)
    numbers = [list(map(float, re.findall(NUMBER, text))) for text in (ours, theirs)]
    assert numbers[0] == pytest.approx(numbers[1], rel=1e-4)
    assert record.progress_lines(printed) == ours.splitlines()


def test_a_run_ends_with_a_curve_and_a_summary(protolint):
    printed = protolint("run", write_solver(SHORT), "-gpu", "0", "--metrics", "metrics.csv")
    for text in ("runs on the CPU", "loss |", "Trained 6 iterations", "Test at iteration 6: accur"):
        assert text in printed
    with Path("metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["iteration"] + row["net"][:2] for row in rows] == [
        *("0te", "0tr", "2tr", "3te", "4tr", "6te")
    ]
    assert f"accuracy = {rows[-1]['accuracy']}\n" in printed
    assert f"loss = {rows[2]['total_loss']}\n" in printed


def test_errors_stop_a_run_even_if_the_configuration_ignores_them(protolint):
    Path("protolint.toml").write_text("select = []")
    solver = write_solver(SHORT, training_net().replace("kernel_size: 3", "kernel_size: 5"))
    assert "nothing was run, because of 1 error" in protolint("run", solver, status=1)
    assert not Path("out").exists()


def test_a_net_that_cannot_learn_is_stopped_unless_weights_are_loaded(protolint):
    net = training_net().replace('weight_filler { type: "xavier" }', "")
    assert "nothing was run" in protolint("run", write_solver(SHORT, net), status=1)
    protolint("run", write_solver(f'{SHORT} weights: "{WEIGHTS.as_posix()}"', net))


def test_fine_tuning_says_what_was_loaded(protolint):
    solver = write_solver(SHORT, training_net().replace('name: "conv"', 'name: "new"'))
    printed = protolint("run", solver, "-weights", f"{WEIGHTS},{WEIGHTS}")
    assert "Loaded weights into 2 layers: `fc_a` and `fc_b`" in printed
    assert "No weights for 1 layer, left to the fillers: `new`" in printed


def test_another_runs_snapshots_are_kept_and_the_printed_command_resumes_it(protolint):
    protolint("run", write_solver(SHORT))
    finished = files_in("out")
    for file in Path("out").glob("*_6.*"):
        file.unlink()
    unfinished = files_in("out")
    printed = protolint("run", "solver.prototxt", status=1)
    assert files_in("out") == unfinished
    command = re.search("to resume that one: protolint (.*)", printed)[1]
    assert "with the weights out/run_iter_4.caffemodel" in protolint(*shlex.split(command))
    protolint("run", "solver.prototxt", "-snapshot", "out/run_iter_2.solverstate")
    protolint("run", "solver.prototxt", "--overwrite")
    assert files_in("out") == finished
    Path("out").rename("other")
    protolint("run", "solver.prototxt")
    protolint("run", "solver.prototxt", "-snapshot", "other/run_iter_2.solverstate", status=1)


def test_two_runs_at_once_keep_their_snapshots_apart(protolint, monkeypatch):
    solve, theirs = caffe.Solver.solve, Path("out/run_iter_4.caffemodel")

    def solve_beside_another(solver):
        theirs.write_bytes(b"theirs")
        solve(solver)

    monkeypatch.setattr(caffe.Solver, "solve", solve_beside_another)
    printed = protolint("run", write_solver(SHORT))
    assert theirs.read_bytes() == b"theirs"
    assert f"another run wrote {theirs}" in printed
    assert f"Weights: out/run_{os.getpid()}_iter_6.caffemodel" in printed


def test_the_snapshot_folder_is_tested_before_the_first_step(protolint):
    Path("out").touch()
    printed = protolint("run", write_solver(SHORT), status=1)
    assert "cannot write snapshots to" in printed
    assert "Iteration" not in printed


def test_divergence_names_the_first_layer(protolint):
    rows = samples.ROWS.copy()
    rows[12] = float("nan")
    samples.write_hdf5("first.h5", data=rows, label=samples.LABELS)
    printed = protolint("run", write_solver(SHORT + "test_initialization: false"), status=1)
    assert re.search("`source` is the first .* at iteration 2; check its data", printed)
    assert sorted(files_in("out")) == ["run_iter_2.caffemodel", "run_iter_2.solverstate"]


def test_the_rate_is_not_blamed_before_the_first_update(protolint):
    solver = write_solver(SHORT)
    net = caffe.get_solver(solver).net
    net.params["conv"][0].data[0] = float("nan")
    net.save("bad.caffemodel")
    printed = protolint("run", solver, "-weights", "bad.caffemodel", status=1)
    assert re.search("`conv` is the first .* check the loaded weights", printed)


def test_a_state_or_mean_that_holds_nan_is_named(protolint):
    caffe.get_solver(write_solver(SHORT)).snapshot()
    state = caffe.proto.caffe_pb2.SolverState()
    state.ParseFromString(Path("out/run_iter_0.solverstate").read_bytes())
    state.history[1].data[0] = float("nan")
    Path("bad.solverstate").write_bytes(state.SerializeToString())
    flags = "-snapshot", "bad.solverstate", "--overwrite"
    printed = protolint("run", "solver.prototxt", *flags, status=1)
    assert "bad.solverstate is damaged: its history 1" in printed

    mean = caffe.io.array_to_blobproto(samples.MEAN * float("nan"))
    Path("mean.binaryproto").write_bytes(mean.SerializeToString())
    Path("net.prototxt").write_text(samples.lmdb_net(transform=samples.MEAN_FILE))
    assert "mean.binaryproto is damaged" in protolint("time", "net.prototxt", status=1)


def test_flags_of_caffes_shell_scripts_are_taken(protolint):
    flags = "-weights", "", "--snapshot=", "-alsologtostderr", "--logtostderr=1", "-log_dir=logs"
    protolint("train", "-solver", write_solver(SHORT), *flags)
    assert "Optimization Done." in Path("logs/caffe.INFO").read_text()


def test_a_number_of_threads_that_would_stall_the_machine_is_refused(protolint, capsys):
    with pytest.raises(SystemExit, match="2"):
        protolint("run", "absent.prototxt", "--threads", 9999)
    assert "--threads: expected at most 256" in capsys.readouterr().err


def test_the_resume_command_keeps_the_effects_of_signals(protolint):
    protolint("run", write_solver(SHORT))
    printed = protolint("run", "solver.prototxt", "-sighup_effect", "none", status=1)
    assert "run_iter_6.solverstate --sighup-effect none\n" in printed


def test_debug_info_logs_the_mean_magnitudes(protolint):
    solver = write_solver(SHORT + "debug_info: true")
    printed = protolint("run", solver)
    net = caffe.get_solver(solver).net
    net.forward()
    net.backward()
    expected = {
        "[Forward] Layer source, top blob data data": samples.ROWS[:5],
        "[Forward] Layer tanh, top blob tanh data": net.blobs["tanh"].data,
        "[Backward] Layer tanh, bottom blob conv diff": net.blobs["conv"].diff,
        "[Backward] Layer conv, param blob 0 diff": net.params["conv"][0].diff,
    }
    for text, values in expected.items():
        logged = re.findall(rf"{re.escape(text)}: (\S+)", printed)
        assert len(logged) == 3
        assert float(logged[0]) == pytest.approx(abs(values).mean(), rel=1e-4)


def test_a_label_out_of_range_is_named(protolint):
    samples.write_hdf5("first.h5", data=samples.ROWS, label=samples.LABELS + 7)
    assert re.search(r"`\w+`.* label [789]", protolint("run", write_solver(SHORT), status=1))


def test_a_bad_record_late_in_a_run_costs_no_work(protolint, monkeypatch):
    monkeypatch.setattr("protolint.runtime.commands.run._WORTH_SAVING", 0)
    Path("list.txt").write_text("0.png 0\n1.png 1\n2.png 2\nabsent.png 0\n")
    source = samples.data_net("ImageData", samples.LIST, batch=1)
    printed = protolint("run", write_solver(ENDLESS, training_net(source=source)), status=1)
    assert "--snapshot out/run_iter_3.solverstate" in printed


FAILING_LAYER = """
import caffe

class Failing(caffe.Layer):
    passes = 0

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        self.passes += 1
        if self.passes > 3:
            raise KeyError("a bug")
"""


def test_a_python_layers_exception_late_in_a_run_costs_no_work():
    Path("failing.py").write_text(FAILING_LAYER)
    layer = """layer { name: "py" type: "Python" top: "py"
        python_param { module: "failing" layer: "Failing" } }"""
    script = """from protolint.cli import main; from protolint.runtime.commands import run
run._WORTH_SAVING = 0; main()"""
    solver = write_solver(ENDLESS, training_net() + layer)
    command = [sys.executable, "-c", script, "run", solver, "--allow-python"]
    printed = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "KeyError: 'a bug'" in printed
    assert "--snapshot out/run_iter_3.solverstate --allow-python" in printed


def test_names_stay_text_and_keep_the_columns_straight(protolint):
    net = training_net().replace('"loss"', r'"\033[2J[/b]\n::error"').replace('"tanh"', '"双曲"')
    printed = protolint("run", write_solver(SHORT, net), "--metrics", "metrics.csv")
    printed += Path("metrics.csv").read_text()
    printed += protolint("time", "net.prototxt", "-iterations", 1)
    assert "\033" not in printed
    assert "\n::error" not in printed
    assert len({width(line) for line in printed.splitlines() if line.endswith("%")}) == 1


def started(*arguments):
    process = subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    wait_for(process, "Iteration 20,")
    return process


def wait_for(process, text):
    assert any(text in line for line in process.stdout)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_snapshots_and_stops(number):
    process = started(*PROTOLINT, "run", write_solver(ENDLESS))
    process.send_signal(signal.SIGHUP)
    wait_for(process, "Snapshotting solver state")
    wait_for(process, "lr =")
    process.send_signal(number)
    printed = process.communicate()[0]
    assert process.returncode == 128 + number
    assert Path(re.search(r"Resume with: .* --snapshot (\S+)", printed)[1]).is_file()
    assert len(files_in("out")) == 4


def test_a_run_outlives_its_pipe_and_still_reports_the_signal():
    process = started(*PROTOLINT, "run", write_solver(ENDLESS))
    process.stdout.close()
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert len(files_in("out")) == 2


KILLED_WHILE_WRITING = """
import os, signal, sys
from protolint.cli import main
from protolint.runtime.solver import state
from protolint.runtime.formats import weights

def write_half(path, chunks):
    content = b"".join(chunks)
    path.write_bytes(content[: len(content) // 2 if "iter_4" in path.name else None])
    if "iter_4" in path.name:
        os.kill(os.getpid(), signal.SIGKILL)

globals()[sys.argv[1]].write_chunks = write_half
main(["run", "solver.prototxt"])
"""


@pytest.mark.parametrize("module", ["state", "weights"])
def test_a_run_killed_in_the_middle_of_a_snapshot_resumes(module, protolint):
    protolint("run", write_solver(SHORT))
    unbroken = files_in(Path("out").rename("unbroken"))
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_WHILE_WRITING, module], capture_output=True
    )
    assert killed.returncode == -signal.SIGKILL
    command = re.search(
        "resume that one: protolint (.*)", protolint("run", "solver.prototxt", status=1)
    )
    assert "run_iter_2" in command[1]
    protolint(*shlex.split(command[1]))
    assert files_in("out") == unbroken


def with_small_files(*arguments):
    """As on a disk that is nearly full."""
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (900, 900))"
    program = f"{limit}; import sys, protolint.cli; sys.exit(protolint.cli.main())"
    return subprocess.run(
        [sys.executable, "-Bc", program, *arguments], capture_output=True, text=True
    )


@pytest.mark.parametrize("snapshot_format", ["BINARYPROTO", "HDF5"])
def test_a_full_disk_gives_a_message_and_loses_nothing(snapshot_format, protolint):
    protolint("run", write_solver(f"{SHORT} snapshot_format: {snapshot_format}"))
    before = files_in("out")
    Path("log").write_bytes(bytes(800))
    done = with_small_files("run", "solver.prototxt", "--overwrite", "--log", "log")
    assert done.returncode
    assert "the log log ends here" in done.stderr
    assert re.search(r"error: .*out/run_iter_2\.\S+: File too large", done.stderr)
    assert files_in("out") == before


def test_a_full_disk_leaves_no_database():
    before = sorted(os.listdir())  # noqa: PTH208
    done = with_small_files("dataset", "list.txt", "--root", "pictures", "new")
    assert done.stderr.startswith("error: cannot write new: ")
    assert sorted(os.listdir()) == before  # noqa: PTH208


@needs_mpi
def test_two_ranks_equal_one_process_with_the_doubled_batch(protolint):
    fields = SHORT + "clip_gradients: 1 iter_size: 2 weight_decay: 0.1"
    solver = write_solver(fields, training_net(batch=3))
    command = [MPIEXEC, "-n", "2", *PROTOLINT, "run", solver, "--mpi"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Optimization Done") == 1
    Path("out").rename("ranks")
    protolint("run", write_solver(fields, training_net(batch=6)))
    two, one = (
        caffe.Net("net.prototxt", caffe.TEST, f"{folder}/run_iter_6.caffemodel")
        for folder in ("ranks", "out")
    )
    for name, blobs in one.params.items():
        for ours, expected in zip(two.params[name], blobs, strict=True):
            assert_close(ours.data, expected.data, 1e-5)


@needs_mpi
def test_a_failing_rank_ends_the_job_with_its_message():
    Path("list.txt").write_text("0.png 0\n1.png 1\n2.png 2\nabsent.png 0\n")
    source = samples.data_net("ImageData", samples.LIST, batch=1)
    solver = write_solver(ENDLESS, training_net(source=source))
    command = [MPIEXEC, "-n", "2", *PROTOLINT, "run", solver, "--mpi"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode
    assert "error: rank 1: list.txt:4: `pictures/absent.png` cannot be read" in done.stderr


def test_test_gives_caffes_scores(protolint):
    write_solver("")
    printed = protolint("test", "-model", "net.prototxt", "-weights", WEIGHTS, "-iterations", 2)
    caffes = re.findall(r"Test net output #\d: (\w+) = (\S+)", (RECORDED / "train.log").read_text())
    for name, value in caffes[:2]:
        ours = re.search(rf"\] {name} = (\S+)", printed)[1]
        assert float(ours) == pytest.approx(float(value), rel=1e-4)


def test_a_net_in_place_of_a_solver_is_one_message(protolint):
    write_solver("")
    printed = protolint("run", "net.prototxt", status=2)
    assert printed == "error: net.prototxt is a net, but a solver is needed here\n"


def test_test_refuses_a_layer_without_weights(protolint):
    write_solver("", training_net().replace('name: "conv"', 'name: "new"'))
    printed = protolint("test", "net.prototxt", "--weights", WEIGHTS, status=1)
    assert "has no weights for `new`" in printed


@pytest.mark.parametrize(("phase", "has_accuracy"), [("TRAIN", False), ("TEST", True)])
def test_time_lists_the_layers_of_a_phase(phase, has_accuracy, protolint):
    write_solver("")
    printed = protolint("time", "-model=net.prototxt", "-iterations", 2, "-phase", phase)
    assert re.search(r"^conv +Convolution +[\d.]+ +[\d.]+ +\d+%$", printed, re.M)
    assert "Average Forward-Backward: " in printed
    assert ("accuracy\tforward" in printed) == has_accuracy


def test_stages_and_levels_reach_the_training_net(protolint):
    extra = """layer { name: "extra" type: "Reduction" bottom: "label" top: "extra"
        include { stage: "a" stage: "b" min_level: 2 } }"""
    solver = write_solver(SHORT, training_net() + extra)
    assert "extra = " in protolint("run", solver, "-stage", "a,b", "-level", 2)
    assert "extra = " not in protolint("run", solver, "-stage", "a,b", "--overwrite")


def test_the_demo_learns_and_keeps_earlier_work(protolint):
    Path("protolint-demo").mkdir()
    printed = protolint("demo")
    assert "no problems" in printed
    assert float(re.search(r"Test at iteration 200: accuracy ([\d.]+)", printed)[1]) > 0.7
    assert "no problems" in protolint("check", "protolint-demo-2")
    assert "exists" in protolint("demo", "protolint-demo-2", status=1)


@needs_caffe
def test_caffe_scores_our_snapshot_as_we_do(protolint):
    protolint("run", write_solver(SHORT))
    flags = "-model", "net.prototxt", "-weights", "out/run_iter_6.caffemodel"
    logs = protolint("test", *flags), record.caffe_tool("caffe", "test", *flags)
    ours, theirs = (list(map(float, re.findall(r"\] (?:accuracy|loss) = (\S+)", x))) for x in logs)
    assert len(ours) == 2
    assert ours == pytest.approx(theirs, rel=1e-4)


def test_an_update_that_runs_out_of_memory_leaves_no_snapshot(protolint, monkeypatch):
    def fail(*arguments):
        raise MemoryError

    monkeypatch.setattr("protolint.runtime.commands.run._WORTH_SAVING", -1)
    monkeypatch.setattr("protolint.runtime.solver.rules.SGD.apply", fail)
    assert "out of memory" in protolint("run", write_solver(SHORT), status=1)
    assert not files_in("out")
