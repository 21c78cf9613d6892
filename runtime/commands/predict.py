"""`protolint predict`: run a trained net on images or arrays."""

import argparse
import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import isfinite
from pathlib import Path

import numpy as np

from protolint.cli.arguments import add_color_argument
from protolint.errors import ProtolintError, UsageError
from protolint.report.style import Style
from protolint.report.text import printable
from protolint.wording import counted, quoted

from ..arrays import Array
from ..deploy.deployment import Deployment
from ..deploy.preprocessing import Preprocessing, size_text, stated_preprocessing
from ..formats.blob_files import read_mean
from ..predict.items import Item, input_files, read_items, read_numbers
from ..predict.predictor import Predictor
from ..predict.results import Reader, Result, read_labels
from ..predict.saving import draw_boxes, picture_paths, save_blob
from ..predict.showing import as_json, as_table
from .deployed import (
    ANY_SIZE,
    add_net_arguments,
    assignment,
    deployment_from,
    note,
    refuse_to_replace,
    size_or_any,
)
from .flags import add_running_flags, positive
from .logs import logging_to


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_net_arguments(parser)
    parser.add_argument("files", nargs="+", metavar="INPUT", help="images, folders or .npy files")
    add = parser.add_argument_group("preprocessing, by default that of the data layer").add_argument
    add("--size", type=size_or_any, metavar="HxW", help="resize to this, or with `any` not at all")
    add("--rgb", action="store_true", help="give the net RGB instead of BGR")
    add("--mean", metavar="B,G,R|FILE", help="subtract these, or a .binaryproto or .npy file")
    add("--scale", type=_factor, metavar="X", help="then multiply by this, such as 1/255")
    add(
        "--feed",
        action="append",
        type=assignment,
        default=[],
        metavar="BLOB=FILE",
        help="an .npy file for another input of the net; may be repeated",
    )
    add = parser.add_argument_group("results").add_argument
    add("--labels", type=Path, metavar="FILE", help="a class name on each line, or a label map")
    add("--top", type=positive, default=5, metavar="K", help="classes to show (default 5)")
    add("--threshold", type=float, default=0.5, metavar="X", help="least score of a box (0.5)")
    add(
        "--output-format",
        "--format",
        dest="format",
        choices=("table", "json"),
        default="table",
        help="(default: table)",
    )
    add(
        "--json",
        dest="format",
        action="store_const",
        const="json",
        help="short for --output-format json",
    )
    add(
        "--save",
        action="append",
        type=_saved_blob,
        default=[],
        metavar="BLOB[=FILE]",
        help="write a blob as an .npy file; may be repeated",
    )
    add("--draw", type=Path, metavar="FOLDER", help="write each image with its boxes")
    add_running_flags(parser)
    add_color_argument(parser)


def run(args: argparse.Namespace) -> int:
    files = input_files(args.files)
    pictures = picture_paths(args.draw, files) if args.draw else {}
    saved: dict[str, Path] = dict(args.save)
    read = [*files, args.mean, args.labels, *(path for _, path in args.feed)]
    refuse_to_replace([*pictures.values(), *saved.values()], args, read)
    labels = read_labels(args.labels) if args.labels else {}
    with logging_to(None):
        deployment = deployment_from(args, keep=list(saved))
        feeds = {name: read_numbers(Path(path)) for name, path in args.feed}
        predictor = Predictor(
            deployment, feeds, threads=args.threads, allow_python=args.allow_python
        )
        if pictures and not predictor.detections:
            raise UsageError("--draw needs a net with a DetectionOutput layer")
        steps = _preprocessing(args, deployment, predictor.input)
    has_images = any(path.suffix != ".npy" for path in files)
    if has_images and steps.size and not args.size and deployment.follows_size():
        note(f"images are resized to {size_text(steps.size)}; `--size any` keeps their own size")
    reader = Reader(
        labels, args.top, args.threshold, predictor.detections, predictor.classes, deployment.logits
    )
    skipped: list[Path] | None = None if saved or len(files) == 1 else []
    blobs: dict[str, list[Array]] = {name: [] for name in saved}
    entries, style = [], Style.of(sys.stdout, args.color)
    for item, arrays in predictor.predict(_items(files, predictor, steps, skipped)):
        results = {name: reader.read(name, arrays[name]) for name in deployment.outputs}
        _check_labels(args.labels, labels, results)
        if args.format == "json":
            entries.append(json.dumps(as_json(item, results)))
        else:
            print(as_table(item, results, args.threshold, style))
        for name, parts in blobs.items():
            parts.append(arrays[name])
        if item.path in pictures:
            found = [reader.read(name, arrays[name]).found for name in predictor.detections]
            draw_boxes(item.path, [box for boxes in found for box in boxes], pictures[item.path])
    if args.format == "json":
        print("[\n" + ",\n".join(entries) + "\n]")  # A line for each item.
    for name, path in saved.items():
        for target, array in save_blob(path, blobs[name], detections=name in predictor.detections):
            note(f"saved {quoted(name)} {array.shape} as {target}")
    if skipped:
        raise ProtolintError(f"{counted(len(skipped), 'file')} of {len(files):,} could not be read")
    return 0


def _preprocessing(args: argparse.Namespace, deployment: Deployment, name: str) -> Preprocessing:
    source = deployment.sources[name]
    steps = stated_preprocessing(source, deployment.inputs[name], mean=args.mean is None)
    steps = replace(steps, rgb=args.rgb)
    if args.mean is not None:
        steps = steps.with_mean(_mean(args.mean))
    if args.size == ANY_SIZE:
        steps = replace(steps, size=None, crop=None)
    elif args.size:
        steps = replace(steps, size=args.size)
    if args.scale is not None:
        steps = replace(steps, scale=args.scale)
    if source.type != "Input" and str(steps):
        note(f"in place of {source.title}: {steps}")
    return steps


def _items(
    files: Sequence[Path], predictor: Predictor, steps: Preprocessing, skipped: list[Path] | None
) -> Iterator[Item]:
    """An unreadable file is added to `skipped`, if there is such a list, and else ends the run."""
    for path in files:
        try:
            yield from read_items(path, predictor.shape, steps, split=predictor.splits)
        except ProtolintError as error:
            if skipped is None or isinstance(error, UsageError):
                raise
            print(f"error: {printable(str(error))}", file=sys.stderr)
            skipped.append(path)


def _check_labels(path: Path, labels: Mapping[int, str], results: Mapping[str, Result]) -> None:
    """Names that are off by one would be believed."""
    counts = {name: x.values.size for name, x in results.items() if x.kind == "classes"}
    if labels and counts and len(labels) not in counts.values():
        name, classes = next(iter(counts.items()))
        raise UsageError(
            f"{path} has {counted(len(labels), 'label')}, but {quoted(name)} has {classes} classes"
        )


def _mean(text: str) -> Array:
    try:
        return np.array(text.strip("()[]").split(","), np.float32).reshape(-1, 1, 1)
    except ValueError:
        path = Path(text)
    if not path.is_file():
        raise UsageError(f"--mean takes numbers, as in 104,117,123, or a file, not {quoted(text)}")
    if path.suffix != ".npy":
        return read_mean(path)
    mean = read_numbers(path).astype(np.float32)
    if mean.ndim > 3 and mean.size != np.prod(mean.shape[-3:]):
        raise UsageError(f"the mean {path} has the shape {mean.shape}, which is no image")
    return mean.reshape((-1, 1, 1) if mean.ndim < 2 else (1, *mean.shape)[-3:])


def _factor(text: str) -> float:
    above, _, below = text.partition("/")
    try:
        factor = float(above) / float(below or 1)
    except (ValueError, ZeroDivisionError):
        factor = np.nan
    if not isfinite(factor):
        raise argparse.ArgumentTypeError(f"expected a number or a fraction, not {text!r}")
    return factor


def _saved_blob(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    return name, Path(path or re.sub(r"[^\w.-]", "_", name) + ".npy")
