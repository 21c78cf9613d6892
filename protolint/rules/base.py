"""How a rule is declared. Its docstring is its page: what, why, and an example."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from protolint.findings import Finding, Severity
from protolint.graph.model import Graph
from protolint.schema.message import Message

if TYPE_CHECKING:
    from protolint.analysis import Analysis

Check = Callable[["Analysis"], Iterable[Finding]]
GraphCheck = Callable[[Graph, "Analysis"], Iterable[Finding]]
SolverCheck = Callable[[Message, "Analysis"], Iterable[Finding]]


class Rule(NamedTuple):
    code: str
    name: str
    severity: Severity
    page: str
    check: Check | None = None  # None if an earlier stage reports under this name.


RULES: dict[str, Rule] = {}


def describe(code: str, name: str, severity: Severity, page: str) -> None:
    """Declare a rule whose findings come from the parser, the schema, a spec or the graph."""
    RULES[name] = Rule(code, name, severity, page)


def rule(code: str, name: str, severity: Severity) -> Callable[[Check], Check]:
    """Declare a rule that looks at a whole analysis: a net in all its states, or a solver."""

    def register(check: Check) -> Check:
        RULES[name] = Rule(code, name, severity, check.__doc__ or "", check)
        return check

    return register


def graph_rule(code: str, name: str, severity: Severity) -> Callable[[GraphCheck], GraphCheck]:
    """Declare a rule that looks at one graph at a time."""

    def register(check: GraphCheck) -> GraphCheck:
        def check_each(analysis: "Analysis") -> Iterator[Finding]:
            return once_each(check(graph, analysis) for graph in analysis.graphs)

        RULES[name] = Rule(code, name, severity, check.__doc__ or "", check_each)
        return check

    return register


def solver_rule(code: str, name: str, severity: Severity) -> Callable[[SolverCheck], SolverCheck]:
    """Declare a rule that looks at a SolverParameter."""

    def register(check: SolverCheck) -> SolverCheck:
        def check_if_solver(analysis: "Analysis") -> Iterable[Finding]:
            return check(analysis.solver.message, analysis) if analysis.solver else ()

        RULES[name] = Rule(code, name, severity, check.__doc__ or "", check_if_solver)
        return check

    return register


def once_each(per_graph: Iterable[Iterable[Finding]]) -> Iterator[Finding]:
    """A finding that holds in several states is reported for the first."""
    seen: set[object] = set()
    for findings in per_graph:
        new = [found for found in findings if (found.rule, found.span) not in seen]
        seen.update((found.rule, found.span) for found in new)
        yield from new
