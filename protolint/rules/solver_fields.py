"""What the solver rules have in common."""

import re
from collections.abc import Sequence

from protolint.analysis import Analysis
from protolint.findings import Finding, Fix
from protolint.schema.message import Message
from protolint.source import Span
from protolint.wording import closest, listed, quoted, squashed

_MOST_FINDINGS = 50  # With more, anything may be hiding.


def lacks(solver: Message, analysis: Analysis, *fields: str) -> bool:
    """None of the fields is written, nor can one be hiding behind another finding."""
    if any(field in solver for field in fields):
        return False
    reported = analysis.document.findings
    if not reported or len(reported) > _MOST_FINDINGS:
        return not reported
    lines = (solver.origin.line_span(found.span.line) for found in reported)
    words = {word for line in lines for word in re.findall(r"\w+", line.text[:1000])}
    words |= {edit.text for found in reported if found.fix for edit in found.fix.edits}
    return not any(closest(field, words) for field in fields)


def heading(solver: Message) -> Span:
    """Where a finding about an absent field goes: the solver's first field."""
    return solver.where(*list(vars(solver))[:1])


def bad_value(solver: Message, field: str, fault: str, usual: str) -> Finding:
    message = f"`{field}` is {getattr(solver, field):g}, and {fault}"
    return Finding(message, solver.where(field), help=f"`{field}: {usual}` is usual")


def unknown_choice(solver: Message, field: str, choices: Sequence[str]) -> Finding:
    value, span = getattr(solver, field), solver.where_value(field)
    message = f"unknown `{field}` {quoted(value)}"
    meant = closest(value, choices)
    if meant is None:
        return Finding(message, span, help=f"use {listed(choices, 'or')}")
    is_same_word = squashed(value.strip()) == squashed(meant)
    fix = Fix.change_to(span, meant, quote='"', safe=is_same_word)
    return Finding(message, span, help=f"did you mean `{meant}`?", fix=fix)
