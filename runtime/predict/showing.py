"""Results as a table or as JSON."""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any

import numpy as np

from protolint.report.style import BOLD, DIM, Style
from protolint.report.text import printable

from ..tables import aligned
from .items import Item
from .results import Found, Result

_FEW_VALUES = 16  # So many are shown in full.


def pixel_box(box: Sequence[float], size: tuple[int, int]) -> list[int]:
    """Within an image of this height and width."""
    sides = size[::-1] * 2
    return [round(min(max(edge, 0), 1) * side) for edge, side in zip(box, sides, strict=True)]


def as_table(item: Item, results: Mapping[str, Result], threshold: float, style: Style) -> str:
    lines = [style.paint(printable(item.name), BOLD)]
    for name, result in results.items():
        heading = f"  {printable(name)}:"
        if result.kind == "array":
            lines.append(f"{heading} {_summary(result)}")
        elif not result.found:
            best = result.values[..., 2].max(initial=0)
            nearest = f"; the best has {best:.4f}" if best > 0 else ""
            lines.append(f"{heading} nothing with a score of {threshold:g} or more{nearest}")
        else:
            cells = _rows(item, result.found)
            sides = ">" * (len(cells[0]) - 1) + "<"  # Numbers, and then the label.
            titles, *rows = (f"  {line}" for line in aligned(cells, sides))
            lines += [heading] * (len(results) > 1) + [style.paint(titles, DIM), *rows]
    return "\n".join(lines)


def _summary(result: Result) -> str:
    values = result.values
    if values.size <= _FEW_VALUES:
        return " ".join([str(values.shape), *(f"{value:.6g}" for value in values.ravel())])
    return f"{values.shape} from {values.min():.6g} to {values.max():.6g}, mean {values.mean():.6g}"


def _rows(item: Item, found: Sequence[Found]) -> list[list[str]]:
    edges = ["Left", "Top", "Right", "Bottom"] if found[0].box else []
    rows = [["Score", *edges, "Class", "Label" if any(entry.label for entry in found) else ""]]
    for index, label, score, box in found:
        cells = [f"{edge:.4f}" for edge in box or ()]
        if box and item.size:
            cells = list(map(str, pixel_box(box, item.size)))
        rows.append([f"{score:.4f}", *cells, str(index), printable(label or "")])
    return rows


def as_json(item: Item, results: Mapping[str, Result]) -> dict[str, Any]:
    outputs = {}
    for name, (kind, values, found) in results.items():
        output: dict[str, Any] = {"shape": values.shape}
        if kind == "array":
            for key, measure in (("min", np.min), ("max", np.max), ("mean", np.mean)):
                output[key] = _number(float(measure(values))) if values.size else None
        else:
            output[kind] = [_found_json(item, entry) for entry in found]
        if kind != "detections" and values.size <= _FEW_VALUES:
            output["values"] = list(map(_number, values.ravel()))
        outputs[name] = output
    return {"input": item.name, "outputs": outputs}


def _found_json(item: Item, found: Found) -> dict[str, Any]:
    entry: dict[str, Any] = {"class": found.number, "label": found.label}
    entry["score"] = _number(found.score)
    if found.box:
        entry["box"] = list(map(_number, found.box))
    if found.box and item.size:
        entry["pixels"] = pixel_box(found.box, item.size)
    return entry


def _number(value: float) -> float | None:
    """With float32's digits. JSON has no NaN."""
    return float(f"{value:.7g}") if isfinite(value) else None
