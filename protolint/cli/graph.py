"""`protolint graph`."""

import argparse
import subprocess
import sys
from pathlib import Path

from protolint.cli.arguments import project_from
from protolint.cli.one_graph import add_graph_arguments, load_graph
from protolint.errors import ProtolintError, UsageError
from protolint.files import write_atomically
from protolint.findings import Severity
from protolint.project.lint import reported
from protolint.report.drawing import to_dot
from protolint.report.terminal import print_diagnostics
from protolint.report.text import printable
from protolint.wording import counted, listed

_SUFFIXES = (".svg", ".png", ".pdf", ".dot")
_MAX_LAYERS = 3000  # Graphviz's time grows with the square of this.
_LAYOUT_SECONDS = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_graph_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=_picture_path,
        metavar="FILE",
        help=f"a {listed(_SUFFIXES, 'or')} file (default: DOT on standard output)",
    )


def run(args: argparse.Namespace) -> int:
    analysis, graph = load_graph(args)
    if graph is None:
        print_diagnostics(analysis.errors, sys.stderr)
        return 1
    diagnostics = reported(analysis, project_from(args))
    title = graph.net.name.strip() or Path(graph.net.origin.path).name
    dot = to_dot(graph, diagnostics, title).encode()
    if args.output is None:
        sys.stdout.buffer.write(dot)
        return 0
    suffix = args.output.suffix.lower()
    if suffix != ".dot" and len(graph.layers) > _MAX_LAYERS:
        size = counted(len(graph.layers), "layer")
        raise ProtolintError(f"the net has {size}; past {_MAX_LAYERS:,}, only .dot can be written")
    write_atomically(args.output, dot if suffix == ".dot" else _render(dot, suffix))
    marked = sum(found.severity is not Severity.NOTE for found in diagnostics)
    remark = f", with {counted(marked, 'finding')} that `protolint check` explains"
    wrote = f"Wrote {printable(str(args.output))}: {counted(len(graph.layers), 'layer')}"
    print(f"{wrote}{remark}." if marked else f"{wrote}.")
    return 0


def _picture_path(text: str) -> Path:
    if Path(text).suffix.lower() not in _SUFFIXES:
        raise argparse.ArgumentTypeError(f"the name must end in {listed(_SUFFIXES, 'or')}")
    return Path(text)


def _render(dot: bytes, suffix: str) -> bytes:
    command = ["dot", f"-T{suffix[1:]}"]
    try:
        done = subprocess.run(command, input=dot, capture_output=True, timeout=_LAYOUT_SECONDS)
    except FileNotFoundError:
        raise UsageError(
            f"a {suffix} file needs Graphviz's `dot` command, which is not on PATH\n"
            "install it (apt install graphviz, brew install graphviz, winget install graphviz), "
            "or write a .dot file"
        ) from None
    except subprocess.TimeoutExpired:
        message = f"Graphviz could not lay this net out in {_LAYOUT_SECONDS} seconds"
        raise ProtolintError(f"{message}; a .dot file needs no layout") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()[:500]
        raise ProtolintError(f"Graphviz failed: {reason or f'exit status {done.returncode}'}")
    return done.stdout
