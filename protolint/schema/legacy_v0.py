"""Lowering the oldest format, `layers { layer { type: "conv" ... } bottom: ... }`."""

from dataclasses import replace

from protolint.findings import Finding, Fix, Label, Severity
from protolint.schema import legacy_names as names
from protolint.schema.message import Message
from protolint.schema.mistakes import name_span
from protolint.source import Source
from protolint.syntax.tree import Block, Entry, Field, Scalar, wrap
from protolint.wording import closest, quoted

_KEPT_NET_FIELDS = ("name", "input", "input_dim", "force_backward")


def lower_v0(net: Message, findings: list[Finding]) -> Block:
    """`blobs_lr` and `weight_decay` are left as they are, for the step that V1 shares."""
    assert net.block is not None
    lowered: dict[Entry | None, Block | None] = {}
    paddings: dict[str, Message] = {}  # By top.
    for connection in net.layers:
        is_padding = connection.layer.type == "padding"
        padding = _padding_read_by(connection, paddings, findings)
        lowered[connection.block] = None if is_padding else _lower(connection, padding, findings)
        for top in connection.top:
            paddings.pop(top, None)
            if is_padding:
                paddings[top] = connection
    fields: list[Field] = []
    for entry in net.block.entries():
        if entry.name in _KEPT_NET_FIELDS:
            fields.append(entry)
        elif layer := lowered.get(entry):
            fields.append(layer)
        elif entry not in lowered and entry.name in net:  # An unknown field has its own finding.
            findings.append(_ignored(entry, net.origin, "in a net with V0 layers"))
    return replace(net.block, fields=fields)


def _padding_read_by(
    connection: Message, paddings: dict[str, Message], findings: list[Finding]
) -> Message | None:
    padding = next((paddings[name] for name in connection.bottom if name in paddings), None)
    if padding is None:
        return None
    single = len(connection.bottom) == len(padding.bottom) == len(padding.top) == 1
    if single and connection.layer.type in ("conv", "pool"):
        return padding
    findings.append(
        Finding(
            "a `padding` layer may only pad one blob for a `conv` or `pool` layer",
            connection.where("bottom"),
            "misplaced-padding",
            related=(Label(padding.where("top"), "padded here"),),
        )
    )
    return padding if padding.bottom else None


def _lower(connection: Message, padding: Message | None, findings: list[Finding]) -> Block:
    outer, inner, source = connection.block, connection.layer, connection.origin
    assert outer is not None
    block_name, block_fields = names.V0_BLOCKS.get(inner.type, ("", ""))
    entries = list(inner.block.entries()) if inner.block else []
    bottoms = list(outer.entries("bottom"))
    if padding is not None and padding.block and padding.layer.block:
        bottoms = list(padding.block.entries("bottom"))
        entries = [entry for entry in entries if entry.name != "pad"]
        entries += padding.layer.block.entries("pad")
    heading: list[Field] = []
    rest: list[Field] = []
    groups: dict[str, list[Field]] = {"transform_param": [], block_name: []}
    for entry in entries:
        renamed = replace(entry, name=names.V0_RENAMED_FIELDS.get(entry.name, entry.name))
        if entry.name == "name":
            heading.append(entry)
        elif entry.name == "type" and isinstance(entry, Scalar):
            heading.append(replace(entry, text=f'"{_lower_type(inner, findings)}"'))
        elif entry.name in ("blobs", "blobs_lr", "weight_decay", f"{inner.type}_param"):
            rest.append(entry)
        elif renamed.name in names.TRANSFORM_FIELDS:
            groups["transform_param"].append(renamed)
        elif entry.name in block_fields.split():
            groups[block_name].append(renamed)
        elif entry.name in inner and inner.type in names.V0_TYPES:
            # It could mean nothing to this type, so the net is still the one intended.
            unsuited = _ignored(entry, source, f"in a `{inner.type}` layer")
            findings.append(unsuited._replace(severity=Severity.NOTE))
    for entry in outer.entries():
        if entry.name not in ("layer", "bottom", "top") and entry.name in connection:
            findings.append(_ignored(entry, source, "in a net with V0 layers"))
    rest += [wrap(name, fields) for name, fields in groups.items() if fields]
    return replace(outer, name="layer", fields=[*heading, *bottoms, *outer.entries("top"), *rest])


def _lower_type(inner: Message, findings: list[Finding]) -> str:
    if inner.type in names.V0_TYPES:
        return names.V0_TYPES[inner.type]
    span = inner.where_value("type")
    by_new_name = {new: old for old, new in names.V0_TYPES.items()}
    near = closest(inner.type, [*names.V0_TYPES, *by_new_name])
    guess = by_new_name.get(near or "", near)
    findings.append(
        Finding(
            f"the V0 format has no layer type {quoted(inner.type)}",
            span,
            "unknown-layer-type",
            help=guess and f"did you mean `{guess}`?",
            fix=Fix.change_to(span, guess, quote='"') if guess else None,
        )
    )
    return ""


def _ignored(entry: Entry, source: Source, place: str) -> Finding:
    message = f"Caffe drops {quoted(entry.name)} {place}"
    return Finding(message, name_span(entry, source), "ignored-legacy-field")
