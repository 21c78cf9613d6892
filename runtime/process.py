"""pycaffe's calls that concern the whole process."""

import logging
import random
import sys
from importlib import import_module
from time import perf_counter

_log = logging.getLogger(__package__)
_seeds = random.Random()
# What `import caffe.NAME` must find. Left to the import system, each would be loaded a second time.
_SUBMODULES = ("classifier", "coord_map", "io", "layers", "net_spec", "proto", "proto.caffe_pb2")


def install_as_caffe() -> None:
    """Make `import caffe` give this package, as Python layers and unchanged scripts need."""
    assert __package__
    sys.modules["caffe"] = sys.modules[__package__]
    for name in _SUBMODULES:
        sys.modules[f"caffe.{name}"] = import_module(f"{__package__}.{name}")


def set_random_seed(seed: int) -> None:
    """Make the nets and solvers that are created from now on repeatable."""
    _seeds.seed(int(seed))


def next_seed() -> int:
    """For a net or solver that was given none."""
    return _seeds.getrandbits(63)


def set_mode_cpu() -> None:
    """There is no other mode."""


def set_mode_gpu() -> None:
    _log.warning("protolint has no GPU mode; running on the CPU")


def set_device(device: int) -> None:
    """Only a GPU has a number."""


def set_solver_count(count: int) -> None:
    _require_single_solver(count == 1)


def set_solver_rank(rank: int) -> None:
    _require_single_solver(rank == 0)


def set_multiprocess(enabled: bool) -> None:
    """It has an effect only with several solvers."""


def _require_single_solver(is_single: bool) -> None:
    if not is_single:
        raise ValueError("to train on several processes, use `mpiexec protolint run SOLVER --mpi`")


def solver_count() -> int:
    return 1


def solver_rank() -> int:
    return 0


def has_nccl() -> bool:
    return False


def layer_type_list() -> list[str]:
    from .layers import layer_classes

    return sorted(layer_classes())


def init_log(level: int = 0, stderr: bool = True) -> None:
    """Print the solvers' log in Caffe's format. Levels are glog's: 0 is everything."""
    from .commands.logs import CaffeFormat

    handler = logging.StreamHandler()
    handler.setFormatter(CaffeFormat())
    _log.handlers = [handler] if stderr else []
    _log.setLevel(logging.INFO + 10 * level)


def log(message: str) -> None:
    _log.info("%s", message)


class Timer:
    def __init__(self) -> None:
        self._started: float | None = None
        self._seconds = 0.0

    def start(self) -> None:
        self._started = perf_counter()

    def stop(self) -> None:
        if self._started is not None:
            self._seconds, self._started = perf_counter() - self._started, None

    @property
    def ms(self) -> float:
        self.stop()
        return 1000 * self._seconds
