"""The language as data: the text grammar, the Caffe schema and the overlays of its forks."""

from pathlib import Path


def read_grammar(name: str) -> str:
    """The text of one of this folder's files, such as "forks/ssd.proto"."""
    return (Path(__file__).parent / name).read_text(encoding="utf-8")
