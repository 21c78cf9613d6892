"""An analysis's diagnostics in the protocol's form."""

from pathlib import Path

from lsprotocol import types

from protolint.diagnostics import Diagnostic
from protolint.findings import Label, Severity
from protolint.lsp.navigation import named_nets
from protolint.lsp.workspace import Snapshot
from protolint.report.text import printable, with_help
from protolint.source import Span

MAX_SHOWN = 1000  # Sending more with each keystroke would slow the editor down.

_SEVERITIES = {
    Severity.ERROR: types.DiagnosticSeverity.Error,
    Severity.WARNING: types.DiagnosticSeverity.Warning,
    Severity.NOTE: types.DiagnosticSeverity.Information,
}


def diagnostics(snapshot: Snapshot) -> list[types.Diagnostic]:
    found = snapshot.analysis.diagnostics
    if snapshot.failure:
        return [_about_file(snapshot, snapshot.failure, Severity.ERROR)]
    if len(found) <= MAX_SHOWN:
        return [converted(snapshot, diagnostic) for diagnostic in found]
    gravest = sorted(found, key=lambda diagnostic: _SEVERITIES[diagnostic.severity])[:MAX_SHOWN]
    message = f"{len(found) - MAX_SHOWN:,} more findings are not shown; `protolint check` lists all"
    return [
        _about_file(snapshot, message, Severity.NOTE),
        *(converted(snapshot, diagnostic) for diagnostic in gravest),
    ]


def converted(snapshot: Snapshot, found: Diagnostic) -> types.Diagnostic:
    """A finding in a solver's net is shown at the field that names the net."""
    span, message, related = found.span, found.message, found.related
    if span.source is not snapshot.source:
        message = f"{Path(found.path).name}:{found.line}: {message}"
        related = (Label(span, found.label or "found here"), *related)
        names = (name for name, net in named_nets(snapshot) if net.source is found.span.source)
        span = next(names, Span(snapshot.source, 0, 0))
    elif found.label:
        message += f" ({found.label})"
    return types.Diagnostic(
        snapshot.range(span),
        with_help(message, found.help),
        _SEVERITIES[found.severity],
        code=found.name,
        source="protolint",
        related_information=[
            types.DiagnosticRelatedInformation(snapshot.location(label.span), printable(label.text))
            for label in related
        ]
        or None,
    )


def _about_file(snapshot: Snapshot, message: str, severity: Severity) -> types.Diagnostic:
    text = "\n".join(map(printable, message.split("\n")))
    start = snapshot.lines.range(0, 0)
    return types.Diagnostic(start, text, _SEVERITIES[severity], source="protolint")
