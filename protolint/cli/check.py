"""`protolint check`."""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any, TextIO

from protolint.analysis import Analysis
from protolint.cli.arguments import add_input_argument, comma_separated
from protolint.cli.batch import Batch, Change, Outcome, add_batch_arguments
from protolint.diagnostics import Diagnostic
from protolint.errors import UsageError
from protolint.findings import Severity
from protolint.project.fix import fix_all
from protolint.project.lint import lint
from protolint.project.settings import Project
from protolint.project.suppressions import suppression_edits
from protolint.report import summary, terminal
from protolint.report.style import Style
from protolint.source import Source
from protolint.syntax.edits import apply_edits
from protolint.syntax.parser import parse
from protolint.wording import closest, counted

_FOR_PEOPLE = {"full": terminal.render, "concise": terminal.concise}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_arguments(parser)

    add = parser.add_argument_group("what is checked").add_argument
    rules: dict[str, Any] = {"action": "extend", "type": comma_separated, "metavar": "RULES"}
    add("--select", **rules, help="report only these: names, codes, or the start of codes")
    add("--ignore", **rules, help="do not report these")
    add("--weights", action="append", metavar="FILE", help="hold the net against these weights")
    add("--against", metavar="NET", help="hold a deploy net against the net that was trained")
    add_input_argument(parser)

    add = parser.add_argument_group("changing files").add_argument
    add("--fix", action="store_true", help="make the fixes that can mean only one thing")
    add("--unsafe-fixes", action="store_true", help="with --fix or --diff, make guesses too")
    add("--diff", action="store_true", help="show the fixes as a diff, and change nothing")
    add("--add-ignores", action="store_true", help="silence today's warnings with comments")

    add = parser.add_argument_group("output").add_argument
    formats = (*_FOR_PEOPLE, "json", "sarif", "github", "gitlab")
    add("--output-format", choices=formats, default="full", help="(default: full)")
    add("--statistics", action="store_true", help="count the findings of each rule")
    levels = [severity.value for severity in Severity]
    add("--fail-on", choices=levels, help="the mildest finding that exits 1 (default: warning)")
    add("--exit-zero", action="store_true", help="exit 0 whatever is found")


def run(args: argparse.Namespace) -> int:
    if args.statistics and args.output_format not in (*_FOR_PEOPLE, "json"):
        raise UsageError(f"--statistics has no {args.output_format} form; use json")
    if args.add_ignores and args.diff:
        raise UsageError("--add-ignores always writes, so it cannot go with --diff")
    # Nearly all that a check allocates lives to its end, and need not be collected even then.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    batch = Batch(args)
    task = partial(_fix, unsafe=args.unsafe_fixes) if args.fix or args.diff else _check
    outcomes = list(batch.outcomes(task))
    _warn_of_idle_inputs(batch, outcomes)
    changes = [outcome.change for outcome in outcomes if outcome.change]
    news = []
    if args.diff:
        for change in changes:
            batch.show(change)
        news.append(_fixed("Would fix", outcomes))
    elif changes:
        saved = {change.path for change in changes if batch.save(change)}
        if saved:
            news.append(_fixed("Fixed", [done for done in outcomes if done.path in saved]))
        unsaved = {change.path for change in changes} - saved
        outcomes = _refreshed(batch, outcomes, unsaved, saved)
    if args.add_ignores:
        saved, count = _add_ignores(batch, outcomes)
        news.append(f"Added {counted(count, 'ignore comment')} to {counted(len(saved), 'file')}.")
        outcomes = _refreshed(batch, outcomes, saved, saved)
    is_filter = batch.stdin and (args.fix or args.add_ignores) and not args.diff
    if is_filter:
        batch.echo()

    diagnostics = _once_each(outcomes)
    stream = sys.stderr if is_filter or args.diff else sys.stdout
    if not args.diff:
        _print_findings(diagnostics, args, stream)
    if args.output_format in _FOR_PEOPLE and (outcomes or not batch.status):
        lines = [*news, *_closing_lines(outcomes, diagnostics, Style.of(stream, args.color))]
        print(*lines, sep="\n", file=stream)
    failed = _fails(diagnostics, batch.project, args.fail_on) or bool(args.diff and changes)
    return max(batch.status, int(failed and not args.exit_zero))


def _check(source: Source, project: Project) -> Outcome:
    return _outcome(lint(source, project))


def _fix(source: Source, project: Project, unsafe: bool) -> Outcome:
    text, applied, analysis = fix_all(source, project, unsafe=unsafe)
    return _outcome(analysis)._replace(change=Change.of(source, text), fixes=applied)


def _outcome(analysis: Analysis) -> Outcome:
    own, *nets = analysis.documents
    return Outcome(
        own.source.path,
        is_caffe=own.kind != "other",
        diagnostics=analysis.diagnostics,
        nets=[os.path.realpath(net.source.path) for net in nets],
        open_tops=[top.name for graph in analysis.graphs for top in graph.open_tops],
    )


def _warn_of_idle_inputs(batch: Batch, outcomes: Sequence[Outcome]) -> None:
    """A misspelt name would leave the shapes unknown, and the check would pass for that."""
    tops = {name for outcome in outcomes for name in outcome.open_tops}
    for name in batch.project.inputs:
        if tops and name not in tops:
            near = closest(name, tops)
            hint = f"; did you mean `{near}`?" if near else ""
            batch.say(Severity.WARNING, f"--input: no source layer has a top `{name}`{hint}")


def _fixed(verb: str, outcomes: Sequence[Outcome]) -> str:
    counts = [outcome.fixes for outcome in outcomes if outcome.fixes]
    return f"{verb} {counted(sum(counts), 'problem')} in {counted(len(counts), 'file')}."


def _refreshed(
    batch: Batch, outcomes: list[Outcome], stale: set[str], changed: set[str]
) -> list[Outcome]:
    """Check again the stale files, and the solvers whose nets have changed."""
    nets = set(map(os.path.realpath, changed))
    paths = [old.path for old in outcomes if old.path in stale or nets.intersection(old.nets)]
    fresh = {new.path: new for new in batch.outcomes(_check, paths)}
    return [fresh.get(old.path, old) for old in outcomes]


def _add_ignores(batch: Batch, outcomes: list[Outcome]) -> tuple[set[str], int]:
    """Errors are left alone: a net that has one does not run."""
    named = {os.path.realpath(outcome.path): outcome.path for outcome in outcomes}
    warnings: dict[str, list[Diagnostic]] = {}
    for found in _once_each(outcomes):
        if found.severity is Severity.WARNING and (path := named.get(os.path.realpath(found.path))):
            warnings.setdefault(path, []).append(found)
    saved, count = set(), 0
    for path, diagnostics in warnings.items():
        source = diagnostics[0].span.source
        edits = suppression_edits(parse(source), diagnostics)
        if edits and batch.save(Change(path, source.text, apply_edits(source.text, edits))):
            saved.add(path)
            count += len(edits)
    return saved, count


def _once_each(outcomes: Iterable[Outcome]) -> list[Diagnostic]:
    """A net is seen by itself and through each of its solvers. Findings come file by file."""
    real = cache(os.path.realpath)
    by_file: dict[str, dict[object, Diagnostic]] = {}
    for outcome in outcomes:
        for found in outcome.diagnostics:
            seen = by_file.setdefault(real(found.path), {})
            seen.setdefault((found.span.start, found.name, found.severity, found.message), found)
    return [
        found
        for seen in by_file.values()
        for found in sorted(seen.values(), key=lambda found: found.span.start)
    ]


def _print_findings(diagnostics: list[Diagnostic], args: argparse.Namespace, out: TextIO) -> None:
    style = Style.of(out, args.color)
    if args.output_format not in _FOR_PEOPLE:
        from protolint.report import machine  # Its imports would slow every other run.

        if args.statistics:
            out.write(machine.dump(summary.statistics(diagnostics)))
        else:
            out.write(machine.RENDERERS[args.output_format](diagnostics))
    elif args.statistics:
        out.write(summary.statistics_table(diagnostics, style))
    else:
        render = _FOR_PEOPLE[args.output_format]
        out.writelines(render(found, style) for found in diagnostics)


def _closing_lines(
    outcomes: list[Outcome], diagnostics: list[Diagnostic], style: Style
) -> list[str]:
    checked = {os.path.realpath(outcome.path) for outcome in outcomes if outcome.is_caffe}
    nets = {net for outcome in outcomes for net in outcome.nets}
    lines = [summary.tally(diagnostics, len(checked | nets), style)]
    if others := len(outcomes) - len(checked):
        lines.append(summary.skipped(others))
    is_named = cache(lambda path: os.path.realpath(path) in checked)
    if fixes := [found.fix for found in diagnostics if found.fix and is_named(found.path)]:
        lines.append(summary.fixable(fixes, style))
    if any(found.fix and not is_named(found.path) for found in diagnostics):
        lines.append("A solver's net is fixed only when it is named too.")
    return lines


def _fails(diagnostics: list[Diagnostic], project: Project, fail_on: str | None) -> bool:
    order = list(Severity)
    return any(
        order.index(severity) <= order.index(Severity(fail_on or project.config_for(path).fail_on))
        for path, severity in {(found.path, found.severity) for found in diagnostics}
    )
