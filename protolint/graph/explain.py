"""Turning the errors of layers into findings that say where a wrong size came from."""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from protolint.findings import Finding, Label
from protolint.graph.arithmetic import equations, states_size
from protolint.graph.changes import likely_changes
from protolint.graph.model import Blob, Graph, Layer
from protolint.graph.remedies import Remedies
from protolint.layers.base import Dim, LayerError
from protolint.layers.dims import axis_name, show_dim
from protolint.layers.joining import Crop
from protolint.layers.window import Sliding
from protolint.wording import quoted, shape_text

_MOST_TRACES = 20  # Each walks back through the net, so thousands would be quadratic.
_LONGEST_LINEAGE = 2000
_MOST_SUSPECTS = 40  # Layers for which changes are tried.
_MOST_STEPS = 3  # Shown for one branch.


def explain(graph: Graph, errors: dict[Layer, LayerError]) -> Iterator[Finding]:
    remedies = Remedies(graph, errors)
    traces = 0
    for layer, error in errors.items():
        culprits = [layer.bottoms[index] for index in error.bottoms]
        finding = Finding(
            f"{layer.title}: {error.message}",
            layer.message.where(*error.at) if _is_written(layer, error) else layer.span,
            error.rule,
            help=error.help,
            fix=error.fix,
            related=tuple(
                Label(blob.span, f"{quoted(blob.name)} is {shape_text(blob.shape)}")
                for blob in culprits
                if blob.producer is not None
            ),
        )
        if blob := next(filter(_lacks_shape, culprits), None):
            help = f"give {quoted(blob.name)} a shape: `input_param {{ shape {{ dim: ... }} }}`"
            finding = finding._replace(help=help)
        elif error.axis is not None and traces < _MOST_TRACES:
            traces += 1
            finding = _traced(finding, layer, culprits, error.axis, remedies)
        yield finding


def _lacks_shape(blob: Blob) -> bool:
    layer = blob.producer
    return (
        layer is not None
        and layer.type == "Input"
        and blob.shape == ()
        and not layer.message.input_param.shape
    )


def _is_written(layer: Layer, error: LayerError) -> bool:
    return bool(error.at) and str(error.at[0]) in layer.message


class _Step(NamedTuple):
    """A layer that sets the size of an axis."""

    layer: Layer
    size: Dim
    equation: str


def _traced(
    finding: Finding, layer: Layer, culprits: list[Blob], axis: int, remedies: Remedies
) -> Finding:
    lineages = [_lineage(blob, axis) for blob in culprits]
    if not all(lineages):
        return finding
    lines = []
    input_matters = True
    options = [finding.help] if finding.help else []
    if len(culprits) == 2:
        shared = set(lineages[0]).intersection(lineages[1])
        branches = [_steps(lineage, shared, axis) for lineage in lineages]
        shown = [_shortened(branch) for branch in _from_parting(branches) if branch]
        name = axis_name(axis, len(culprits[0].shape or ()))
        sizes = [_size(blob, axis) or 0 for blob in culprits]
        labels = [Label(s.layer.span, f"{name}: {s.equation}") for part in shown for s in part]
        finding = finding._replace(
            message=f"{finding.message} ({name}: {' against '.join(map(str, sizes))})",
            related=(*finding.related, *dict.fromkeys(labels)),
        )
        if shown:
            lines.append("the sizes part where " + ", while ".join(map(_story, shown)))
        steps = [step.layer for branch in branches for step in branch][-_MOST_SUSPECTS:]
        path = [
            b.producer
            for lineage in lineages
            for b in lineage[::-1]
            if b not in shared and b.producer
        ]
        input_matters = not shared or not all(map(_only_trims, steps))
        changes = likely_changes(steps, path[:_MOST_SUSPECTS], axis, sizes)
        if change := remedies.best_change(layer, changes):
            options.insert(0, f"set {change.advice}")
            finding = finding._replace(fix=change.fix())
    if input_matters and (advice := remedies.input_size(layer, lineages[0][-1], axis)):
        options.append(advice)
    if options:
        lines.append(", or ".join(options))
    return finding._replace(help="\n".join(lines) or None)


def _only_trims(layer: Layer) -> bool:
    """Whether it takes the same amount off any size, which no other input can make up for."""
    spec = layer.spec
    return isinstance(spec, Sliding) and bool(spec.kernel) and max(spec.stride) == 1


def _size(blob: Blob, axis: int) -> Dim:
    return None if blob.shape is None else blob.shape[axis]


def _lineage(blob: Blob, axis: int) -> list[Blob]:
    """The blob, then those from which its size on this axis descends."""
    lineage: list[Blob] = []
    while blob.producer is not None and len(blob.shape or ()) > axis:
        if len(lineage) == _LONGEST_LINEAGE:
            return []
        lineage.append(blob)
        layer = blob.producer
        if not layer.bottoms:
            break
        from_reference = isinstance(layer.spec, Crop) and axis in equations(layer)
        parent = layer.bottoms[1 if from_reference else 0]
        if axis > 1 and len(parent.shape or ()) != len(blob.shape or ()):
            break
        blob = parent
    return lineage


def _steps(lineage: list[Blob], shared: set[Blob], axis: int) -> list[_Step]:
    """In file order, what has set the size since the last blob shared with the other lineage."""
    steps = []
    for blob, parent in zip(lineage, [*lineage[1:], None], strict=True):
        layer, size = blob.producer, _size(blob, axis)
        if blob in shared or layer is None or not layer.bottoms:
            break
        is_stated = states_size(layer, axis)
        if is_stated or parent is None or _size(parent, axis) != size:
            equation = equations(layer).get(axis) if blob.shape == layer.tops[0].shape else None
            steps.append(_Step(layer, size, equation or show_dim(size)))
        if is_stated:  # Nothing earlier matters.
            break
    return steps[::-1]


def _from_parting(branches: list[list[_Step]]) -> list[list[_Step]]:
    """Without the first steps, for as long as both branches reach the same sizes."""
    pairs = zip(*branches, strict=False)
    agreed = len(list(takewhile(lambda pair: pair[0].size == pair[1].size, pairs)))
    return [branch[agreed:] for branch in branches]


def _shortened(branch: list[_Step]) -> list[_Step]:
    return branch if len(branch) <= _MOST_STEPS else [*branch[: _MOST_STEPS - 1], branch[-1]]


def _story(branch: list[_Step]) -> str:
    return ", then ".join(f"{step.layer.title} gives {step.equation}" for step in branch)
