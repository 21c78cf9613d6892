"""The closing lines of `check`, and its `--statistics`."""

from collections import Counter
from collections.abc import Sequence

from protolint.diagnostics import Diagnostic
from protolint.findings import Fix, Severity
from protolint.report.style import BOLD, SEVERITY_COLORS, Style
from protolint.wording import counted, listed


def tally(diagnostics: Sequence[Diagnostic], files: int, style: Style) -> str:
    counts = Counter(found.severity for found in diagnostics)
    parts = [
        style.paint(counted(counts[severity], severity), SEVERITY_COLORS[severity])
        for severity in Severity
        if counts[severity]
    ]
    found = listed(parts) if parts else style.paint("no problems", SEVERITY_COLORS[Severity.NOTE])
    return f"Checked {counted(files, 'file')}: {found}."


def skipped(files: int) -> str:
    verb = "is" if files == 1 else "are"
    return f"Skipped {counted(files, 'file')} that {verb} not a Caffe net or solver."


def fixable(fixes: Sequence[Fix], style: Style) -> str:
    safe = sum(fix.safe for fix in fixes)
    offers = [f"{safe:,} can be fixed with {style.paint('--fix', BOLD)}"] if safe else []
    if unsafe := len(fixes) - safe:
        count = f"{unsafe:,} more" if safe else f"{unsafe:,} can be fixed"
        offers.append(f"{count} with {style.paint('--fix --unsafe-fixes', BOLD)}")
    return f"{', '.join(offers)}."


def statistics(diagnostics: Sequence[Diagnostic]) -> list[dict[str, str | int | bool]]:
    """A row for each rule, the most frequent first. The keys are ruff's, and `severity`."""
    counts = Counter((found.code, found.name, found.severity) for found in diagnostics)
    with_fix = {found.name for found in diagnostics if found.fix and found.fix.safe}
    return [
        {"code": code, "name": name, "severity": level, "count": count, "fixable": name in with_fix}
        for (code, name, level), count in sorted(counts.items(), key=lambda row: (-row[1], row[0]))
    ]


def statistics_table(diagnostics: Sequence[Diagnostic], style: Style) -> str:
    rows = statistics(diagnostics)
    digits = len(str(rows[0]["count"])) if rows else 0
    return "".join(
        f"{row['count']:>{digits}}  {row['code']}  "
        + style.paint(f"{row['severity']:<7}", SEVERITY_COLORS[Severity(str(row["severity"]))])
        + f"  {row['name']}{' (fixable)' if row['fixable'] else ''}\n"
        for row in rows
    )
