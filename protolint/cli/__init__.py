"""The command line. A command is a module with `add_arguments(parser)` and `run(args) -> int`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from protolint import __version__
from protolint.errors import ProtolintError
from protolint.report.streams import discard, prepare_output
from protolint.report.text import printable

# Only the module of the command that is run gets imported.
COMMANDS = {
    "check": ("protolint.cli.check", "Find mistakes in nets and solvers"),
    "shapes": ("protolint.cli.shapes", "Show each layer's shape, parameters and cost"),
    "fmt": ("protolint.cli.fmt", "Format files in the style of Caffe's own models"),
    "upgrade": ("protolint.cli.upgrade", "Rewrite legacy syntax, keeping comments"),
    "graph": ("protolint.cli.graph", "Draw a net"),
    "rule": ("protolint.cli.rule", "Explain a rule, or list them all"),
    "lsp": ("protolint.cli.lsp", "Serve an editor"),
    "demo": ("protolint.runtime.commands.demo", "Write, check and train a small LeNet"),
    "run": ("protolint.runtime.commands.run", "Train with a solver"),
    "train": ("protolint.runtime.commands.run", "The same as run"),
    "test": ("protolint.runtime.commands.test", "Score trained weights"),
    "time": ("protolint.runtime.commands.time", "Time each layer's passes"),
    "dataset": ("protolint.runtime.commands.dataset", "Build an LMDB and its mean file"),
    "predict": ("protolint.runtime.commands.predict", "Run a trained net on images or arrays"),
    "export": ("protolint.runtime.commands.export", "Convert a trained net to ONNX"),
}
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    prepare_output()
    try:
        try:
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
        finally:
            sys.stdout.flush()
    except ProtolintError as error:
        return _fail(str(error), error.exit_code)
    except BrokenPipeError:
        discard(sys.stdout)
        return _fail("the output was closed before everything was written", _PIPE_CLOSED)
    except OSError as error:
        if error.filename is None:
            discard(sys.stdout)
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"{place}{error.strerror or error}", 2)
    except MemoryError:
        return _fail("out of memory", 1)
    except KeyboardInterrupt:
        return _INTERRUPTED


def _dispatch(argv: list[str]) -> int:
    if not argv or argv[0] not in COMMANDS:
        overview = _overview()
        overview.parse_args(argv)
        overview.print_help(sys.stderr)
        return 2
    module_name, summary = COMMANDS[argv[0]]
    command = import_module(module_name)
    parser = argparse.ArgumentParser(f"protolint {argv[0]}", description=summary + ".")
    command.add_arguments(parser)
    status: int = command.run(parser.parse_intermixed_args(argv[1:]))
    return status


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "protolint", description="Lint, analyse and train Caffe .prototxt files."
    )
    parser.add_argument("--version", action="version", version=f"protolint {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _fail(message: str, status: int) -> int:
    lines = message.split("\n")
    try:
        print("error: " + "\n  ".join(map(printable, lines)), file=sys.stderr)
    except OSError:  # The status is then all that can be told.
        discard(sys.stderr)
    return status
