"""`protolint test`: score trained weights on a net's test data."""

import argparse
import logging

from protolint.errors import ProtolintError, UsageError
from protolint.report.text import printable
from protolint.wording import counted

from ..formats.weights import load_weights, some_names
from ..net import Net
from ..solver.scores import Scores, average_scores, score_lines
from .flags import add_flags, net_options
from .logs import logging_to
from .monitor import brief, weight_report
from .preflight import check_first
from .progress import progress_bar

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "model", "weights", "iterations")


def run(args: argparse.Namespace) -> int:
    if not args.weights:
        raise UsageError("name the weights to score with --weights")
    with logging_to(args.log):
        graph = check_first(args, "net", "TEST").graphs[0]
        net = Net(graph, gradients=False, **net_options(args))
        if net.inputs:
            log.warning("nothing fills %s, so this scores zeros", some_names(net.inputs))
        match = load_weights(net, *args.weights)
        if unloaded := [layer.name for layer in match.unloaded]:
            raise ProtolintError(
                f"{', '.join(args.weights)} has no weights for {some_names(unloaded)}, "
                "so the scores would be those of untrained layers"
            )
        for line in weight_report(match):
            log.info("%s", line)
        scores = _score(net, args.iterations)
        log.info("Loss: %g", scores.loss)
        for line in score_lines(net, scores.outputs):
            log.info("%s", line)
    print(printable(f"Mean of {counted(args.iterations, 'iteration')}: {brief(scores)}"))
    return 0


def _score(net: Net, batches: int) -> Scores:
    log.info("Running for %d iterations.", batches)
    with progress_bar(batches) as bar:

        def show(batch: int, scores: Scores) -> bool:
            bar.advance(status=brief(scores))
            for name, values in scores.outputs.items():
                for value in values.tolist():
                    log.info("Batch %d, %s = %g", batch, name, value)
            return True

        scores = average_scores(net, batches, show)
    assert scores is not None
    return scores
