"""`protolint lsp`: the language server."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--stdio", action="store_true", help="talk on standard input and output (the only mode)"
    )


def run(args: argparse.Namespace) -> int:
    from protolint.lsp.server import serve  # Slow to import, and `--help` does not need it.

    return serve()
