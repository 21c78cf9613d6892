"""The hooks, run by the real pre-commit."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

from tests.project.samples import CLEAN, ERROR, PASTED, UNTIDY, write

MANIFEST = Path(__file__).parents[2] / ".pre-commit-hooks.yaml"


def pre_commit(*arguments):
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PRE_COMMIT_HOME": str(Path("../cache").absolute()),
    }
    command = [sys.executable, "-m", "pre_commit", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")


def test_the_hooks_mend_a_repository(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q", tmp_path / "repo"], check=True)
    monkeypatch.chdir(tmp_path / "repo")
    assert pre_commit("validate-manifest", MANIFEST).returncode == 0
    # The installed command stands in for the environment that pre-commit would download and build.
    check, fmt = ({**hook, "language": "system"} for hook in yaml.safe_load(MANIFEST.read_text()))
    config = {"repos": [{"repo": "local", "hooks": [{**check, "args": ["--fix"]}, fmt]}]}
    mended = {"模型 1/net.prototxt": PASTED, "deploy.prototxt.txt": UNTIDY}
    left = {"old/net.prototxt": ERROR, "notes.txt": PASTED, "labels.prototxt": "item{id:1}"}
    write({**mended, **left, "protolint.toml": 'exclude = ["old/"]'})
    write({".pre-commit-config.yaml": yaml.safe_dump(config)})
    subprocess.run(["git", "add", "."], check=True)

    assert pre_commit("run").stdout.count("files were modified by this hook") == 2
    assert {Path(name).read_text("utf-8") for name in mended} == {CLEAN}
    assert {name: Path(name).read_text("utf-8") for name in left} == left
    assert pre_commit("run", "--all-files").returncode == 0
