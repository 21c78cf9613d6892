"""Finding a change that mends a wrong size. Each is tried on the whole net before it is offered."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from protolint.findings import Fix
from protolint.graph.model import Blob, Graph, Layer
from protolint.layers.base import Dim, LayerError, Shape, Spec
from protolint.layers.dims import with_dim
from protolint.layers.window import Sliding
from protolint.rules.fixes import set_field, unsafe
from protolint.schema.message import Message
from protolint.wording import listed, quoted

_MOST_WORK = 40_000  # Layers to propagate through for one graph, so that a check stays quick.
_MOST_PAD_CHANGE = 4
_MOST_INPUT_CHANGE = 256
_PAD_FIELDS = ("pad", "pad_h", "pad_w")


class FieldEdit(NamedTuple):
    advice: str
    fix: Fix | None


class _Change(NamedTuple):
    """New values for fields of a layer's first block, in place of `replaced`."""

    layer: Layer
    values: dict[str, list[int]]
    replaced: tuple[str, ...]


class Remedies:
    def __init__(self, graph: Graph, errors: Mapping[Layer, LayerError]) -> None:
        self.graph = graph
        self.errors = errors
        self.work = 0

    def field_edit(
        self, failed: Layer, steps: list[Layer], sizes: list[Dim], axis: int
    ) -> FieldEdit | None:
        """A pad or `num_output` for one of `steps`, the layers that led to the two `sizes`."""
        changes = [change for step in steps for change in _pad_changes(step, axis)]
        changes.sort(key=lambda change: change[0])
        candidates = [change for _, change in changes] + [
            _Change(step, {"num_output": [size]}, ("num_output",))
            for step in reversed(steps)
            if step.spec is not None and "num_output" in step.spec.required and axis < 2
            for size in sizes
            if size
        ]
        best: tuple[int, _Change] | None = None
        for change in candidates:
            spec = _changed_spec(change)
            left = None if spec is None else self._errors_left(failed, {change.layer: spec}, {})
            if left is not None and (best is None or left < best[0]):
                best = left, change
                if not left:
                    break
        return None if best is None else _field_edit(best[1])

    def input_size(self, failed: Layer, source: Blob, axis: int) -> str | None:
        """The nearest sizes of the source's spatial axes, below and above, that would do."""
        shape = source.shape
        if axis < 2 or not shape or source.producer is None or source.producer.bottoms:
            return None
        sizes = shape[2:]
        if None in sizes:
            return None
        # Blobs of the same size, such as a label image, change with it.
        sources = {
            blob: blob.shape[:2]
            for layer in self.graph.layers
            if not layer.bottoms
            for blob in layer.tops
            if blob.shape and blob.shape[2:] == sizes
        }
        found = (self._nearest_input(failed, sources, sizes, step) for step in (-1, 1))
        options = ["x".join(map(str, sizes)) for sizes in found if sizes]
        return f"make the input {quoted(source.name)} {listed(options, 'or')}" if options else None

    def _nearest_input(
        self, failed: Layer, sources: dict[Blob, Shape], sizes: Shape, step: int
    ) -> Shape | None:
        def errors_left(sizes: Shape) -> int | None:
            shapes = {blob: front + sizes for blob, front in sources.items()}
            return self._errors_left(failed, {}, shapes, exact=None not in sizes)

        # An unknown size suits every layer, so each axis can be searched on its own.
        unknown: Shape = (None,) * len(sizes)
        unavoidable = errors_left(unknown)
        if unavoidable is None:
            return None
        nearest = []
        for index, size in enumerate(sizes):
            assert size is not None
            near = range(size, size + step * _MOST_INPUT_CHANGE, step)
            works = (
                candidate
                for candidate in takewhile(lambda candidate: candidate > 0, near)
                if errors_left(with_dim(unknown, index, candidate)) == unavoidable
            )
            nearest.append(next(works, None))
        found = tuple(nearest)
        return None if None in found or errors_left(found) is None else found

    def _errors_left(
        self, failed: Layer, specs: dict[Layer, Spec], shapes: dict[Blob, Shape], exact: bool = True
    ) -> int | None:
        """Propagate a change, and count the errors that only come to light once `failed` is mended.

        None if it does not mend that layer, or breaks one that was sound. With `exact`, a size
        that has merely become unknown, as past a Python layer, mends nothing.
        """
        changed: dict[Blob, Shape | None] = dict(shapes)
        left = 0
        if self.work > _MOST_WORK:
            return None
        self.work += len(self.graph.layers) // 10  # For those that are passed over.
        for layer in self.graph.layers:
            if layer not in specs and changed.keys().isdisjoint(layer.bottoms):
                if layer is failed:
                    return None
                continue
            self.work += 1
            bottoms = [changed.get(blob, blob.shape) for blob in layer.bottoms]
            if layer is failed and exact and any(map(_is_vaguer, bottoms, layer.bottoms)):
                return None
            spec = specs.get(layer, layer.spec)
            tops: Sequence[Shape | None] = [None] * len(layer.tops)
            try:
                if spec is not None:
                    tops, _ = spec.infer(bottoms)
            except LayerError:
                was_unchecked = any(blob.broken for blob in layer.bottoms)
                if layer is failed or not (was_unchecked or layer in self.errors):
                    return None
                left += 1
            changed.update(zip(layer.tops, tops, strict=False))
        return left


def _is_vaguer(shape: Shape | None, blob: Blob) -> bool:
    return blob.shape is not None and (shape is None or shape.count(None) > blob.shape.count(None))


def _pad_changes(layer: Layer, axis: int) -> Iterator[tuple[tuple[bool, int], _Change]]:
    """Other pads for a layer, each with a rank: the usual ones first, then the nearest."""
    spec, bottom = layer.spec, layer.bottoms[0].shape
    if not isinstance(spec, Sliding) or bottom is None:
        return
    window = spec.geometry(bottom)
    index = axis - window.axis - 1
    if index < 0:
        return
    old, centring = window.pad[index], (window.extent(index) - 1) // 2
    nearby = range(max(old - _MOST_PAD_CHANGE, 0), old + _MOST_PAD_CHANGE + 1)
    for pad in sorted({0, centring, *nearby} - {old}):
        rank = (pad != centring, abs(pad - old))
        on_this_axis = [*window.pad[:index], pad, *window.pad[index + 1 :]]
        centred = [(window.extent(other) - 1) // 2 for other in range(len(window.pad))]
        for pads in [[pad] * len(window.pad), on_this_axis, *[centred] * (pad == centring)]:
            if len(set(pads)) == 1:
                values = {"pad": pads[:1]}
            else:
                values = {"pad_h": pads[:1], "pad_w": pads[1:]} if len(pads) == 2 else {"pad": pads}
            yield rank, _Change(layer, values, _PAD_FIELDS)


def _with_fields(message: Message, fields: dict[str, Any]) -> Message:
    copy = type(message)(message.block, message.origin)
    vars(copy).update(fields)
    return copy


def _changed_spec(change: _Change) -> Spec | None:
    spec = change.layer.spec
    assert spec is not None
    name = spec.blocks[0]
    block: Message = getattr(spec.layer, name)
    fields = {field: value for field, value in vars(block).items() if field not in change.replaced}
    for field, values in change.values.items():
        if field not in block.descriptor.fields:  # A fork's layer may spell it otherwise.
            return None
        fields[field] = values if block.descriptor.fields[field].repeated else values[0]
    layer = _with_fields(spec.layer, {**vars(spec.layer), name: _with_fields(block, fields)})
    try:
        return type(spec)(layer, spec.phase)
    except LayerError:
        return None


def _field_edit(change: _Change) -> FieldEdit:
    layer = change.layer
    assert layer.spec is not None
    text = " ".join(f"{field}: {v}" for field, values in change.values.items() for v in values)
    where = f"`{text}` in {quoted(layer.name) if layer.name else layer.title}"
    block: Message = getattr(layer.message, layer.spec.blocks[0])
    (field, values), *others = change.values.items()
    written = [name for name in change.replaced if name in block]
    old = getattr(block, field)
    if (
        others
        or len(values) > 1
        or written not in ([], [field])
        or (isinstance(old, list) and len(old) > 1)
    ):
        return FieldEdit(f"set {where}", None)
    return FieldEdit(
        f"set {where}", unsafe(f"Set {where}", [set_field(block, field, str(values[0]))])
    )
