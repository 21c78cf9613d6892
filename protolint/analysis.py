"""The whole static pass over one file: document, graphs, rules, diagnostics."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from protolint.diagnostics import Diagnostic
from protolint.document import Document, Kind, load
from protolint.findings import Finding, Severity
from protolint.graph.build import build_graph, build_written_graphs
from protolint.graph.model import Graph, State
from protolint.graph.solver import SolverSetup, set_up_solver
from protolint.limits import Findings, LimitError
from protolint.options import Options
from protolint.rules import all_rules
from protolint.rules.base import once_each
from protolint.source import Source


@dataclass(eq=False, repr=False)
class Analysis:
    document: Document
    options: Options
    graphs: list[Graph] = field(default_factory=list)  # A solver's training graph comes first.
    solver: SolverSetup | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)

    @property
    def documents(self) -> list[Document]:
        """The file itself, then the net files that a solver names."""
        nets = self.solver.nets.values() if self.solver else ()
        return [self.document, *filter(None, nets)]

    @property
    def errors(self) -> list[Diagnostic]:
        return [found for found in self.diagnostics if found.severity is Severity.ERROR]


def analyze_source(
    source: Source, options: Options, state: State | None = None, kind: Kind | None = None
) -> Analysis:
    """Check a net in `state`, or else in every state that it is written for.

    For a solver, `state` gives the training net more stages and its level, as Caffe's flags do.
    """
    document = load(source, options, kind)
    analysis = Analysis(document, options)
    findings = Findings()
    try:
        if document.is_readable:
            _add_graphs(analysis, state)
        for finding in _findings(analysis):
            findings.append(finding)
    except LimitError as error:
        findings = Findings([error.finding])
    findings.sort(key=lambda f: (f.span.source is not source, f.span.source.path, f.span.start))
    analysis.diagnostics = [Diagnostic.of(finding) for finding in findings]
    return analysis


def _add_graphs(analysis: Analysis, state: State | None) -> None:
    document, options = analysis.document, analysis.options
    if document.kind == "solver":
        analysis.solver = solver = set_up_solver(document, options, state)
        analysis.graphs = solver.graphs
    elif state is not None:
        analysis.graphs = [build_graph(document, state, options)]
    else:
        analysis.graphs = build_written_graphs(document, options)


def _once_for_each_type(findings: list[Finding]) -> Iterator[Finding]:
    """An old-style file has a finding for every layer of a custom type; the first will do."""
    seen = set()
    for found in findings:
        if found.rule != "custom-layer-type" or found.message not in seen:
            seen.add(found.message)
            yield found


def _findings(analysis: Analysis) -> Iterator[Finding]:
    for document in analysis.documents:
        yield from _once_for_each_type(document.findings)
    if not analysis.document.is_readable:
        return
    if analysis.solver:
        yield from analysis.solver.findings
    yield from once_each(graph.findings for graph in analysis.graphs)
    for rule in all_rules().values():
        if rule.check is not None:
            for finding in rule.check(analysis):
                yield finding if finding.rule else finding._replace(rule=rule.name)
