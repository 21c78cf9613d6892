"""From a file to a Graph that is fit to run."""

import os
from collections.abc import Iterable
from dataclasses import replace

from protolint.diagnostics import Diagnostic
from protolint.document import Document, kind_of, load, read_source
from protolint.errors import ProtolintError, UsageError
from protolint.findings import Finding, Severity
from protolint.graph import model
from protolint.graph.build import build_graph
from protolint.graph.model import Graph, Inputs, State
from protolint.options import Options
from protolint.project.settings import Project
from protolint.rules.in_place import corrupted_outputs
from protolint.schema.dialects import load_schema

from ..layers import layer_classes
from ..layers.base import Layer
from .fork_fields import refuse_fork_settings

_MOST_ERRORS = 10


def load_graph(path: str | os.PathLike[str], state: State, inputs: Inputs | None) -> Graph:
    options = Project().options(path)
    options = replace(options, inputs={**options.inputs, **(inputs or {})})
    document = load(read_source(path), options, "net")
    if document.findings:
        require_kind(document, options)
        refuse_findings(document.findings)
    return build_graph(document, state, options)


def require_kind(document: Document, options: Options) -> None:
    """A solver given for a net, or the reverse, is better named than listed field by field."""
    actual = kind_of(document.tree, load_schema(options.proto))
    if actual not in (document.kind, "other"):
        path = document.source.path
        raise UsageError(f"{path} is a {actual}, but a {document.kind} is needed here")


def require_runnable(graph: Graph) -> None:
    refuse_findings(graph.findings)
    for finding in corrupted_outputs(graph):
        message = f"{finding.message}, and weights trained in Caffe depend on that"
        raise ProtolintError(_explained(f"{finding.span.place}: {message}", finding.help))


def layer_class(node: model.Layer) -> type[Layer]:
    if node.spec is None or node.spec.type not in layer_classes():
        reason = "the runtime has no layer of that type"
        if node.type in layer_classes():
            reason = "one of its fields has a form that only your own schema gives it"
        raise ProtolintError(f"{node.span.place}: {node.title} cannot be run: {reason}")
    if node.bottoms:  # Data layers check their own.
        refuse_fork_settings(node, node.spec.blocks)
    return layer_classes()[node.spec.type]


def refuse_findings(findings: list[Finding]) -> None:
    refuse_errors(map(Diagnostic.of, findings))


def refuse_errors(diagnostics: Iterable[Diagnostic]) -> None:
    errors = [found for found in diagnostics if found.severity is Severity.ERROR][:_MOST_ERRORS]
    if errors:
        raise ProtolintError("\n".join(_explained(str(found), found.help) for found in errors))


def _explained(message: str, help: str | None) -> str:
    return f"{message}\n  help: {help}" if help else message
