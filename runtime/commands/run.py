"""`protolint run`: check a solver, and train with it."""

import argparse
import logging
import shlex
import signal
import sys
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path

from protolint.errors import ProtolintError, UsageError
from protolint.report.streams import discard
from protolint.report.text import printable

from ..solver.group import Group, MpiGroup
from ..solver.snapshots import Snapshots
from ..solver.solver import DivergedError, Solver
from ..threads import default_threads
from .flags import add_flags, caffe_default, named_file, net_options
from .logs import logging_to, open_output
from .metrics import Metrics
from .monitor import Monitor, weight_report
from .preflight import check_first
from .progress import Bar, progress_bar
from .signals import Signals

log = logging.getLogger(__name__)

_WORTH_SAVING = 60  # Seconds of training.
_FLAGS_TO_REPEAT = (
    "level sigint_effect sighup_effect threads log metrics config dialect proto allow_python mpi"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "solver", "weights", "snapshot", "sigint_effect", "sighup_effect")
    parser.add_argument("--metrics", metavar="FILE", help="write losses and test scores as CSV")
    parser.add_argument("--overwrite", action="store_true", help="replace another run's snapshots")
    parser.add_argument("--mpi", action="store_true", help="train on every rank of mpiexec")
    parser.set_defaults(launcher=[])


def run(args: argparse.Namespace) -> int:
    if args.snapshot and args.weights:
        raise UsageError("give --snapshot to resume or --weights to fine-tune, but not both")
    if args.snapshot and not Path(args.snapshot).is_file():
        raise UsageError(f"cannot find the solver state {args.snapshot}")
    if not args.mpi:
        return _train(args, Group())
    group = MpiGroup()
    args.launcher = ["mpiexec", "-n", str(group.size)]
    args.threads = args.threads or max(default_threads() // group.on_this_machine, 1)
    try:
        return _train(args, group)
    except (ProtolintError, OSError, MemoryError, KeyboardInterrupt) as error:
        for line in f"error: rank {group.rank}: {str(error) or type(error).__name__}".split("\n"):
            print(printable(line), file=sys.stderr, flush=True)
        group.abort(getattr(error, "exit_code", 1))
    except Exception:  # Such as a Python layer's.
        traceback.print_exc()
        group.abort(1)


def _train(args: argparse.Namespace, group: Group) -> int:
    leads = group.rank == 0
    with ExitStack() as stack:
        stack.enter_context(logging_to(args.log, quiet=not leads))
        solver = _prepare(args, group)
        signals = Signals(args.sigint_effect, args.sighup_effect)
        solver.poll = signals.poll
        stack.enter_context(signals.caught())
        if leads and args.metrics:
            file = stack.enter_context(open_output(args.metrics, "a" if args.snapshot else "w"))
            solver.observers.append(Metrics(solver, file))
        with ExitStack() as shown:
            bar = Bar()
            if leads:
                bar = shown.enter_context(progress_bar(solver.param.max_iter, solver.iter))
            for line in _origin_of_weights(args, solver):
                log.info("%s", line)
                bar.say(line)
            monitor = Monitor(solver, bar)
            solver.observers.append(monitor)
            _solve(args, solver, monitor)
    if leads:
        _summarise(args, solver, monitor)
    return 128 + (signals.stopped_by or signal.SIGTERM) if solver.stopped_early else 0


def _summarise(args: argparse.Namespace, solver: Solver, monitor: Monitor) -> None:
    lines = list(monitor.summary(sys.stdout.encoding or ""))
    if solver.stopped_early and solver.snapshots.latest:
        lines.append(f"Resume with: {_resume_command(args, solver.snapshots.latest.state)}")
    try:
        print("\n".join(map(printable, lines)), flush=True)
    except OSError:
        if not solver.stopped_early:
            raise
        discard(sys.stdout)  # Ctrl-C also ends the `tee` of a pipeline. The signal is the news.


def _solve(args: argparse.Namespace, solver: Solver, monitor: Monitor) -> None:
    """A bad record or a Python layer's bug need not cost the work that was done before it."""
    try:
        solver.solve()
    except Exception as error:
        # Memory can run out in the middle of an update, which leaves no state worth having.
        if monitor.seconds > _WORTH_SAVING and not isinstance(error, DivergedError | MemoryError):
            with suppress(ProtolintError, OSError):
                solver.snapshot_once()
        if latest := solver.snapshots.latest:
            advice = f"to resume: {_resume_command(args, latest.state)}"
            if isinstance(error, ProtolintError):
                error.args = (f"{error}\n{advice}",)
            else:
                log.warning("%s", advice)
        raise


def _prepare(args: argparse.Namespace, group: Group) -> Solver:
    leads = group.rank == 0
    if not leads:
        group.from_first(None)  # Rank 0 checks first, so that a mistake is reported once.
    from_scratch = not (args.weights or args.snapshot)
    analysis = check_first(args, "solver", "TRAIN", from_scratch=from_scratch, show=leads)
    if leads:
        param = analysis.document.message
        snapshots = Snapshots(param)
        if param.snapshot or param.snapshot_after_train:
            _protect_snapshots(args, snapshots, param.max_iter)
            snapshots.prepare()
        group.from_first(None)
    weights = [] if args.snapshot else args.weights
    solver = Solver(analysis, weights=weights, group=group, **net_options(args))
    if not args.overwrite:
        solver.snapshots.spare_newcomers()
    if args.snapshot:
        solver.restore(args.snapshot)
    return solver


def _protect_snapshots(args: argparse.Namespace, snapshots: Snapshots, last: int) -> None:
    existing = [file for iteration, file in snapshots.existing() if iteration <= last]
    resumed = Path(args.snapshot).resolve() if args.snapshot else None
    if args.overwrite or any(file.resolve() == resumed for _, file in snapshots.existing()):
        snapshots.remove_unfinished()
    elif existing:
        lines = [f"this run could replace the snapshots of another, such as {existing[-1]}"]
        if states := [file for file in existing if ".solverstate" in file.suffixes]:
            # After --overwrite, the newest need not be the one that got furthest.
            newest = max(reversed(states), key=lambda file: file.stat().st_mtime)
            lines.append(f"to resume that one: {_resume_command(args, newest)}")
        lines.append("to start anew, change `snapshot_prefix` or pass --overwrite")
        raise ProtolintError("\n".join(lines))


def _resume_command(args: argparse.Namespace, state: Path) -> str:
    words = ["protolint", "run", named_file(args, "solver"), "--snapshot", str(state)]
    if args.stage:
        words += ["--stage", ",".join(args.stage)]
    for name in _FLAGS_TO_REPEAT.split():
        if (value := getattr(args, name)) and value != caffe_default(name):
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return shlex.join(args.launcher + words)


def _origin_of_weights(args: argparse.Namespace, solver: Solver) -> list[str]:
    if not solver.loaded:
        return []
    report = list(weight_report(solver.loaded))
    if not args.snapshot:
        return report
    return [f"Resuming at iteration {solver.iter}, with the weights {solver.restored}", *report[1:]]
