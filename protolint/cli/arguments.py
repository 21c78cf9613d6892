"""Flags that several commands share."""

import argparse
import re
from dataclasses import fields

from protolint.project.settings import Project
from protolint.schema.dialects import DIALECTS


def add_schema_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", metavar="FILE", help="use this configuration instead of the nearest one"
    )
    parser.add_argument(
        "--dialect",
        choices=DIALECTS,
        metavar="NAME",
        help=f"which Caffe the files are for: {', '.join(DIALECTS)} (default: auto)",
    )
    parser.add_argument("--proto", metavar="FILE", help="your own caffe.proto")


def add_input_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        action="append",
        type=_named_shape,
        default=[],
        metavar="BLOB=N,C,H,W",
        help="the shape of a top of a source layer, with ? for a size left open; may be repeated",
    )


def add_color_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--color",
        choices=("auto", "always", "never"),
        default="auto",
        help="auto colours a terminal, unless NO_COLOR is set",
    )


def project_from(args: argparse.Namespace) -> Project:
    """Each flag that bears the name of a setting overrides the configuration."""
    flags = {**vars(args), "inputs": dict(getattr(args, "input", ()))}
    names = (setting.name for setting in fields(Project))
    return Project(**{name: flags[name] for name in names if flags.get(name) is not None})


def comma_separated(text: str) -> list[str]:
    return [item.strip() for item in text.strip(", ").split(",")]


def _named_shape(text: str) -> tuple[str, tuple[int | None, ...]]:
    name, _, shape = text.rpartition("=")
    sizes = re.split("[,x]", shape.replace(" ", "").strip("()[]"))
    if not name or not all(re.fullmatch(r"[1-9][0-9]{0,9}|\?", size) for size in sizes):
        raise argparse.ArgumentTypeError(
            f"expected a blob and positive sizes, as in data=64,3,227,227; found {text!r}"
        )
    return name, tuple(None if size == "?" else int(size) for size in sizes)
