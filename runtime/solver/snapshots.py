"""The snapshots of one run: their names, their folder, and what is already there."""

import logging
import os
import re
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from protolint.errors import ProtolintError
from protolint.extras import require
from protolint.files import find_input, replacing

from ..formats.weights import save_weights
from ..net import Net
from .state import SolverState, write_state

log = logging.getLogger(__name__)


class Snapshot(NamedTuple):
    iteration: int
    weights: Path
    state: Path


class Snapshots:
    def __init__(self, param: Any) -> None:
        self._param = param
        self._hdf5: bool = param.snapshot_format == "HDF5"
        solver_file = Path(param.origin.path)
        self._prefix: str = param.snapshot_prefix
        if "snapshot_prefix" not in param:
            self._prefix = str(solver_file.with_suffix(""))
        elif self._prefix.endswith("/") or (self._prefix and Path(self._prefix).is_dir()):
            self._prefix = str(Path(self._prefix, solver_file.stem))
        stem = Path(f"{self._prefix}_iter_")
        self._folder = stem.parent
        self._name = re.compile(
            re.escape(stem.name) + r"(\d+)\.(?:caffemodel|solverstate)(?:\.h5)?"
        )
        self._replaceable: set[str] | None = None  # The names of files. None is all of them.
        self.latest: Snapshot | None = None

    def prepare(self) -> None:
        """Find out now, and not after hours, whether a snapshot can be written."""
        if self._hdf5:
            require("h5py", "`snapshot_format: HDF5`")
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self._folder, buffering=0) as probe:
                probe.write(b"0")
        except OSError as error:
            raise ProtolintError(
                f"cannot write snapshots to {self._folder.absolute()}: {error.strerror}; "
                "change `snapshot_prefix`"
            ) from None

    def existing(self) -> list[tuple[int, Path]]:
        """The files under this prefix, with their iterations, in order."""
        files = self._folder.iterdir() if self._folder.is_dir() else ()
        return sorted((int(m[1]), file) for file in files if (m := self._name.fullmatch(file.name)))

    def spare_newcomers(self) -> None:
        """From now on, replace no snapshot that a run beside this one writes."""
        self._replaceable = {file.name for _, file in self.existing()}

    def remove_unfinished(self) -> None:
        """Remove the temporary files of a run that was killed while it wrote a snapshot."""
        for file in self._folder.glob(".*.tmp"):
            if self._name.match(file.name, 1):
                file.unlink(missing_ok=True)

    def write(self, net: Net, state: SolverState) -> None:
        for layer in net.layers:
            if not all(np.isfinite(blob.value).all() for blob in layer.params):
                raise layer.error(
                    f"has weights that are not finite at iteration {state.iteration}, "
                    "so no snapshot was written; try a lower `base_lr`, or `clip_gradients`"
                )
        snapshot = self._claim(state.iteration)
        _, weights, state_file = snapshot
        kind = "HDF5" if self._hdf5 else "binary proto"
        log.info("Snapshotting to %s file %s", kind, weights)
        self._folder.mkdir(parents=True, exist_ok=True)
        # The state takes its name last, so a state that exists has its weights beside it.
        with replacing(state_file) as temporary:
            write_state(temporary, state._replace(weights_file=str(weights)), as_hdf5=self._hdf5)
            save_weights(net, weights, hdf5=self._hdf5, diffs=self._param.snapshot_diff)
        log.info("Snapshotting solver state to %s file %s", kind, state_file)
        self.latest = snapshot

    def _claim(self, iteration: int) -> Snapshot:
        name, suffix = f"{self._prefix}_iter_{iteration}", ".h5" if self._hdf5 else ""
        weights = Path(f"{name}.caffemodel{suffix}")
        if self._replaceable is not None:
            if weights.exists() and weights.name not in self._replaceable:
                self._prefix += f"_{os.getpid()}"
                log.warning(
                    'another run wrote %s, so this one goes on with `snapshot_prefix: "%s"`',
                    *(weights, self._prefix),
                )
                return self._claim(iteration)
            self._replaceable.add(weights.name)
        return Snapshot(iteration, weights, Path(f"{name}.solverstate{suffix}"))


def weights_for(state_file: Path, recorded: str) -> Path:
    """The weights beside a state win: after a move, the recorded path may be another run's."""
    stem, found, suffix = state_file.name.rpartition(".solverstate")
    name = f"{stem}.caffemodel{suffix}" if found else f"{state_file.stem}.caffemodel"
    beside = state_file.with_name(name)
    if beside.is_file():
        return beside
    if elsewhere := find_input(recorded, str(state_file)):
        return elsewhere
    raise ProtolintError(
        f"cannot find the weights of {state_file}: neither {beside} nor `{recorded}` exists"
    )
