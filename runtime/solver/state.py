"""`.solverstate` files, binary or HDF5."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from protolint.errors import ProtolintError, UsageError
from protolint.schema import wire
from protolint.schema.binary import binary_class
from protolint.schema.weights import StoredBlob, read_blob
from protolint.source import decode, encode
from protolint.wording import listed

from ..arrays import Array
from ..formats import hdf5
from ..formats.blob_files import blob_chunks, blob_values, field, field_number, write_chunks
from .rules import RULES, Rule

log = logging.getLogger(__name__)

_ENOUGH_TO_TELL = 1000  # So many gradients are rarely all of one sign.


class SolverState(NamedTuple):
    iteration: int
    rate_step: int
    weights_file: str
    history: Sequence[Array]


def write_state(path: Path, state: SolverState, *, as_hdf5: bool) -> None:
    name = encode(state.weights_file)
    if as_hdf5:
        with hdf5.writing(path) as file:
            file["iter"] = np.array([state.iteration], np.int32)
            file["current_step"] = np.array([state.rate_step], np.int32)
            file["learned_net"] = np.array(name, f"S{len(name) + 1}")  # Caffe needs the last NUL.
            history = file.create_group("history")
            for index, array in enumerate(state.history):
                history[str(index)] = array
        return
    message = binary_class("SolverState")
    chunks = [message(iter=state.iteration).SerializeToString()]
    chunks += field("SolverState", "learned_net", [name])
    for array in state.history:
        chunks += field("SolverState", "history", blob_chunks(array))
    write_chunks(path, [*chunks, message(current_step=state.rate_step).SerializeToString()])


def read_state(path: Path, rule: type[Rule], like: Sequence[Array]) -> SolverState:
    """Refuses a history that cannot be that of this rule, with arrays shaped as `like`."""
    if ".caffemodel" in path.suffixes:
        raise UsageError(f"{path} holds weights; resume from a .solverstate, or use --weights")
    iteration, step, name, blobs = (_read_hdf5 if path.suffix == ".h5" else _read_binary)(path)
    if not 0 <= iteration < 1 << 31 or not 0 <= step < 1 << 31:
        raise ProtolintError(f"{path} is damaged: it has no valid iteration")
    count = len(like) // len(rule.squares)
    if len(blobs) != len(like):
        fits = [name for name, other in RULES.items() if len(other.squares) * count == len(blobs)]
        cause = f"is of {listed(fits, 'or')}" if fits else "is of another net, or truncated"
        raise ProtolintError(
            f"{path} {cause}: it holds {len(blobs)} arrays of history, "
            f"where {rule.type} on this net needs {len(like)}"
        )
    history = []
    for index, (blob, array) in enumerate(zip(blobs, like, strict=True)):
        if not blob.fits(array.shape) or not blob.is_complete:
            raise ProtolintError(
                f"{path} is of another net: its history {index} has the shape {blob.shape}, "
                f"where this net needs {array.shape}"
            )
        history.append(blob_values(blob).reshape(array.shape))
        if np.isnan(history[-1]).any():
            raise ProtolintError(f"{path} is damaged: its history {index} holds NaN")
    for slot, squares in enumerate(rule.squares):
        _check_signs(path, rule, history[slot * count : (slot + 1) * count], squares)
    return SolverState(iteration, step, name, history)


def _check_signs(path: Path, rule: type[Rule], arrays: Sequence[Array], squares: bool) -> None:
    """The file does not name its solver, but sums of squares cannot be negative."""
    negative = any(array.min(initial=0) < 0 for array in arrays)
    if squares and negative:
        raise ProtolintError(
            f"{path} is of another type of solver: it holds negative values "
            f"where {rule.type} keeps squares"
        )
    if not squares and not negative and sum(map(np.count_nonzero, arrays)) > _ENOUGH_TO_TELL:
        log.warning(
            "%s may be of another type of solver: %s keeps momentum, and none is negative",
            *(path, rule.type),
        )


def _read_binary(path: Path) -> tuple[int, int, str, list[StoredBlob]]:
    payloads: dict[int, list[memoryview]] = {}

    def values(name: str) -> list[memoryview]:
        return payloads.get(field_number("SolverState", name), [])

    def number(name: str, default: int) -> int:
        return next(wire.integers(b"".join(values(name)[-1:])), default)  # type: ignore[arg-type]

    try:
        for key, _, payload in wire.fields(memoryview(path.read_bytes())):
            payloads.setdefault(key, []).append(payload)
        name = decode(b"".join(values("learned_net")[-1:]))
        blobs = list(map(read_blob, values("history")))
        return number("iter", -1), number("current_step", 0), name, blobs
    except wire.WireError as error:
        raise ProtolintError(f"{path} is not a whole solver state: {error}") from None


def _read_hdf5(path: Path) -> tuple[int, int, str, list[StoredBlob]]:
    with hdf5.reading(path) as file:
        iteration, step = (
            int(hdf5.numeric_dataset(file, name)[()].item()) for name in ("iter", "current_step")
        )
        name = decode(bytes(file["learned_net"][()])) if "learned_net" in file else ""
        history = file["history"]
        blobs = [hdf5.stored_blob(history, str(index)) for index in range(len(history))]
        return iteration, step, name, blobs
