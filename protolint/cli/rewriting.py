"""The course of `fmt` and `upgrade`, which differ only in what they do to a text."""

import argparse
import sys
from collections.abc import Callable
from functools import partial

from protolint.cli.batch import Batch, Change, Outcome, add_batch_arguments
from protolint.project.rewrite import Rewritten
from protolint.project.settings import Project
from protolint.report import summary, terminal
from protolint.report.style import Style
from protolint.report.text import printable
from protolint.source import Source
from protolint.wording import counted

Rewriter = Callable[[Source, Project], Rewritten]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_arguments(parser)
    add = parser.add_argument
    add("--check", action="store_true", help="change nothing; exit 1 if a file would change")
    add("--diff", action="store_true", help="the same, and show each change as a diff")


def rewrite_files(args: argparse.Namespace, rewriter: Rewriter, done: str) -> int:
    batch = Batch(args)
    is_trial = args.check or args.diff
    stream = sys.stderr if args.diff or batch.stdin else sys.stdout
    verb = f"would be {done}" if is_trial else done
    changed = unchanged = others = 0
    for outcome in batch.outcomes(partial(_rewrite, rewriter)):
        if outcome.change is None:
            unchanged += outcome.is_caffe
            others += not outcome.is_caffe
        elif is_trial or batch.save(outcome.change):
            changed += 1
            for found in outcome.diagnostics:
                sys.stderr.write(terminal.concise(found, Style.of(sys.stderr, args.color)))
            if args.diff:
                batch.show(outcome.change)
            elif is_trial or not batch.stdin:
                print(f"{verb.capitalize()}: {printable(outcome.path)}", file=stream)
    if batch.stdin and not is_trial:
        batch.echo()
    elif changed or unchanged or others or not batch.status:
        print(f"{counted(changed, 'file')} {verb}, {unchanged:,} left unchanged.", file=stream)
        if others:
            print(summary.skipped(others), file=stream)
    return max(batch.status, int(is_trial and changed > 0))


def _rewrite(rewriter: Rewriter, source: Source, project: Project) -> Outcome:
    text, is_caffe, dropped = rewriter(source, project)
    return Outcome(source.path, is_caffe, Change.of(source, text), dropped)
