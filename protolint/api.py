"""`protolint.check` and `protolint.analyze`."""

import os
from collections.abc import Iterable, Sequence

from protolint.analysis import analyze_source
from protolint.diagnostics import Diagnostic
from protolint.document import read_source
from protolint.graph.model import Graph, Inputs, State
from protolint.options import Options

Path = str | os.PathLike[str]


def check(
    path: Path,
    *,
    inputs: Inputs | None = None,
    dialect: str = "auto",
    weights: Path | Sequence[Path] | None = None,
    against: Path | None = None,
    proto: Path | None = None,
) -> list[Diagnostic]:
    """Everything worth saying about a net, in each state it is written for, or about a solver."""
    files = [weights] if isinstance(weights, str | os.PathLike) else weights or []
    options = Options(
        inputs=inputs or {},
        dialect=dialect,
        proto=os.fspath(proto) if proto else None,
        weights=[os.fspath(file) for file in files],
        against=os.fspath(against) if against else None,
    )
    return analyze_source(read_source(path), options).diagnostics


def analyze(
    path: Path,
    *,
    phase: str = "test",
    inputs: Inputs | None = None,
    dialect: str = "auto",
    stages: Iterable[str] = (),
    level: int = 0,
    proto: Path | None = None,
) -> Graph:
    """The layers and shapes of a net in one state. Of a solver, its train or first test net."""
    if phase.upper() not in ("TRAIN", "TEST"):
        raise ValueError(f'phase must be "train" or "test", not {phase!r}')
    options = Options(
        inputs=inputs or {}, dialect=dialect, proto=os.fspath(proto) if proto else None
    )
    state = State(phase.upper(), frozenset(stages), level)
    analysis = analyze_source(read_source(path), options, state)
    in_phase = [graph for graph in analysis.graphs if graph.state.phase == state.phase]
    graph = (in_phase or analysis.graphs or [Graph(analysis.document.message, state)])[0]
    graph.diagnostics = analysis.diagnostics
    return graph
