"""Applying fixes until none is left."""

from typing import NamedTuple

from protolint.analysis import Analysis
from protolint.diagnostics import Diagnostic
from protolint.errors import ProtolintError
from protolint.findings import Fix
from protolint.project.lint import lint
from protolint.project.settings import Project
from protolint.source import Source
from protolint.syntax.edits import apply_edits, compatible
from protolint.syntax.parser import parse
from protolint.syntax.tree import Tree

_MAX_ROUNDS = 50


class Fixed(NamedTuple):
    text: str
    applied: int
    analysis: Analysis  # Of the fixed text.


def fix_all(source: Source, project: Project, *, unsafe: bool = False) -> Fixed:
    """Only the source itself is fixed, never the net that a solver names."""
    applied = 0
    for _ in range(_MAX_ROUNDS):
        analysis = lint(source, project)
        own = [found for found in analysis.diagnostics if found.span.source is source]
        fixes = _harmless(_next_round(own, unsafe), source, _unmendable(analysis.document.tree))
        text = _applied(fixes, source.text)
        if text == source.text:
            return Fixed(text, applied, analysis)
        source = Source(source.path, text)
        applied += len(fixes)
    raise ProtolintError(f"{source.path}: the fixes undo one another, so none was made")


def _next_round(diagnostics: list[Diagnostic], unsafe: bool) -> list[Fix]:
    """Safe fixes go first, as a guess is better made on a text that is otherwise right."""
    fixes = [found.fix for found in diagnostics if found.fix]
    return compatible(fix for fix in fixes if fix.safe) or (compatible(fixes) if unsafe else [])


def _harmless(fixes: list[Fix], source: Source, damage: int) -> list[Fix]:
    """Those of the fixes that bring no new syntax error, found by halving."""
    if not fixes or _unmendable(parse(Source("", _applied(fixes, source.text)))) <= damage:
        return fixes
    half = len(fixes) // 2
    if not half:
        return []
    return _harmless(fixes[:half], source, damage) or _harmless(fixes[half:], source, damage)


def _unmendable(tree: Tree) -> int:
    """The number of syntax errors that no safe fix would remove."""
    return sum(not (found.fix and found.fix.safe) for found in tree.findings)


def _applied(fixes: list[Fix], text: str) -> str:
    return apply_edits(text, (edit for fix in fixes for edit in fix.edits))
