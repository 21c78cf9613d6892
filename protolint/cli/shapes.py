"""`protolint shapes`."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module

from protolint.analysis import Analysis, analyze_source
from protolint.cli.arguments import (
    add_color_argument,
    add_input_argument,
    add_schema_arguments,
    comma_separated,
    project_from,
)
from protolint.document import read_source
from protolint.errors import ProtolintError, UsageError
from protolint.files import find_input
from protolint.graph.model import Graph, Layer, State
from protolint.layers.base import Shape
from protolint.options import ShapeProbe
from protolint.report.shape_table import shape_table
from protolint.report.shapes import as_json
from protolint.report.style import Style
from protolint.report.terminal import print_diagnostics
from protolint.report.text import printable
from protolint.wording import listed, quoted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a net, or a solver to see each blob's rate and decay too")
    add(
        "--phase",
        type=str.lower,
        choices=("train", "test"),
        help="(default: test for a net that has that phase, else train)",
    )
    add("--stage", action="extend", type=comma_separated, default=[], help="may be repeated")
    add("--level", type=int, default=0, help="(default: 0)")
    add_input_argument(parser)
    add("--explain", action="store_true", help="show each layer's arithmetic and receptive field")
    add("--output-format", choices=("table", "json"), default="table", help="(default: table)")
    add_color_argument(parser)
    add_schema_arguments(parser)


def run(args: argparse.Namespace) -> int:
    options = replace(project_from(args).options(args.file), probe=_first_record)
    phase = args.phase and args.phase.upper()
    state = State(phase or "TEST", frozenset(args.stage), args.level)
    is_chosen = phase or args.stage or args.level
    analysis = analyze_source(read_source(args.file), options, state if is_chosen else None)
    if analysis.document.kind == "other":
        raise UsageError(f"{args.file} is not a Caffe net or solver")
    graph = _graph_to_show(analysis, phase)
    if graph is not None:
        _check_input_names(graph, [name for name, _ in args.input])
        solver = analysis.solver
        rates = solver.message if solver and graph is solver.train else None
        if args.output_format == "json":
            from protolint.report.machine import dump  # Its imports would slow the table.

            sys.stdout.write(dump(as_json(graph, rates, args.explain)))
        else:
            style = Style.of(sys.stdout, args.color)
            sys.stdout.write(shape_table(graph, style, rates, args.explain) + _advice(graph))
    elif not analysis.errors:
        raise UsageError(f"{args.file} has no {args.phase or 'train'} net")
    if analysis.errors:
        print(flush=True, end="" if graph is None else "\n")
        print_diagnostics(analysis.errors, sys.stderr, args.color)
    return int(bool(analysis.errors))


def _graph_to_show(analysis: Analysis, phase: str | None) -> Graph | None:
    if solver := analysis.solver:
        return next(iter(solver.tests), None) if phase == "TEST" else solver.train
    return min(analysis.graphs, key=lambda graph: graph.state.phase != "TEST", default=None)


def _first_record(layer: Layer) -> Sequence[Shape | None] | None:
    """Reading data needs NumPy and more, which are loaded only if there is something to read."""
    source = getattr(layer.spec, "source", "")
    if layer.bottoms or find_input(source, layer.message.origin.path) is None:
        return None
    try:
        probe: ShapeProbe = import_module("protolint.runtime.data.probe").require_shapes
        return probe(layer)
    except (ProtolintError, OSError) as error:
        print(f"note: sizes are left open: {printable(str(error))}", file=sys.stderr)
        return None


def _open_layers(graph: Graph) -> list[Layer]:
    """Those whose tops `--input` can set."""
    return [
        layer
        for layer in graph.layers
        if not layer.bottoms or not layer.spec or layer.type == "Python"
    ]


def _check_input_names(graph: Graph, names: list[str]) -> None:
    tops = [top.name for layer in _open_layers(graph) for top in layer.tops]
    for name in names:
        if name not in tops:
            known = f"they are {listed(map(quoted, tops[:10]))}" if tops else "it has none"
            raise UsageError(f"--input {quoted(name)} is not one of this net's inputs; {known}")


def _advice(graph: Graph) -> str:
    """How to fill in the first shape that the files leave open."""
    for layer in _open_layers(graph):
        for top in layer.tops:
            if top.readers and (top.shape is None or None in top.shape) and not top.broken:
                sizes = top.shape if top.shape and len(top.shape) == 4 else (None,) * 4
                pairs = zip(sizes, "NCHW", strict=True)
                example = ",".join(str(size or letter) for size, letter in pairs)
                return f"\nTo fill in each ?, add: --input {printable(top.name)}={example}\n"
    return ""
