"""Turning the errors of layers into findings that say where a wrong size came from."""

from collections.abc import Iterator

from protolint.findings import Finding, Label
from protolint.graph.arithmetic import equations
from protolint.graph.model import Blob, Graph, Layer
from protolint.graph.remedies import Remedies
from protolint.layers.base import Dim, LayerError
from protolint.layers.dims import axis_name, show_dim
from protolint.layers.joining import Crop
from protolint.wording import quoted, shape_text

_MOST_TRACES = 20  # Each walks back through the net, so thousands would be quadratic.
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
        if error.axis is not None and traces < _MOST_TRACES:
            traces += 1
            finding = _traced(finding, layer, culprits, error.axis, remedies)
        yield finding


def _is_written(layer: Layer, error: LayerError) -> bool:
    return bool(error.at) and str(error.at[0]) in layer.message


def _traced(
    finding: Finding, layer: Layer, culprits: list[Blob], axis: int, remedies: Remedies
) -> Finding:
    lineages = [_lineage(blob, axis) for blob in culprits]
    if not all(lineages):
        return finding
    sentences: list[str] = []
    steps: list[Layer] = []
    if len(culprits) == 2:
        name = axis_name(axis, len(culprits[0].shape or ()))
        sizes = " against ".join(show_dim(_size(blob, axis)) for blob in culprits)
        finding = finding._replace(message=f"{finding.message} ({name}: {sizes})")
        branches = _branches(lineages, axis)
        steps = [step for branch in branches for step in branch]
        shown = [_shortened(branch) for branch in _from_parting(branches, axis)]
        if any(shown):
            sentences.append(_story(shown, axis))
        labels = [_step_label(step, axis, name) for branch in shown for step in branch]
        finding = finding._replace(related=(*finding.related, *dict.fromkeys(labels)))
    options = [finding.help] if finding.help else []
    if edit := remedies.field_edit(layer, steps, culprits, axis):
        options = [edit.advice]
        finding = finding._replace(fix=edit.fix)
    if advice := remedies.input_size(layer, lineages[0][-1], axis):
        options.append(advice)
    if options:
        sentences.append(", or ".join(options))
    return finding._replace(help="\n".join(sentences) or None)


def _size(blob: Blob, axis: int) -> Dim:
    return blob.shape[axis] if blob.shape is not None else None


def _lineage(blob: Blob, axis: int) -> list[Blob]:
    """The blob, then those from which its size on this axis descends."""
    lineage: list[Blob] = []
    while blob.producer is not None and len(blob.shape or ()) > axis:
        lineage.append(blob)
        layer = blob.producer
        if not layer.bottoms:
            break
        from_reference = isinstance(layer.spec, Crop) and axis in equations(layer)
        parent = layer.bottoms[from_reference]
        if axis > 1 and len(parent.shape or ()) != len(blob.shape or ()):
            break
        blob = parent
    return lineage


def _branches(lineages: list[list[Blob]], axis: int) -> list[list[Layer]]:
    """For each of two lineages, the layers that set the size since the last blob they share."""
    shared = set(lineages[0]).intersection(lineages[1])
    branches = []
    for lineage in lineages:
        branch = []
        for blob, parent in zip(lineage, [*lineage[1:], None], strict=True):
            layer = blob.producer
            if blob in shared or layer is None or not layer.bottoms:
                break
            is_stated = equations(layer).get(axis, "").startswith("num_output")
            if is_stated or parent is None or _size(parent, axis) != _size(blob, axis):
                branch.append(layer)
            if is_stated:  # Nothing earlier matters.
                break
        branches.append(branch[::-1])
    return branches


def _from_parting(branches: list[list[Layer]], axis: int) -> list[list[Layer]]:
    """Without the first steps, for as long as both branches reach the same sizes."""
    agreed = 0
    for a, b in zip(*branches, strict=False):
        if _size(a.tops[0], axis) != _size(b.tops[0], axis):
            break
        agreed += 1
    return [branch[agreed:] for branch in branches]


def _shortened(branch: list[Layer]) -> list[Layer]:
    return branch if len(branch) <= _MOST_STEPS else [*branch[: _MOST_STEPS - 1], branch[-1]]


def _equation(layer: Layer, axis: int) -> str:
    return equations(layer).get(axis) or show_dim(_size(layer.tops[0], axis))


def _story(branches: list[list[Layer]], axis: int) -> str:
    told = [
        ", then ".join(f"{step.title} gives {_equation(step, axis)}" for step in branch)
        for branch in branches
        if branch
    ]
    return "the sizes part where " + ", while ".join(told)


def _step_label(layer: Layer, axis: int, name: str) -> Label:
    return Label(layer.span, f"{name}: {_equation(layer, axis)}")
