"""The manual's examples run as written.

A page's `console` and `python` blocks run in order, in a folder that holds the demo. A block after
`<!-- file: NAME -->` is written to NAME. Shown output must appear in the real one; `...` skips.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?:<!-- file: (.+?) -->\n+)?```(\w*)[^\n]*\n(.*?)^```$", re.M | re.S)
ENVIRONMENT = {
    **os.environ,
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "COLUMNS": "120",
}


def blocks(page):
    found = BLOCK.findall(page.read_text("utf-8"))
    return [block for block in found if block[0] or block[1] in ("console", "python")]


def run(command, folder):
    return subprocess.run(
        command,
        cwd=folder,
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=300,
    )


def check_command(command, shown, folder):
    done = run(["bash", "-c", command], folder)
    assert "Traceback" not in done.stdout, done.stdout
    may_fail = re.search(r"error|warning|would", shown, re.I) or " --diff" in command
    assert done.returncode == 0 or may_fail, f"$ {command}\n{done.stdout}"
    output, position = " ".join(done.stdout.split()), 0
    for piece in re.split(r"\.\.\.|\n", shown):
        position = output.find(" ".join(piece.split()), position)
        assert position >= 0, f"$ {command}\nlacks {piece!r}:\n{done.stdout}"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    check_command("protolint demo demo", "", folder)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_examples_run(page, demo, tmp_path):
    folder = Path(shutil.copytree(demo, tmp_path / "page"))
    program = ""
    for name, language, text in blocks(page):
        if name:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8")
        elif language == "python":
            program += text
            done = run([sys.executable, "-c", program], folder)
            assert done.returncode == 0, done.stdout
        else:
            for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
                command, shown = re.split(r"(?<!\\)\n", step, maxsplit=1)
                check_command(command, shown, folder)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text("utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
