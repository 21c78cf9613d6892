"""The static checks that come before a run."""

import os
from dataclasses import replace

from protolint.analysis import Analysis, analyze_source
from protolint.document import Kind, read_source
from protolint.graph.model import State
from protolint.project.settings import Project

from ..data.paths import locate
from ..data.probe import probe_shapes
from .loading import require_kind


def analyze_for_running(
    path: str | os.PathLike[str],
    kind: Kind,
    state: State | None = None,
    project: Project | None = None,
    *,
    from_scratch: bool = False,
) -> Analysis:
    """Unlike `check`, this opens the data, and no configuration can silence an error."""
    options = (project or Project()).options(path)
    options = replace(options, from_scratch=from_scratch, exact_paths=True, probe=probe_shapes)
    analysis = analyze_source(read_source(path), options, state, kind)
    if analysis.errors:
        require_kind(analysis.document, options)
    for name, net in analysis.solver.nets.items() if analysis.solver else ():
        if net is not None:
            locate(name, os.fspath(path), "net")  # To tell of one that Caffe would not have found.
    return analysis
