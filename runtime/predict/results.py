"""What a net's outputs mean: classes, detections, or else a summary of the values."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from protolint.document import read_source
from protolint.errors import UsageError
from protolint.schema.scalars import read_string
from protolint.source import Source
from protolint.syntax.parser import parse
from protolint.syntax.tree import Block, Scalar

from ..arrays import Array


class Found(NamedTuple):
    """A class of the whole image, or of a box in it."""

    number: int
    label: str | None
    score: float
    box: tuple[float, ...] | None = None  # Left, top, right and bottom, in units of the image.


class Result(NamedTuple):
    kind: str  # "classes", "detections" or "array".
    values: Array
    found: Sequence[Found] = ()


@dataclass(frozen=True)
class Reader:
    labels: dict[int, str]
    top: int
    threshold: float
    detections: Collection[str]
    classes: Collection[str]  # The blobs that hold a score for each class, if they are vectors.
    logits: Collection[str]

    def read(self, name: str, values: Array) -> Result:
        if name in self.detections:
            return Result("detections", values, self._boxes(values.reshape(-1, 7)))
        if name not in self.classes or values.shape[1:2] != (values.size,) or values.size < 2:
            return Result("array", values)
        scores = values.ravel()
        if name in self.logits:
            scores = np.exp(scores - scores.max())
            scores /= scores.sum()
        # Among several outputs, the labels are for those with as many classes.
        labels = self.labels if len(self.labels) == len(scores) else {}
        best = np.argsort(-scores, kind="stable")[: self.top].tolist()
        return Result("classes", values, [Found(i, labels.get(i), float(scores[i])) for i in best])

    def _boxes(self, rows: Array) -> list[Found]:
        rows = rows[(rows[:, 1] >= 0) & (rows[:, 2] >= self.threshold)]
        rows = rows[np.isfinite(rows).all(1)]
        return [
            Found(int(index), self.labels.get(int(index)), score, tuple(box))
            for _, index, score, *box in rows[np.argsort(-rows[:, 2], kind="stable")].tolist()
        ]


def read_labels(path: Path) -> dict[int, str]:
    """A name on each line, or SSD's label map."""
    source = read_source(path)
    text = source.text.removeprefix("\ufeff")
    if "\0" in text:
        raise UsageError(f"the labels {path} are not text; save them as UTF-8")
    if re.search(r"^\s*item\s*:?\s*\{", text, re.MULTILINE):
        return _label_map(Source(source.path, text))
    if not text.strip():
        raise UsageError(f"the labels {path} are empty")
    return dict(enumerate(line.strip() for line in re.split("\r\n?|\n", text.rstrip())))


def _label_map(source: Source) -> dict[int, str]:
    tree, labels = parse(source), {}
    for item in tree.root.entries("item"):
        entries = item.entries() if isinstance(item, Block) else ()
        fields = {entry.name: entry.text for entry in entries if isinstance(entry, Scalar)}
        number, name = fields.get("label", ""), fields.get("display_name") or fields.get("name", "")
        if tree.findings or not number.isdecimal() or not name.startswith(("'", '"')):
            line = tree.findings[0].span.line if tree.findings else source.position(item.start)[0]
            raise UsageError(f'{source.path}:{line}: expected `item {{ name: "..." label: N }}`')
        labels[int(number)] = read_string(name)
    return labels
