"""`protolint dataset`: build an LMDB and its mean file."""

import argparse
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from protolint.errors import UsageError
from protolint.report.text import printable
from protolint.wording import counted

from ..dataset.sources import Samples, read_samples
from ..dataset.writer import Built, Recipe, build_database
from .flags import image_size, positive
from .progress import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        type=Path,
        metavar="SOURCE",
        help="an image list; a folder with a folder for each class; IDX or .npy images and "
        "labels; CIFAR's .bin files; or an .npz",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="LMDB", help="the folder to make (or name it last)"
    )
    parser.add_argument("--root", type=Path, metavar="DIR", help="where a list's paths start")
    parser.add_argument("--keys", nargs=2, metavar=("IMAGES", "LABELS"), help="an .npz's arrays")
    parser.add_argument(
        "--classes", type=Path, metavar="FILE", help="number the folders as in these class names"
    )
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--resize", type=image_size, metavar="HxW", help="one size for all images")
    sizes.add_argument("--keep-sizes", action="store_true", help="allow mixed sizes; no mean file")
    parser.add_argument("--gray", action="store_true", help="read image files as one channel")
    parser.add_argument("--encode", choices=("jpg", "png"), help="store compressed images")
    parser.add_argument(
        "--shuffle",
        action=argparse.BooleanOptionalAction,
        help="store in a random order (default: only a folder of classes)",
    )
    parser.add_argument("--seed", type=positive, default=1, metavar="N", help="of that order")


def run(args: argparse.Namespace) -> int:
    sources, output = args.sources, args.output
    if output is None:
        *sources, output = sources
    if not sources:
        raise UsageError("name the source, and then the database to make")
    samples = read_samples(sources, args.root, args.keys, args.classes)
    # A Data layer reads in order, and a net cannot learn from one class after another.
    shuffle = bool(samples.classes) if args.shuffle is None else args.shuffle
    seed = args.seed if shuffle else None
    recipe = Recipe(args.resize, args.keep_sizes, args.gray, args.encode, seed)
    with _exiting_on_sigterm(), progress_bar(len(samples.labels)) as bar:
        built = build_database(samples, output, recipe, bar.advance)
    print("\n".join(map(printable, _report(samples, built, output, shuffled=shuffle))))
    return 0


def _report(samples: Samples, built: Built, output: Path, *, shuffled: bool) -> Iterator[str]:
    size = f"shape {built.shape}" if built.shape else "mixed sizes"
    labels = f"labels {min(samples.labels)} to {max(samples.labels)}"
    yield f"Wrote {counted(built.records, 'record')} of {size} with {labels} to {output}"
    if built.mean_file:
        yield f"Mean image: {built.mean_file}"
    if len(built.channel_means) <= 4:
        yield " ".join(f"mean_value: {mean:.4g}" for mean in built.channel_means)
    if built.classes_file:
        yield f"Class names: {built.classes_file}"
    if samples.skipped:
        files = counted(len(samples.skipped), "file")
        yield f"note: left out {files} with no image extension, such as {samples.skipped[0]}"
    has_long_runs = 1 < len(set(samples.labels)) <= built.records / 10
    if has_long_runs and not shuffled and samples.labels == sorted(samples.labels):
        yield "note: the records are sorted by label; for training, pass --shuffle"


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """By an exception, so that the unfinished database is removed."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
