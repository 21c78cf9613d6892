"""`protolint time`: how long each layer takes, forward and backward."""

import argparse
import logging
from time import perf_counter

from protolint.cli.arguments import add_input_argument
from protolint.report.text import printable
from protolint.wording import counted

from ..engine.stopwatch import Timings
from ..formats.weights import load_weights
from ..net import Net
from ..tables import aligned
from .flags import add_flags, net_options
from .logs import logging_to
from .preflight import check_first
from .progress import progress_bar

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "model", "weights", "iterations", "phase")
    add_input_argument(parser)


def run(args: argparse.Namespace) -> int:
    with logging_to(args.log):
        graph = check_first(args, "net", args.phase or "TRAIN").graphs[0]
        gradients = any(layer.needs_backward for layer in graph.layers)
        net = Net(graph, gradients=gradients, **net_options(args))
        if args.weights:
            load_weights(net, *args.weights)
        timings, total = _measure(net, args.iterations, gradients)
        forward, backward = (
            [1000 * seconds / args.iterations for seconds in times]
            for times in (timings.forward, timings.backward)
        )
        log.info("Average time per layer: ")
        for layer, there, back in zip(graph.layers, forward, backward, strict=True):
            log.info("%10s\tforward: %g ms.", layer.name, there)
            log.info("%10s\tbackward: %g ms.", layer.name, back)
        log.info("Average Forward pass: %g ms.", sum(forward))
        log.info("Average Backward pass: %g ms.", sum(backward))
        log.info("Average Forward-Backward: %g ms.", total / args.iterations)
        log.info("Total Time: %g ms.", total)
        log.info("*** Benchmark ends ***")
    _print_table(net, forward, backward)
    threads = counted(net.threads, "thread")
    print(f"One iteration takes {total / args.iterations:.2f} ms on {threads}.")
    return 0


def _measure(net: Net, iterations: int, gradients: bool) -> tuple[Timings, float]:
    """Each layer's seconds, and the milliseconds of all the passes."""
    one_pass = net.forward_backward if gradients else net.run_forward
    log.info("Initial loss: %g", one_pass())
    log.info("*** Benchmark begins ***")
    log.info("Testing for %d iterations.", iterations)
    total = 0.0
    with net.timed() as timings, progress_bar(iterations) as bar:
        for iteration in range(1, iterations + 1):
            start = perf_counter()
            net.clear_param_diffs()
            one_pass()
            milliseconds = 1000 * (perf_counter() - start)
            total += milliseconds
            log.info("Iteration: %d forward-backward time: %g ms.", iteration, milliseconds)
            bar.advance()
    return timings, total


def _print_table(net: Net, forward: list[float], backward: list[float]) -> None:
    whole = sum(forward) + sum(backward) or 1

    def row(name: str, kind: str, there: float, back: float) -> list[str]:
        share = (there + back) / whole
        return [printable(name), printable(kind), f"{there:.3f}", f"{back:.3f}", f"{share:.0%}"]

    rows = [["layer", "type", "forward ms", "backward ms", "share"]]
    for layer, there, back in zip(net.graph.layers, forward, backward, strict=True):
        rows.append(row(layer.name, layer.type, there, back))
    rows.append(row("total", "", sum(forward), sum(backward)))
    print("\n".join(aligned(rows, "<<>>>")))
