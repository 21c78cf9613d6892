"""`protolint time`: how long each layer takes, forward and backward."""

import argparse
import logging
from time import perf_counter

from protolint.cli.arguments import add_input_argument
from protolint.report.text import printable, width
from protolint.wording import counted

from ..executor import Timings
from ..net import Net
from ..weights import load_weights
from .flags import add_flags, check_first, net_options
from .logs import logging_to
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
    print(
        f"One iteration takes {total / args.iterations:.2f} ms on {counted(net.threads, 'thread')}."
    )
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
    names = [(printable(layer.name), printable(layer.type)) for layer in net.graph.layers]
    whole = sum(forward) + sum(backward) or 1
    rows = [("layer", "type", "forward ms", "backward ms", "share")] + [
        (name, kind, f"{there:.3f}", f"{back:.3f}", f"{(there + back) / whole:.0%}")
        for (name, kind), there, back in zip(
            [*names, ("total", "")],
            [*forward, sum(forward)],
            [*backward, sum(backward)],
            strict=True,
        )
    ]
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, "<<>>>", widths, strict=True)
        print("  ".join(f"{x:{side}{room + len(x) - width(x)}}" for x, side, room in cells))
