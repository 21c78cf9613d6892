"""`protolint fmt`."""

import argparse

from protolint.cli.rewriting import add_arguments, rewrite_files
from protolint.project.rewrite import reformat

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace) -> int:
    return rewrite_files(args, reformat, "formatted")
