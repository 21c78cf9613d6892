"""For the commands that show one net in one state: their flags, and the graph they choose."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module

from protolint.analysis import Analysis, analyze_source
from protolint.cli.arguments import (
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
from protolint.report.text import printable
from protolint.wording import listed, quoted


def add_graph_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a net, or a solver that names one")
    add(
        "--phase",
        type=str.lower,
        choices=("train", "test"),
        help="(default: test for a net that has that phase, else train)",
    )
    add("--stage", action="extend", type=comma_separated, default=[], help="may be repeated")
    add("--level", type=int, default=0, help="(default: 0)")
    add_input_argument(parser)
    add_schema_arguments(parser)


def load_graph(args: argparse.Namespace) -> tuple[Analysis, Graph | None]:
    """There is no graph if errors kept the net from being read."""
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
    elif not analysis.errors:
        raise UsageError(f"{args.file} has no {args.phase or 'train'} net")
    return analysis, graph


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


def _check_input_names(graph: Graph, names: list[str]) -> None:
    tops = [top.name for top in graph.open_tops]
    for name in names:
        if name not in tops:
            known = f"they are {listed(map(quoted, tops[:10]))}" if tops else "it has none"
            raise UsageError(f"--input {quoted(name)} is not one of this net's inputs; {known}")
