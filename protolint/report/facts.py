"""What is known of a layer or a blob, as short lines: for an editor's hover and for tooltips."""

from collections.abc import Iterator, Mapping, Sequence

from protolint.graph.arithmetic import arithmetic
from protolint.graph.model import Blob, Layer
from protolint.graph.receptive import ReceptiveField
from protolint.report.numbers import short_count
from protolint.report.text import printable
from protolint.wording import quoted, shape_text

_MAX_ITEMS = 8

Fields = Mapping[Blob, ReceptiveField]


def layer_facts(layer: Layer, fields: Fields) -> list[str]:
    lines = [layer.title]
    for role, blobs in (("bottom", layer.bottoms), ("top", layer.tops)):
        lines += _few([f"{role}: {_named_shape(blob)}" for blob in blobs if blob.name])
    lines += _computation(layer, fields.get(layer.tops[0]) if layer.tops else None)
    return list(map(printable, lines))


def blob_facts(blob: Blob, fields: Fields) -> list[str]:
    """The arithmetic is that of the layer that made it, before any that changed it in place."""
    lines = [f"blob {_named_shape(blob)}"]
    origin, changes = blob, []
    while (writer := origin.producer) and (earlier := _before(origin, writer)):
        changes.append(f"then, in place, by {writer.title}")
        origin = earlier
    if writer:
        lines += [f"written by {writer.title}", *_few(changes[::-1])]
        if writer.tops[0] is origin:
            lines += _computation(writer, fields.get(blob))
    lines += _few([f"read by {reader.title}" for reader in dict.fromkeys(blob.readers)])
    return list(map(printable, lines))


def _before(blob: Blob, writer: Layer) -> Blob | None:
    """The earlier value of a blob that was written in place."""
    namesakes = (bottom for bottom in writer.bottoms if bottom.name == blob.name)
    return next((bottom for bottom in namesakes if bottom.shape == blob.shape), None)


def _computation(layer: Layer, field: ReceptiveField | None) -> Iterator[str]:
    yield from arithmetic(layer)
    if layer.params:
        count = layer.param_count
        yield f"parameters: {'?' if count is None else format(count, ',')}"
    for param in layer.params:
        shared = f", shared with {param.owner.layer.title}" if param.owner else ""
        frozen = ", frozen" if param.slot.learned and not param.lr_mult else ""
        yield f"  {param.slot.role} {shape_text(param.shape)}{frozen}{shared}"
    if cost := layer.multiply_adds:
        yield f"multiply-adds: {short_count(cost)} for the batch"
    if field and layer.bottoms:
        yield f"receptive field: {field}"


def _named_shape(blob: Blob) -> str:
    shape = "of unknown shape" if blob.shape is None else shape_text(blob.shape)
    return f"{quoted(blob.name)} {shape}"


def _few(lines: Sequence[str]) -> Sequence[str]:
    hidden = len(lines) - _MAX_ITEMS
    return [*lines[:_MAX_ITEMS], f"... and {hidden:,} more"] if hidden > 1 else lines
