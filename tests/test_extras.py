import sys
import tomllib
from pathlib import Path

import pytest

from protolint.errors import UsageError
from protolint.extras import require

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
MODULES = {"images": "cv2", "hdf5": "h5py", "mpi": "mpi4py", "onnx": "onnx", "leveldb": "plyvel"}


@pytest.mark.parametrize("extra", MODULES)
def test_a_missing_extra_names_its_packages(extra, monkeypatch):
    monkeypatch.setitem(sys.modules, MODULES[extra], None)
    wanted = PROJECT["project"]["optional-dependencies"][extra]
    packages = " ".join(requirement.partition(">")[0] for requirement in wanted)
    with pytest.raises(UsageError, match=f"`{extra}` extra .* pip install {packages} "):
        require(MODULES[extra], "this")
