"""Explaining a field that does not fit the schema, and what to type instead."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress

from protolint.findings import Edit, Finding, Fix, Severity
from protolint.schema.dialects import FORKS
from protolint.schema.legacy_names import SOLVER_TYPES, V1_PARAM_FIELDS, V1_TYPES
from protolint.schema.model import FieldType, MessageType, Schema
from protolint.schema.scalars import BadEscapeError, integer_range, read_scalar
from protolint.source import Source, Span
from protolint.syntax.tree import Block, Field, Scalar, ValueList
from protolint.wording import closest, listed, quoted, squashed

BACKSLASH_HELP = "a backslash starts an escape; in a path, use `/` or double each backslash"
_OWN_SCHEMA = "if your Caffe defines it, pass its schema with `--proto FILE`"
_PLACES = {
    "NetParameter": "a net",
    "SolverParameter": "a solver",
    "LayerParameter": "a `layer`",
    "V1LayerParameter": "an old-style `layers` block",
    "V0LayerParameter": "a V0 `layer` block",
}
# Names from other frameworks, and Caffe's own older ones.
_FIELD_ALIASES = {
    "kernel": "kernel_size",
    "padding": "pad",
    "groups": "group",
    "filters": "num_output",
    "out_channels": "num_output",
    "units": "num_output",
    "pool_size": "kernel_size",
    "bias": "bias_term",
    "input": "bottom",
    "output": "top",
    "optimizer": "type",
    "epochs": "max_iter",
    "learning_rate": "base_lr",
    "lr": "base_lr",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}
_TYPE_ALIASES = {squashed(old): new for old, new in V1_TYPES.items() if new} | {
    "conv": "Convolution",
    "deconv": "Deconvolution",
    "pool": "Pooling",
    "maxpooling": "Pooling",
    "fullyconnected": "InnerProduct",
    "fc": "InnerProduct",
    "batchnormalization": "BatchNorm",
    "concatenate": "Concat",
    "elementwise": "Eltwise",
}
# Other frameworks' names. Some forks have layers of these names, so they are not surely slips.
_COUNTERPARTS = {
    "dense": "InnerProduct",
    "linear": "InnerProduct",
    "conv2d": "Convolution",
    "maxpool": "Pooling",
    "avgpool": "Pooling with `pool: AVE`",
    "add": "Eltwise",
    "leakyrelu": "ReLU with a `negative_slope`",
    "crossentropyloss": "SoftmaxWithLoss",
    "mseloss": "EuclideanLoss",
}


def name_span(node: Field, source: Source) -> Span:
    return Span(source, node.start, min(node.start + len(node.name), node.end))


def outside_dialect(what: str, fork: str, span: Span) -> Finding:
    message = f"{what} is not in BVLC Caffe; it comes from {FORKS[fork]}"
    return Finding(message, span, "outside-dialect", help="to allow it, use `--dialect auto`")


def unknown_field(
    node: Field, block: Block, descriptor: MessageType, schema: Schema, source: Source
) -> Finding:
    span = name_span(node, source)
    place = _PLACES.get(descriptor.name, f"`{block.name}`")
    message = f"{place} has no field {quoted(node.name)}"
    fix = None
    advice = _where_it_belongs(node.name, block, descriptor, schema)
    alias = _FIELD_ALIASES.get(node.name, "")
    if node.name.endswith("_param") and (own := _own_block(block, descriptor)):
        alias = alias if block.first(own) else own
    if advice is None:
        guess = alias if alias in descriptor.fields else closest(node.name, descriptor.fields)
        if guess:
            advice = f"did you mean `{guess}`?"
            fix = Fix.change_to(span, guess)
    help = f"{advice} ({_OWN_SCHEMA})" if advice else _OWN_SCHEMA
    return Finding(message, span, "unknown-field", help=help, fix=fix)


def _where_it_belongs(name: str, block: Block, home: MessageType, schema: Schema) -> str | None:
    layer = schema.messages["LayerParameter"]
    if home is layer and name in V1_PARAM_FIELDS:
        return f"that is for old `layers` blocks; write `param {{ {V1_PARAM_FIELDS[name]}: ... }}`"
    if home.name == "V1LayerParameter" and name in layer.fields:
        return "only a new-style `layer` block has it; `protolint upgrade` converts the file"
    if home.name == "NetParameter" and name in schema.messages["SolverParameter"].fields:
        return None if name == "type" else "it belongs in the solver file"
    inner = [
        field.name
        for field in home.fields.values()
        if field.message and name in field.message.fields and not field.fork
    ]
    if inner:
        own = _own_block(block, home)
        inner = [own] if own in inner else inner
        written = [candidate for candidate in inner if block.first(candidate)]
        return "it belongs inside " + listed((f"`{n} {{ }}`" for n in (written or inner)[:3]), "or")
    if home.name == "SolverParameter" and name in schema.messages["DataParameter"].fields:
        return "it belongs in the net's data layer"
    if home.name not in _PLACES and name in layer.fields:
        return f"it belongs in the layer itself, outside `{block.name}`"
    if name in ("lr_mult", "decay_mult") and home.name == "V1LayerParameter":
        return "an old-style `layers` block has `blobs_lr` and `weight_decay`"
    if name in ("lr_mult", "decay_mult"):
        return "it belongs inside the layer's `param { }`"
    return None


def _own_block(layer: Block, descriptor: MessageType) -> str:
    """The name of the block that is called after a layer's type, if there is one."""
    kind = layer.first("type")
    own = squashed(kind.text.strip("\"'")) + "param" if isinstance(kind, Scalar) else ""
    return next((name for name in descriptor.fields if squashed(name) == own), "")


def block_for_scalar(node: Block, field: FieldType, source: Source) -> Finding:
    help = f"write `{node.name}: ...`"
    if node.name == "param":
        help = "`param { }` is for `layer` blocks; in `layers`, use `blobs_lr` and `weight_decay`"
    message = f"`{node.name}` takes {_kind(field)}, not a block"
    return Finding(message, name_span(node, source), "wrong-type", help=help)


def scalar_for_block(node: Scalar, field: FieldType, source: Source) -> Finding:
    assert field.message is not None
    inner = "phase" if node.name in ("include", "exclude") else next(iter(field.message.fields), "")
    message = f"`{node.name}` is a block, so it cannot be {quoted(node.text)}"
    span = Span(source, node.value_start, node.end)
    return Finding(message, span, "wrong-type", help=f"write `{node.name} {{ {inner}: ... }}`")


def list_for_single(node: ValueList, source: Source) -> Finding:
    message = f"`{node.name}` takes a single value here, not a list"
    return Finding(message, Span(source, node.value_start, node.end), "wrong-type")


def unread_values(node: Field, source: Source) -> Finding:
    """Being a finding, it leaves the layer's shapes unknown instead of worked out wrongly."""
    message = f"your schema repeats `{node.name}`; protolint cannot tell what several values mean"
    return Finding(message, name_span(node, source), "duplicate-field", severity=Severity.NOTE)


def list_without_colon(node: ValueList, source: Source) -> Finding:
    span = name_span(node, source)
    fix = Fix("Add the colon", (Edit(span.end, span.end, ":"),), safe=True)
    return Finding(f"a colon is missing after `{node.name}`", span, "missing-colon", fix=fix)


def bad_value(
    node: Scalar, field: FieldType, error: Exception, source: Source, dialect: str
) -> Finding:
    span = Span(source, node.value_start, node.end)
    if isinstance(error, BadEscapeError):
        fix = Fix.replace(span, re.sub(r"\\+", "/", node.text), "Use forward slashes", safe=False)
        message = f"`{error.args[0]}` in `{node.name}` is not an escape that Caffe knows"
        return Finding(message, span, "invalid-escape", help=BACKSLASH_HELP, fix=fix)
    message = f"`{node.name}` takes {_kind(field)}, not {quoted(node.text)}"
    if meant := _what_was_meant(node, field):
        fix = Fix.change_to(span, meant, safe=True)
        return Finding(message, span, "wrong-type", help=f"write {quoted(meant)}", fix=fix)
    if field.enum is None:
        return Finding(message, span, "wrong-type", help=_value_advice(node.text, field, error))
    word = node.text.strip("\"'")
    if field.enum.name.endswith("LayerType") and word.isidentifier():
        if not word.isupper():  # Old forks added types too, but in capitals.
            message = f"an old-style `layers` block has no type {quoted(word)}"
            help = "newer types need `layer` blocks; `protolint upgrade` converts the rest"
            if closest(word, field.enum.values, 0.9) is None:
                return Finding(message, span, "unknown-layer-type", help=help)
        return unknown_layer_type(word, span, field.enum.values, dialect, quote="")
    if guess := closest(word, field.enum.values, 0.55):
        fix = Fix.change_to(span, guess)
        return Finding(message, span, "wrong-type", help=f"did you mean `{guess}`?", fix=fix)
    return Finding(message, span, "wrong-type")


def unknown_layer_type(
    name: str, span: Span, known: Iterable[str], dialect: str, quote: str = '"'
) -> Finding:
    """An error for a near miss or under plain BVLC Caffe; else the type may be the user's own."""
    message = f"unknown layer type {quoted(name)}"
    spellings = {squashed(candidate): candidate for candidate in known}
    alias = _TYPE_ALIASES.get(squashed(name.strip()), "")
    certain = spellings.get(squashed(name.strip())) or spellings.get(squashed(alias))
    if guess := certain or _mistyped(name, spellings.values()):
        # `MaxPooling` and the like may need more than their name changed.
        safe = squashed(name.strip()) == squashed(guess) or V1_TYPES.get(name) == guess
        fix = Fix.change_to(span, guess, quote=quote, safe=safe)
        return Finding(
            message, span, "unknown-layer-type", help=f"did you mean `{guess}`?", fix=fix
        )
    counterpart = _COUNTERPARTS.get(squashed(name))
    hint = f"Caffe calls it {counterpart}" if counterpart else None
    if dialect == "bvlc":
        help = hint or "BVLC Caffe has no such layer"
        return Finding(message, span, "unknown-layer-type", help=help)
    help = hint or (
        "if your Caffe has it, declare its tops to check past it: `# protolint: shape TOP=N,C,H,W`"
    )
    return Finding(
        f"{message}: it is in neither Caffe nor the forks that protolint knows",
        span,
        "custom-layer-type",
        help=help,
    )


def _mistyped(name: str, known: Iterable[str]) -> str | None:
    """A known type that is a slip of the fingers away. `CReLU` and `ReLU6` are no slips."""
    guess = closest(name, known)
    if guess is None:
        return None
    typed, real = squashed(name), squashed(guess)
    if sorted(typed) == sorted(real):
        return guess
    if real in typed:
        return guess if typed in (real + "s", real + "layer", real + real[-1]) else None
    if len(real) <= 5 or len(typed) > len(real) + 2:
        return None
    return closest(name, [guess], 0.9 if len(real) > 12 else 0.82)


def _what_was_meant(node: Scalar, field: FieldType) -> str | None:
    """The right spelling, where the value can mean only one thing."""
    text = node.text
    bare = text[1:-1].strip() if text[0] in "\"'" else text
    if field.kind in ("string", "bytes"):
        if node.name == "type":
            text = V1_TYPES.get(text) or SOLVER_TYPES.get(text) or text
        candidate = f'"{text}"' if re.fullmatch(r"[\w./-]+", text) else ""
    elif field.enum:
        spellings = {squashed(name): name for name in field.enum.values}
        spellings |= {
            squashed(new): old for old, new in V1_TYPES.items() if old in field.enum.values
        }
        candidate = spellings.get(squashed(bare), "")
    elif field.kind == "bool":
        candidate = bare.lower()
    elif field.kind in ("float", "double"):
        candidate = bare.removeprefix("+")
    else:
        candidate = _whole_number(bare)
    with suppress(ValueError, OverflowError):
        read_scalar(field, candidate)
        return candidate
    return None


def _whole_number(text: str) -> str:
    if re.match(r"[+-]?0\d", text):  # Decimal to its writer, or octal as to Caffe?
        return ""
    with suppress(ValueError):
        number = float(text.removesuffix("f"))
        if math.isfinite(number) and number.is_integer() and abs(number) < 2**53:
            return str(int(number))
    return ""


def _kind(field: FieldType) -> str:
    if field.enum:
        if len(field.enum.values) > 8:
            return "a bare name such as " + list(field.enum.values)[1]
        return listed((name for name in field.enum.values if name not in field.enum.forks), "or")
    kinds = {"bool": "true or false", "float": "a number", "double": "a number"}
    return kinds.get(
        field.kind, "a whole number" if field.kind[-1].isdigit() else "a quoted string"
    )


def _value_advice(text: str, field: FieldType, error: Exception) -> str | None:
    if isinstance(error, OverflowError) and field.kind != "bool":
        allowed = integer_range(field.kind)
        return f"it must be from {allowed.start:,} to {allowed.stop - 1:,}"
    if text.startswith("(") and text[1:].isdigit() and field.repeated:
        return "a list is written in square brackets: `[3, 5]`"
    if re.match(r"-?0\d", text):
        return "a leading zero makes a number octal; remove it"
    if re.fullmatch(r"-?[\d.()]+[-+*/^x].*", text):
        return "values are not evaluated; write the number itself"
    return None
