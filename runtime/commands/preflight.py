"""The check with which `run`, `test` and `time` begin."""

import argparse
import logging
import sys
from dataclasses import replace

from protolint.analysis import Analysis
from protolint.cli.arguments import project_from
from protolint.document import Kind
from protolint.errors import ProtolintError
from protolint.findings import Severity
from protolint.graph.model import State
from protolint.project.lint import reported
from protolint.report.terminal import print_diagnostics
from protolint.wording import counted

from ..checks.checking import analyze_for_running
from .flags import ignored_flags, named_file

log = logging.getLogger(__name__)


def check_first(
    args: argparse.Namespace,
    kind: Kind,
    phase: str,
    *,
    from_scratch: bool = False,
    show: bool = True,
) -> Analysis:
    """Show the errors and warnings of the file that a command names. An error ends the command."""
    path = named_file(args, "solver" if kind == "solver" else "model")
    project = replace(project_from(args), weights=())  # Loading them gives its own report.
    state = State(phase, frozenset(args.stage or ()), args.level)
    analysis = analyze_for_running(path, kind, state, project, from_scratch=from_scratch)
    if from_scratch and analysis.document.message.weights:
        analysis = analyze_for_running(path, kind, state, project)
    if show:
        warnings = [d for d in reported(analysis, project) if d.severity is Severity.WARNING]
        print_diagnostics(warnings + analysis.errors, sys.stderr)
    if analysis.errors:
        raise ProtolintError(
            f"nothing was run, because of {counted(len(analysis.errors), 'error')}"
        )
    if show:
        _explain_unused_flags(args, analysis)
    return analysis


def _explain_unused_flags(args: argparse.Namespace, analysis: Analysis) -> None:
    for name in ignored_flags(args):
        log.warning("--%s means nothing to this command, here as in Caffe", name)
    message = analysis.document.message
    if args.gpu or ("solver_mode" in message and message.solver_mode == "GPU"):
        log.warning(
            "%s is ignored: protolint runs on the CPU",
            "--gpu" if args.gpu else "`solver_mode: GPU`",
        )
