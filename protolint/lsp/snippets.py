"""The text that a completion inserts, in the protocol's snippet syntax."""

import re
from collections.abc import Container, Iterator
from itertools import count

from protolint.layers.activation import Activation
from protolint.layers.base import InPlace, Spec
from protolint.schema.model import FieldType, MessageType


def escaped(text: str) -> str:
    return re.sub(r"[$}\\]", r"\\\g<0>", text)


def field_snippet(field: FieldType) -> str:
    if field.message:
        return f"{field.name} {{\n\t$0\n}}"
    return _assignment(field, 1)


def layer_snippet(spec: type[Spec], layer: MessageType, bottom: str | None) -> str:
    """A whole layer that reads the blob `bottom`, in place if that is usual for its type."""
    stops = count(2)
    lines = [f'name: "${{1:{spec.type.lower()}}}"', f'type: "{spec.type}"']
    for index in range(spec.bottoms[0]):
        guess = "label" if index and spec.is_loss else "" if index else escaped(bottom or "")
        lines.append(f'bottom: "${{{next(stops)}:{guess}}}"')
    in_place = issubclass(spec, Activation) and spec.in_place is InPlace.SAFE
    if spec.tops[0]:
        lines.append('top: "$2"' if in_place else 'top: "$1"')
    lines += [f'top: "${next(stops)}"' for _ in range(spec.tops[0] - 1)]
    return "\n".join(_block("layer", [*lines, *required_blocks(spec, layer, stops)]))


def required_blocks(
    spec: type[Spec], layer: MessageType, stops: Iterator[int], written: Container[str] = ()
) -> Iterator[str]:
    """The lines of the blocks, bar those `written`, with the fields that a layer type needs."""
    for block in spec.blocks:
        names, message = spec.required_in(block), layer.fields[block].message
        if not names or message is None or block in written:
            continue
        lines = [_assignment(message.fields[name], next(stops)) for name in names]
        if "weight_filler" in message.fields and "num_output" in names:
            # Caffe's default is all zeros, from which nothing is learned.
            lines.append(f'weight_filler {{ type: "${{{next(stops)}:xavier}}" }}')
        yield from _block(block, lines)


def _assignment(field: FieldType, stop: int) -> str:
    if field.message:
        inner = next(iter(field.message.fields.values()))
        return f"{field.name} {{ {inner.name}: ${stop} }}"
    if field.enum:
        choices = [name for name in field.enum.values if name not in field.enum.forks]
        if len(choices) > 1:
            return f"{field.name}: ${{{stop}|{','.join(choices)}|}}"
    return f'{field.name}: "${stop}"' if field.kind == "string" else f"{field.name}: ${stop}"


def _block(name: str, lines: list[str]) -> list[str]:
    return [f"{name} {{", *(f"\t{line}" for line in lines), "}"]
