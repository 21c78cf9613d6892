from pathlib import Path

import pytest

from protolint.cli import main
from tests.lsp.texts import NET, SOLVER, TWO_PHASES
from tests.report.test_drawing import needs_graphviz


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.prototxt").write_text(NET)


@needs_graphviz
@pytest.mark.parametrize(
    ("name", "start"),
    [("my net.svg", b"<?xml"), ("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF"), ("a.dot", b"digraph")],
)
def test_the_suffix_picks_the_format(name, start):
    assert main(["graph", "net.prototxt", "-o", name]) == 0
    assert Path(name).read_bytes().startswith(start)


def test_without_graphviz_only_dot_is_written(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["graph", "net.prototxt", "-o", "net.dot"]) == 0
    assert main(["graph", "net.prototxt", "-o", "net.svg"]) == 2
    assert "install graphviz" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.dot", "net.prototxt"]


def test_a_huge_net_is_not_laid_out(monkeypatch, capsys):
    monkeypatch.setattr("protolint.cli.graph._MAX_LAYERS", 5)
    assert main(["graph", "net.prototxt", "-o", "net.svg"]) == 1
    assert "the net has 6 layers" in capsys.readouterr().err
    assert main(["graph", "net.prototxt", "-o", "net.dot"]) == 0


def test_the_net_cannot_be_overwritten():
    with pytest.raises(SystemExit):
        main(["graph", "net.prototxt", "-o", "net.prototxt"])
    assert Path("net.prototxt").read_text() == NET


def test_a_phase_and_a_solver_choose_the_graph(capsys):
    Path("net.prototxt").write_text(TWO_PHASES)
    Path("solver.prototxt").write_text(SOLVER)
    for arguments, shape in (
        (["net.prototxt"], "(2, 4)"),
        (["net.prototxt", "--phase", "train"], "(8, 4)"),
        (["solver.prototxt"], "(8, 4)"),
    ):
        assert main(["graph", *arguments]) == 0
        assert shape in capsys.readouterr().out


def test_a_broken_net_is_drawn_and_an_unreadable_one_is_not(capsys):
    Path("net.prototxt").write_text(NET.replace("ReLU", "Relu"))
    assert main(["graph", "net.prototxt", "-o", "net.dot"]) == 0
    assert "1 finding" in capsys.readouterr().out
    Path("solver.prototxt").write_text(SOLVER.replace("net.prototxt", "gone.prototxt"))
    assert main(["graph", "solver.prototxt", "-o", "solver.dot"]) == 1
    assert "gone.prototxt" in capsys.readouterr().err
