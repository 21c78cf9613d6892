"""The flags of Caffe's own tool, in its spellings and ours, and others that commands share."""

import argparse
from pathlib import Path
from typing import Any

from protolint.cli.arguments import add_schema_arguments, comma_separated
from protolint.errors import UsageError

_LONGEST_SIDE = 1 << 14
_MOST_THREADS = 256  # Thousands, as from a slip of the finger, stall the machine.


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def image_size(text: str) -> tuple[int, int]:
    sides = [positive(side) for side in text.lower().replace(",", "x").split("x", 1)]
    if max(sides) > _LONGEST_SIDE:
        raise argparse.ArgumentTypeError(f"a side may be at most {_LONGEST_SIDE}")
    return sides[0], sides[-1]


def _thread_count(text: str) -> int:
    if (count := positive(text)) > _MOST_THREADS:
        raise argparse.ArgumentTypeError(f"expected at most {_MOST_THREADS}, not {count}")
    return count


def _names(text: str) -> list[str]:
    """Scripts pass `-weights "$WEIGHTS"` with nothing in it, which Caffe takes as not given."""
    return list(filter(None, comma_separated(text)))


NAMES: dict[str, Any] = {"type": _names, "action": "extend"}  # For a flag that takes `A,B`.
_EFFECTS = ("stop", "snapshot", "none")
_CAFFE_FLAGS: dict[str, dict[str, Any]] = {
    "solver": {"metavar": "FILE", "help": "the solver, as Caffe takes it"},
    "model": {"metavar": "FILE", "help": "the net, as Caffe takes it"},
    "weights": {"metavar": "A,B", "help": "weights to load", **NAMES},
    "snapshot": {"metavar": "STATE", "help": "resume from this .solverstate"},
    "iterations": {"metavar": "N", "type": positive, "default": 50, "help": "batches (default 50)"},
    "phase": {"type": str.upper, "choices": ("TRAIN", "TEST"), "help": "default: TRAIN"},
    "stage": {"metavar": "A,B", "help": "the net's stages", **NAMES},
    "level": {"metavar": "N", "type": int, "default": 0, "help": "the net's level"},
    "gpu": {"metavar": "IDS", "help": "accepted; the CPU is used"},
    "sigint_effect": {"choices": _EFFECTS, "default": "stop", "help": "of Ctrl-C (default stop)"},
    "sighup_effect": {"choices": _EFFECTS, "default": "snapshot", "help": "(default snapshot)"},
}
# Caffe's tool also takes those of its logging library. We log to standard error in any case.
_GLOG_SWITCHES = ("logtostderr", "alsologtostderr", "colorlogtostderr")


def add_flags(parser: argparse.ArgumentParser, file: str, *used: str) -> None:
    """The flag `file` may also be given bare. As in Caffe, all commands take all flags."""
    used += (file, "stage", "level", "gpu")
    parser.add_argument("file", nargs="?", metavar=file.upper(), help=f"the {file}'s .prototxt")
    for name, options in _CAFFE_FLAGS.items():
        hidden = {"dest": f"ignored_{name}", "help": argparse.SUPPRESS}
        parser.add_argument(*_spellings(name), **(options if name in used else hidden))
    for name in _GLOG_SWITCHES:
        values = (f"{flag}={value}" for flag in _spellings(name) for value in ("1", "true"))
        parser.add_argument(*_spellings(name), *values, action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--log", metavar="FILE", help="also write a log in Caffe's format")
    parser.add_argument(
        *_spellings("log_dir"),
        dest="log",
        metavar="DIR",
        type=lambda folder: str(Path(folder, "caffe.INFO")),
        help="the same as --log DIR/caffe.INFO",
    )
    add_running_flags(parser)
    add_schema_arguments(parser)


def add_running_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--threads", metavar="N", type=_thread_count, help="default: one for each core, up to 8")
    add("--allow-python", action="store_true", help="import the modules that Python layers name")


def ignored_flags(args: argparse.Namespace) -> list[str]:
    """Those of Caffe's flags that were given to a command which has no use for them."""
    return [name for name in _CAFFE_FLAGS if getattr(args, f"ignored_{name}", None)]


def caffe_default(flag: str) -> object:
    return _CAFFE_FLAGS.get(flag, {}).get("default")


def _spellings(flag: str) -> list[str]:
    return list(dict.fromkeys([f"--{flag.replace('_', '-')}", f"--{flag}", f"-{flag}"]))


def named_file(args: argparse.Namespace, flag: str) -> str:
    given: list[str] = [name for name in (args.file, getattr(args, flag)) if name]
    if len(given) != 1:
        raise UsageError(f"name one {flag}, either as the first argument or with --{flag}")
    return given[0]


def net_options(args: argparse.Namespace) -> dict[str, Any]:
    return {"keep": [], "threads": args.threads, "allow_python": args.allow_python}
