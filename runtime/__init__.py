"""Runs and trains nets, under pycaffe's names: `import protolint.runtime as caffe`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .net import TEST as TEST
    from .net import TRAIN as TRAIN
    from .net import Net as Net

# Where each public name lives. They load on first use, so that reading a data set's first record
# for `protolint shapes` does not import the whole runtime.
_HOMES = {
    "Net": "net",
    "TEST": "net",
    "TRAIN": "net",
    "get_solver": "solver",
    "AdaDeltaSolver": "solver",
    "AdaGradSolver": "solver",
    "AdamSolver": "solver",
    "NesterovSolver": "solver",
    "RMSPropSolver": "solver",
    "SGDSolver": "solver",
    "Solver": "solver",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
