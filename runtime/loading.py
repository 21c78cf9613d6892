"""From a file to a Graph that is fit to run."""

import os
from dataclasses import replace

from protolint.document import load, read_source
from protolint.errors import ProtolintError
from protolint.findings import Finding
from protolint.graph.build import build_graph
from protolint.graph.model import Graph, Inputs, State
from protolint.project.settings import Project
from protolint.rules.in_place import corrupted_outputs


def load_graph(path: str | os.PathLike[str], state: State, inputs: Inputs | None) -> Graph:
    options = Project().options(path)
    options = replace(options, inputs={**options.inputs, **(inputs or {})})
    document = load(read_source(path), options, "net")
    _refuse(document.findings)
    return build_graph(document, state, options)


def require_runnable(graph: Graph) -> None:
    _refuse(graph.findings)
    for finding in corrupted_outputs(graph):
        place = f"{finding.span.source.path}:{finding.span.line}"
        message = f"{place}: {finding.message}, and weights trained in Caffe depend on that"
        raise ProtolintError(_explained(message, finding.help))


def _refuse(findings: list[Finding]) -> None:
    if not findings:
        return
    from protolint.diagnostics import Diagnostic  # It loads every rule, which a good net can spare.

    errors = [found for found in map(Diagnostic.of, findings) if found.severity == "error"]
    if errors:
        raise ProtolintError("\n".join(_explained(str(found), found.help) for found in errors[:10]))


def _explained(message: str, help: str | None) -> str:
    return f"{message}\n  help: {help}" if help else message
