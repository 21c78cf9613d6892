"""`protolint shapes`."""

import argparse
import sys

from protolint.cli.arguments import add_color_argument
from protolint.cli.one_graph import add_graph_arguments, load_graph
from protolint.graph.model import Graph
from protolint.report.shape_table import shape_table
from protolint.report.shapes import as_json
from protolint.report.style import Style
from protolint.report.terminal import print_diagnostics
from protolint.report.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_graph_arguments(parser)
    add = parser.add_argument
    add("--explain", action="store_true", help="show each layer's arithmetic and receptive field")
    add("--output-format", choices=("table", "json"), default="table", help="(default: table)")
    add_color_argument(parser)


def run(args: argparse.Namespace) -> int:
    analysis, graph = load_graph(args)
    if graph is not None:
        solver = analysis.solver
        rates = solver.message if solver and graph is solver.train else None
        if args.output_format == "json":
            from protolint.report.machine import dump  # Its imports would slow the table.

            sys.stdout.write(dump(as_json(graph, rates, args.explain)))
        else:
            style = Style.of(sys.stdout, args.color)
            sys.stdout.write(shape_table(graph, style, rates, args.explain) + _advice(graph))
    if analysis.errors:
        sys.stdout.flush()
        sys.stderr.write("" if graph is None else "\n")
        print_diagnostics(analysis.errors, sys.stderr, args.color)
    return int(bool(analysis.errors))


def _advice(graph: Graph) -> str:
    """How to fill in the first shape that the files leave open."""
    for top in graph.open_tops:
        if top.readers and (top.shape is None or None in top.shape) and not top.broken:
            sizes = top.shape if top.shape and len(top.shape) == 4 else (None,) * 4
            pairs = zip(sizes, "NCHW", strict=True)
            example = ",".join(str(size or letter) for size, letter in pairs)
            return f"\nTo fill in each ?, add: --input {printable(top.name)}={example}\n"
    return ""
