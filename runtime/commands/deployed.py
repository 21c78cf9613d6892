"""The flags with which `predict` and `export` choose a trained net."""

import argparse
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from protolint.cli.arguments import (
    add_input_argument,
    add_schema_arguments,
    comma_separated,
    project_from,
)
from protolint.errors import UsageError
from protolint.graph.model import State
from protolint.report.text import printable
from protolint.wording import counted

from ..arrays import Array
from ..deploy.deployment import Choices, Deployment
from ..deploy.preprocessing import Size
from ..predict.items import read_numbers
from .flags import NAMES, image_size

ANY_SIZE = (None, None)


def add_net_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("net", metavar="NET", help="a deploy or train/test .prototxt")
    many: dict[str, Any] = {**NAMES, "default": []}
    add("--weights", "-w", metavar="A,B", help="the trained weights; a later file wins", **many)
    add(
        "--param",
        action="append",
        type=assignment,
        default=[],
        metavar="LAYER=A,B",
        help="a layer's parameter blobs, each an .npy file or a number; may be repeated",
    )
    add(
        "--blob",
        action="append",
        default=[],
        metavar="NAME",
        help="an output to give instead of the net's own; may be repeated",
    )
    add(
        "--align-crops",
        action="store_true",
        help="work out the offsets of Crop layers that state none, as HED's fork of Caffe does",
    )
    add("--stage", metavar="A,B", help="the net's stages", **many)
    add("--level", metavar="N", type=int, default=0, help="the net's level")
    add_input_argument(parser)
    add_schema_arguments(parser)


def deployment_from(args: argparse.Namespace, keep: Sequence[str] = ()) -> Deployment:
    params = {name: list(map(_blob, comma_separated(values))) for name, values in args.param}
    state = State("TEST", frozenset(args.stage), args.level)
    choices = Choices(args.weights, params, args.blob, keep, state, args.align_crops)
    options = replace(project_from(args), weights=()).options(args.net)
    deployment = Deployment(args.net, options, choices)
    if deployment.crop_offsets and not args.align_crops:
        note(
            f"with no `offset`, {counted(len(deployment.crop_offsets), 'Crop layer')} will shift "
            "the output, as in BVLC Caffe; if the net comes from HED's fork or an early FCN, "
            "add --align-crops"
        )
    return deployment


def assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"expected a name, `=` and a value, not {text!r}")
    return name, value


def size_or_any(text: str) -> Size | tuple[None, None]:
    return ANY_SIZE if text == "any" else image_size(text)


def refuse_to_replace(
    targets: Iterable[Path], args: argparse.Namespace, others: Iterable[str | Path | None] = ()
) -> None:
    """`others` are the files that the command reads besides the net and its parameters."""
    blobs = (text for _, values in args.param for text in comma_separated(values))
    sources = [args.net, *args.weights, *blobs, args.proto, args.config, *others]
    read = {Path(source).resolve() for source in sources if source}
    written = set()
    for target in targets:
        if target.resolve() in read:
            raise UsageError(f"{target} is one of this command's inputs; write to another place")
        if target.is_dir():
            raise UsageError(f"{target} is a folder; name a file")
        if target.resolve() in written:
            raise UsageError(f"{target} would be written twice; give each result its own file")
        written.add(target.resolve())


def note(message: str) -> None:
    print(f"note: {printable(message)}", file=sys.stderr)


def _blob(text: str) -> Array:
    try:
        return np.array(float(text), np.float32)
    except ValueError:
        return read_numbers(Path(text))
