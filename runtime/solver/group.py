"""The processes that train one net together."""

import time
from collections.abc import Sequence
from typing import Any, NoReturn, TypeVar

from protolint.extras import require

from ..storage import Param

T = TypeVar("T")


class Group:
    """One process alone."""

    rank = 0
    size = 1
    on_this_machine = 1

    def from_first(self, value: T) -> T:
        """Rank 0's value. The others wait for it."""
        return value

    def gather(self, value: T) -> list[T]:
        """Every rank's value."""
        return [value]

    def average_gradients(self, params: Sequence[Param]) -> None:
        pass


class MpiGroup(Group):
    def __init__(self) -> None:
        self._mpi: Any = require("mpi4py.MPI", "--mpi")
        self._world = self._mpi.COMM_WORLD
        self.rank, self.size = self._world.rank, self._world.size
        self.on_this_machine = self._world.Split_type(self._mpi.COMM_TYPE_SHARED).size

    def from_first(self, value: T) -> T:
        shared: T = self._world.bcast(value)
        return shared

    def gather(self, value: T) -> list[T]:
        return list(self._world.allgather(value))

    def average_gradients(self, params: Sequence[Param]) -> None:
        for param in params:
            if param.learns:
                gradient = param.gradient.reshape(-1)
                self._world.Allreduce(self._mpi.IN_PLACE, gradient)
                gradient *= 1 / self.size

    def abort(self, status: int) -> NoReturn:
        """End every rank, since the others would wait for this one for ever."""
        time.sleep(1)  # mpiexec drops the output that it has not yet passed on.
        self._world.Abort(status)
        raise SystemExit(status)
