"""The text that a completion inserts, in the protocol's snippet syntax."""

import re
from collections.abc import Iterator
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
    return "\n".join(_block("layer", [*lines, *required_block(spec, layer, stops)]))


def required_block(
    spec: type[Spec], layer: MessageType, stops: Iterator[int] | None = None
) -> list[str]:
    """The lines of the block that holds the fields which a layer type cannot do without."""
    message = layer.fields[spec.blocks[0]].message if spec.required else None
    if message is None:
        return []
    stops = stops or count(1)
    lines = [_assignment(message.fields[name], next(stops)) for name in spec.required]
    if "weight_filler" in message.fields and "num_output" in spec.required:
        # Caffe's default is all zeros, from which nothing is learned.
        lines.append(f'weight_filler {{ type: "${{{next(stops)}:xavier}}" }}')
    return _block(spec.blocks[0], lines)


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
