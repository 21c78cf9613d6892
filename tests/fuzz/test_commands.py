"""Damaged and hostile files through every static command."""

import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protolint.cli import main
from protolint.source import decode, encode

CASES = sorted(Path(__file__).parents[1].joinpath("cases").glob("*.prototxt"))
TEXTS = [decode(path.read_bytes()) for path in CASES]
PIECES = [re.findall(r'"[^"\n]*"|[\w.-]+|\s+|.', text) for text in TEXTS]
WORDS = sorted({piece for pieces in PIECES for piece in pieces})
NUMBERS = ["0", "-1", "1", "2147483647", "4294967295", "1e39", "nan", "-inf"]
FORMATS = ["full", "concise", "json", "sarif", "github", "gitlab"]
READING = [["check"], ["shapes", "--explain"], ["shapes", "--output-format", "json"], ["graph"]]
WRITING = [["check", "--fix", "--unsafe-fixes"], ["fmt"], ["upgrade"]]
HOSTILE = r"\x1b[2J\x1b]0;x\x07\302\233[/b][red]<script>&\n::error::x\r::stop-commands::y\""


@st.composite
def mutants(draw):
    pieces = list(PIECES[draw(st.integers(0, len(PIECES) - 1))])
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.sampled_from([i for i, piece in enumerate(pieces) if not piece.isspace()]))
        alike = (
            NUMBERS if pieces[at][:1].isdigit() else [w for w in WORDS if w[0] == pieces[at][:1]]
        )
        pieces[at] = draw(st.sampled_from(alike or WORDS) | st.sampled_from(["", *WORDS]))
    return "".join(pieces)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command on a text, and gives all that it printed."""
    monkeypatch.chdir(tmp_path)
    Path("tiny-net.prototxt").write_bytes(CASES[0].with_name("tiny-net.prototxt").read_bytes())

    def run(command, text):
        Path("net.prototxt").write_bytes(encode(text))
        assert main([*command, "net.prototxt"]) in (0, 1, 2)
        printed = capsys.readouterr()
        assert "internal error" not in printed.out + printed.err
        return printed

    return run


@given(text=mutants())
def test_no_command_crashes_on_a_damaged_file(run, text):
    for command in READING + WRITING:
        run(command, text)


@pytest.fixture(params=["bottom-typo", "concat-pool-rounds-up", "v0-padding-layer", "tiny-net"])
def hostile(request):
    """A net in which every name holds escapes, markup and workflow commands."""
    text = CASES[0].with_name(f"{request.param}.prototxt").read_text("utf-8")
    return re.sub(r'((?:name|top|bottom): "\w+)', lambda name: name[1] + HOSTILE, text)


@pytest.mark.parametrize(
    "command",
    [*READING, *WRITING, *(["check", "--output-format", name] for name in FORMATS)],
    ids=" ".join,
)
def test_names_stay_text(run, hostile, command):
    out, err = run(command, hostile)
    assert not re.search(r"[\x07\x1b\x9b\r]|^\s*::(?:error::x|stop)", out + err, re.MULTILINE)
    if command[-1] in ("json", "sarif", "gitlab"):
        json.loads(out)


def test_names_stay_text_in_a_picture(run, hostile):
    if not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    run(["graph", "-o", "net.svg"], hostile)
    assert not [node for node in ElementTree.parse("net.svg").iter() if "script" in node.tag]


def test_one_long_name_does_not_widen_every_row(run):
    source = f'layer {{ name: "{"x" * 100_000}" type: "Input" top: "a" }}'
    out, _ = run(["shapes"], source + 'layer { type: "ReLU" bottom: "a" top: "a" }' * 100)
    assert len(out) < 100_000
