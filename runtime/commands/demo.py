"""`protolint demo`: write a LeNet with its data, then check it, show its shapes and train it."""

import argparse
import os
import shlex
import struct
import sys
import zlib
from importlib.resources import files
from itertools import count
from pathlib import Path

import numpy as np

from protolint.cli import main
from protolint.errors import ProtolintError
from protolint.report.style import BOLD, Style
from protolint.report.text import printable
from protolint.source import encode

from ..arrays import Array
from ..dataset.sources import samples_from_arrays
from ..dataset.writer import Recipe, build_database

_PACKAGED = files(__name__.rpartition(".commands")[0]) / "demo"
_TEXTS = ("solver.prototxt", "train_test.prototxt", "deploy.prototxt", "labels.txt", "CREDITS.txt")
_IMAGES_PER_CLASS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="default: a new folder")


def run(args: argparse.Namespace) -> int:
    folder = args.folder or _fresh_folder()
    write_demo(folder)
    print(printable(f"Wrote a LeNet and 2,500 images of Fashion-MNIST (Zalando, MIT) to {folder}"))
    solver, net = (str(folder / name) for name in _TEXTS[:2])
    for command in (["check", solver], ["shapes", net], ["run", solver]):
        line = printable(f"$ protolint {shlex.join(command)}")
        print("\n" + Style.of(sys.stdout).paint(line, BOLD), flush=True)
        if status := main(command):
            return status
    return 0


def write_demo(folder: Path) -> None:
    for name in (*_TEXTS, "train_lmdb", "test_lmdb", "images"):
        if os.path.lexists(folder / name):
            raise ProtolintError(f"{folder / name} exists; name another folder, or none")
    folder.mkdir(parents=True, exist_ok=True)
    # As is usual with Caffe, the paths in the files start from the working directory.
    prefix = folder.as_posix().replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    for name in _TEXTS:
        text = (_PACKAGED / name).read_text("utf-8")
        (folder / name).write_bytes(encode(text.replace('"demo/', f'"{prefix}/')))
    with (_PACKAGED / "fashion_mnist.npz").open("rb") as file:
        arrays = dict(np.load(file))
    for part in ("train", "test"):
        samples = samples_from_arrays(arrays[f"{part}_images"], arrays[f"{part}_labels"], folder)
        build_database(samples, folder / f"{part}_lmdb", Recipe())
    for label, name in enumerate((folder / "labels.txt").read_text("utf-8").splitlines()):
        class_folder = folder / "images" / f"{label}-{name.replace(' ', '-')}"
        class_folder.mkdir(parents=True)
        images = arrays["test_images"][arrays["test_labels"] == label][:_IMAGES_PER_CLASS]
        for number, image in enumerate(images):
            (class_folder / f"{number}.png").write_bytes(_gray_png(image))


def _fresh_folder() -> Path:
    names = (f"protolint-demo{f'-{number}' if number > 1 else ''}" for number in count(1))
    return Path(next(name for name in names if not os.path.lexists(name)))


def _gray_png(image: Array) -> bytes:
    """The demo must run without the `images` extra."""
    height, width = image.shape
    rows = np.pad(image, ((0, 0), (1, 0)))  # Each starts with its filter: none.
    header = struct.pack(">IIB4x", width, height, 8)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
