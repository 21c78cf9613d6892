"""Time protolint beside its peers, and print Markdown tables. A ratio above 1 is a win.

A peer that is not named is left out.
"""

import argparse
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Bench

SECTIONS = (
    "training",
    "inference",
    "memory",
    "layers",
    "whole_run",
    "scaling",
    "commands",
    "lint",
    "editor",
    "large_input",
)


def main() -> None:
    sections = {name: import_module(f"benchmarks.{name}") for name in SECTIONS}
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="sections:\n" + "\n".join(f"  {n:<13}{s.__doc__}" for n, s in sections.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="default: all")
    for flag, variable, what in (
        ("--caffe", "CAFFE_PREFIX", "the folder with Caffe's bin/caffe and bin/python"),
        ("--torch", "TORCH_PYTHON", "a Python that has PyTorch"),
        ("--opencv", "OPENCV_PYTHON", "a Python that has OpenCV 4"),
    ):
        parser.add_argument(flag, default=os.getenv(variable), help=f"{what} (${variable})")
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for every program")
    parser.add_argument("--seconds", type=float, default=0.7, help="to repeat each measurement")
    parser.add_argument("--only", nargs="+", default=(), metavar="ROW", help="such as lenet or LRN")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(sections):
        parser.error(f"there is no section {unknown.pop()!r}")

    prefix = Path(args.caffe).absolute() if args.caffe else None
    pythons = {
        "protolint": sys.executable,
        "Caffe": prefix and str(prefix / "bin/python"),
        "PyTorch": args.torch,
        "OpenCV": args.opencv,
    }
    present = {peer: python for peer, python in pythons.items() if python}
    for name in args.sections or sections:
        print(f"\n## {sections[name].__doc__}")
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(Path(folder), args.threads, args.seconds, args.only, prefix, present)
            sections[name].run(bench)


main()
