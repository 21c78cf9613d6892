"""`protolint.check` and `protolint.analyze`.

Both follow the nearest configuration and the file's `# protolint:` comments, as the command does.
Arguments override the configuration; where neither gives a dialect, it is "auto".
"""

import os
from collections.abc import Iterable, Sequence

from protolint.diagnostics import Diagnostic
from protolint.document import read_source
from protolint.graph.model import Graph, Inputs, State
from protolint.project.lint import lint
from protolint.project.settings import Project, StrPath


def check(
    path: StrPath,
    *,
    inputs: Inputs | None = None,
    dialect: str | None = None,
    weights: StrPath | Sequence[StrPath] | None = None,
    against: StrPath | None = None,
    proto: StrPath | None = None,
) -> list[Diagnostic]:
    """Everything worth saying about a net, in each state it is written for, or about a solver."""
    files = [weights] if isinstance(weights, str | os.PathLike) else weights or []
    project = Project(
        inputs=inputs or {},
        dialect=dialect,
        proto=os.fspath(proto) if proto else None,
        weights=[os.fspath(file) for file in files],
        against=os.fspath(against) if against else None,
    )
    return lint(read_source(path), project).diagnostics


def analyze(
    path: StrPath,
    *,
    phase: str = "test",
    inputs: Inputs | None = None,
    dialect: str | None = None,
    stages: Iterable[str] = (),
    level: int = 0,
    proto: StrPath | None = None,
) -> Graph:
    """The layers and shapes of a net in one state. Of a solver, its train or first test net."""
    if phase.upper() not in ("TRAIN", "TEST"):
        raise ValueError(f'phase must be "train" or "test", not {phase!r}')
    project = Project(
        inputs=inputs or {}, dialect=dialect, proto=os.fspath(proto) if proto else None
    )
    state = State(phase.upper(), frozenset(stages), level)
    analysis = lint(read_source(path), project, state)
    in_phase = [graph for graph in analysis.graphs if graph.state.phase == state.phase]
    graph = (in_phase or analysis.graphs or [Graph(analysis.document.message, state)])[0]
    graph.diagnostics = analysis.diagnostics
    return graph
