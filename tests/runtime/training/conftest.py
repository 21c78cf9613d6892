import shutil
from contextlib import chdir

import numpy as np
import pytest

from protolint.cli import main
from tests.runtime.training import samples
from tests.runtime.training.record import RECORDED


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    with chdir(folder):
        samples.write_sources()
    return folder


@pytest.fixture(autouse=True)
def among_sources(sources, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(sources, tmp_path / "work"))


@pytest.fixture(scope="session")
def recorded():
    return dict(np.load(RECORDED / "arrays.npz"))


@pytest.fixture
def protolint(capsys):
    """Runs a command, checks its exit status, and gives all that it printed."""

    def run(*arguments, status=0):
        actual = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert actual == status, err + out
        return err + out

    return run
