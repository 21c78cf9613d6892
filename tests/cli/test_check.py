import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from protolint.cli import main
from protolint.source import encode
from tests.project.samples import CLEAN, ERROR, PASTED, SOLVER, UNTIDY, WARNING, write

NET = Path("net.prototxt")
LABELS = "item {name:'cat' label:1}"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs modes, links or /dev/full")


@pytest.fixture
def run(tmp_path, monkeypatch, capsysbinary):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(command, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(encode(stdin))))
        status = main(command.split())
        return status, *(data.decode() for data in capsysbinary.readouterr())

    return run


@pytest.mark.parametrize(
    ("text", "flags", "status"),
    [
        (CLEAN, "", 0),
        (ERROR, "", 1),
        (ERROR, "--exit-zero", 0),
        (ERROR, "--ignore F,N101", 0),
        (ERROR, "--select F", 0),
        (ERROR, "--exclude net.* net.prototxt", 0),
        (WARNING, "", 1),
        (WARNING, "--fail-on error", 0),
        (WARNING, "--fail-on error --dialect bvlc", 1),
        (CLEAN + "# protolint: ignore[N101]", "", 0),
        (CLEAN + "# protolint: ignore[N101]", "--fail-on note", 1),
        (CLEAN, "--select nonsense", 2),
        (ERROR, "--select=", 2),
        (CLEAN, "--config none.toml", 2),
        (CLEAN, "--proto none.proto", 2),
        (CLEAN, "--statistics --output-format sarif", 2),
        (CLEAN, "- net.prototxt", 2),
    ],
)
def test_exit_status(run, text, flags, status):
    write({NET: text})
    assert run(f"check {flags}")[0] == status


def test_a_missing_file_does_not_stop_the_others(run):
    write({NET: ERROR})
    status, out, err = run("check gone.prototxt net.prototxt")
    assert (status, "unknown-bottom" in out) == (2, True)
    assert err == "error: gone.prototxt: No such file or directory\n"


def test_a_folder_that_cannot_be_listed_does_not_stop_a_walk(run, monkeypatch):
    def scandir(folder, real=os.scandir):
        if Path(folder).name == "locked":
            raise PermissionError(13, "Permission denied", "locked")
        return real(folder)

    write({NET: CLEAN, "locked/net.prototxt": ERROR})
    monkeypatch.setattr(os, "scandir", scandir)
    warning = "warning: locked: not searched: Permission denied\n"
    assert run("check") == (0, "Checked 1 file: no problems.\n", warning)
    assert run("check locked")[0] == 2


def test_input_gives_a_shape_and_a_misspelt_one_is_named(run):
    pool = '"Pooling" pooling_param { kernel_size: 2 }'
    write({NET: CLEAN.replace('"ReLU"', pool)})
    assert run("check --input data=1,3,?,4")[::2] == (0, "")
    assert "wrong-rank" in run("check --input data=1,3")[1]
    assert "no source layer has a top `dta`; did you mean `data`?" in run("check --input dta=1")[2]


def test_a_bug_names_the_file_that_met_it(run, monkeypatch):
    write({NET: CLEAN})
    monkeypatch.setattr("protolint.cli.check.lint", lambda *_: [][0])
    status, _, err = run("check")
    assert status == 2
    assert err.startswith("error: net.prototxt: internal error, which is a bug in protolint: Index")


def test_a_net_is_reported_once_however_it_is_reached(run):
    write({NET: ERROR, "a/solver.prototxt": SOLVER, "solver.prototxt": SOLVER})
    assert run("check --output-format concise")[1].count("[unknown-bottom]") == 1


def test_other_tools_files_are_counted_and_never_rewritten(run):
    files = {"labels.prototxt": LABELS + " // “x”", "weights.prototxt": "\n\x04\0\udcff“"}
    write(files)
    for command in ("check --fix --unsafe-fixes --add-ignores", "fmt", "upgrade"):
        status, out, _ = run(command)
        assert (status, "Skipped 2 files" in out) == (0, True)
    assert all(Path(name).read_bytes() == encode(text) for name, text in files.items())


def test_diff_changes_nothing_and_fix_does(run):
    write({NET: PASTED, "solver.prototxt": SOLVER})
    status, out, err = run("check --diff")
    assert status == 1
    assert '-  type: “ReLU”\n+  type: "ReLU"\n' in out
    assert "Would fix 1 problem in 1 file." in err
    assert NET.read_text("utf-8") == PASTED
    assert "curly-quotes" not in run("check --fix")[1]
    assert NET.read_text("utf-8") == CLEAN


def test_a_net_is_not_fixed_through_its_solver(run):
    write({NET: PASTED, "solver.prototxt": SOLVER})
    assert "only when it is named" in run("check --fix solver.prototxt")[1]
    assert NET.read_text("utf-8") == PASTED


def test_add_ignores_silences_warnings_and_leaves_errors(run):
    write({NET: WARNING, "broken.prototxt": ERROR})
    status, out, _ = run("check --add-ignores")
    assert (status, "Added 1 ignore comment to 1 file." in out) == (1, True)
    assert Path("broken.prototxt").read_text() == ERROR
    assert run("check net.prototxt --fail-on note")[0] == 0


def test_stdin_takes_the_settings_of_its_name(run):
    write({"old/protolint.toml": 'ignore = ["F202"]\nexclude = ["gen*"]'})
    assert "<stdin>:9:9" in run("check -", WARNING)[1]
    assert run("check - --stdin-filename old/net.prototxt", WARNING)[0] == 0
    assert run("check --fix -", PASTED)[:2] == (0, CLEAN)
    assert run("fmt -", UNTIDY) == (0, CLEAN, "")
    assert run("fmt --stdin-filename old/gen.prototxt", UNTIDY)[:2] == (0, UNTIDY)
    assert run("fmt -", PASTED)[:2] == (1, PASTED)


def test_statistics(run):
    write({NET: PASTED, "a.prototxt": ERROR, "b.prototxt": ERROR})
    out = run("check --statistics")[1]
    assert out.startswith("2  N101  error    unknown-bottom\n1  P201  error    curly-quotes (fix")
    rows = json.loads(run("check --statistics --output-format json")[1])
    assert [(row["code"], row["count"]) for row in rows] == [("N101", 2), ("P201", 1)]


def test_colour(run, monkeypatch):
    write({NET: ERROR})
    assert "\x1b" not in run("check")[1]
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[1;31merror" in run("check")[1]
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in run("check")[1]
    assert "\x1b" in run("check --color always")[1]


def test_fmt_checks_shows_and_rewrites(run):
    write({NET: UNTIDY.rstrip(), "tidy.prototxt": CLEAN})
    summary = "1 file would be formatted, 1 left unchanged.\n"
    assert run("fmt --check") == (1, f"Would be formatted: net.prototxt\n{summary}", "")
    status, out, err = run("fmt --diff")
    assert (status, err) == (1, summary)
    assert "-}\n\\ No newline at end of file\n" in out
    assert run("fmt")[0] == run("fmt --check")[0] == 0
    assert NET.read_text() == CLEAN


def test_fmt_leaves_a_file_with_a_syntax_error(run):
    write({NET: UNTIDY + "}"})
    status, _, err = run("fmt")
    assert (status, NET.read_text()) == (1, UNTIDY + "}")
    assert err.startswith("error: net.prototxt:13:1: not formatted: ")


@posix_only
@pytest.mark.parametrize("command", ["fmt", "upgrade", "check --fix"])
def test_a_rewrite_keeps_mode_link_and_odd_bytes(run, command):
    old = "# caf\udce9\r\nlayers {top:'a' type:RELU}\r\n"
    real = Path("模型 1/real.txt")
    write({real: old.replace("RELU", "relu") if "fix" in command else old})
    real.chmod(0o750)
    NET.symlink_to(real)
    before = real.read_bytes()
    run(command)
    assert real.read_bytes() != before
    assert real.read_bytes().startswith(b"# caf\xe9\r\n")
    assert (NET.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o750)
    assert list(real.parent.iterdir()) == [real]


def test_a_full_disk_loses_nothing(run, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    write({NET: PASTED})
    monkeypatch.setattr(os, "fsync", fail)
    status, out, err = run("check --fix")
    assert (status, err) == (2, "error: net.prototxt: not rewritten: No space left on device\n")
    assert "curly-quotes" in out
    assert (NET.read_text("utf-8"), list(Path().iterdir())) == (PASTED, [NET])


@posix_only
def test_a_closed_pipe_gives_a_message(run):
    write({NET: ERROR})
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "protolint", "check"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.stderr == "error: the output was closed before everything was written\n"


@posix_only
def test_the_status_tells_of_a_closed_pipe_that_takes_errors_too(run):
    write({NET: ERROR})
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "protolint", "check"]
    status = subprocess.call(command, stdout=writer, stderr=writer)
    os.close(writer)
    assert status == 141


@posix_only
@pytest.mark.parametrize("redirection", [">&-", "2>&-"])
def test_a_stream_that_is_closed_from_the_start_is_no_crash(run, redirection):
    write({NET: CLEAN})
    script = f'"$0" -m protolint check net.prototxt gone {redirection}'
    done = subprocess.run(["sh", "-c", script, sys.executable], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stdout + done.stderr) == (2, False)


def test_spawned_workers_say_what_one_process_says(run):
    write({f"{number}.prototxt": text for number, text in enumerate([ERROR, WARNING, LABELS] * 2)})
    write({"protolint.toml": 'per-file-ignores."1.*" = ["F"]'})
    program = (
        "import multiprocessing, sys; from protolint.cli import main;"
        "multiprocessing.set_start_method('spawn'); sys.exit(main())"
    )
    command = [sys.executable, "-c", program, "check", ".", "gone", "--jobs", "2"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == run("check . gone --jobs 1")
