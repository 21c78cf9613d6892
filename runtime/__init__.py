"""Runs and trains nets, under pycaffe's names: `import protolint.runtime as caffe`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from protolint import __version__ as __version__

if TYPE_CHECKING:
    from .classifier import Classifier as Classifier
    from .layers.python import Layer as Layer
    from .net import TEST as TEST
    from .net import TRAIN as TRAIN
    from .net import Net as Net
    from .net_spec import NetSpec as NetSpec
    from .solver import Solver as Solver
    from .solver import get_solver as get_solver

# The public names of each module. They load on first use, so that reading a data set's first
# record for `protolint shapes` does not import the whole runtime.
_NAMES = {
    "classifier": "Classifier",
    "layers.python": "Layer",
    "net": "Net TEST TRAIN",
    "net_spec": "NetSpec params to_proto",
    "process": """
        Timer has_nccl init_log install_as_caffe layer_type_list log set_device set_mode_cpu
        set_mode_gpu set_multiprocess set_random_seed set_solver_count set_solver_rank
        solver_count solver_rank""",
    "solver": """
        AdaDeltaSolver AdaGradSolver AdamSolver NesterovSolver RMSPropSolver SGDSolver Solver
        get_solver""",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
_MODULES = ("coord_map", "io", "layers", "net_spec", "proto")

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
