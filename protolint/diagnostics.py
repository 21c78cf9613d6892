"""The public form of a finding."""

from typing import NamedTuple

from protolint.findings import Finding, Fix, Label, Severity
from protolint.rules import all_rules
from protolint.source import Span


class Diagnostic(NamedTuple):
    """`line` and `column` count from 1; `severity` equals "error", "warning" or "note"."""

    path: str
    line: int
    column: int
    code: str
    name: str
    severity: Severity
    message: str
    help: str | None
    fix: Fix | None
    span: Span
    label: str = ""
    related: tuple[Label, ...] = ()

    @classmethod
    def of(cls, finding: Finding) -> "Diagnostic":
        rule = all_rules()[finding.rule]
        span = finding.span
        return cls(
            span.source.path,
            *span.source.position(span.start),
            rule.code,
            rule.name,
            finding.severity or rule.severity,
            finding.message,
            finding.help,
            finding.fix,
            span,
            finding.label,
            finding.related,
        )

    def __str__(self) -> str:
        place = f"{self.path}:{self.line}:{self.column}"
        return f"{place}: {self.severity}[{self.name}]: {self.message}"

    def __repr__(self) -> str:
        return f"<Diagnostic {self}>"
