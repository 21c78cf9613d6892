"""Lowering V0, V1, `input` and `solver_type` to today's syntax, as Caffe's upgrade does.

It goes from tree to tree, and each new node has the span of what it stands for. So findings
point at the old text, and `protolint upgrade` only has to print the result.
"""

from dataclasses import replace

from protolint.findings import Finding, Label, Severity
from protolint.schema import legacy_names as names
from protolint.schema.legacy_v0 import lower_v0
from protolint.schema.message import Message
from protolint.schema.mistakes import name_span
from protolint.syntax.tree import Block, Entry, Field, Scalar, wrap
from protolint.wording import counted

_INPUT_FIELDS = ("input", "input_dim", "input_shape")


def lower_net(net: Message, findings: list[Finding]) -> Block:
    """The block of a bound net in today's syntax; the same block if it is already."""
    root = net.block
    assert root is not None
    if net.layers:
        if any("layer" in layer for layer in net.layers):
            root = lower_v0(net, findings)
        else:
            root = _lower_v1(net, root, findings)
        root = replace(root, fields=[_gather_params(field) for field in root.fields])
    return _lower_inputs(net, root, findings) if net.input else root


def lower_solver(solver: Message, findings: list[Finding]) -> Block:
    root = solver.block
    assert root is not None
    old = root.first("solver_type")
    if "solver_type" not in solver or not isinstance(old, Scalar):
        return root
    if "type" in solver:
        findings.append(
            Finding(
                "`solver_type` and `type` may not both be given",
                solver.where("solver_type"),
                "mixed-syntax",
                help="remove `solver_type`, the older of the two",
                related=(Label(solver.where("type"), "`type` is given here"),),
            )
        )
        return root
    kind = names.SOLVER_TYPES.get(solver.solver_type, solver.solver_type)
    new = replace(old, name="type", text=f'"{kind}"')
    return replace(root, fields=[new if field is old else field for field in root.fields])


def _lower_v1(net: Message, root: Block, findings: list[Finding]) -> Block:
    if net.layer:
        first, second = sorted(("layer", "layers"), key=lambda name: net.where(name).start)
        findings.append(
            Finding(
                "`layer` and old-style `layers` blocks cannot share a file",
                net.where(second),
                "mixed-syntax",
                help='write every block as `layer { type: "..." }`',
                related=(Label(net.where(first), f"the file starts with `{first}`"),),
            )
        )
    lowered: dict[Field, Block] = {layer.block: _lower_v1_layer(layer) for layer in net.layers}
    return replace(root, fields=[lowered.get(entry, entry) for entry in root.entries()])


def _lower_v1_layer(layer: Message) -> Block:
    block = layer.block
    assert block is not None
    kind = names.V1_TYPES.get(layer.type, layer.type)
    fields: list[Field] = []
    for field in block.fields:
        if field.name == "type" and isinstance(field, Scalar):
            field = replace(field, text=f'"{kind}"')
        fields.append(field)
    _move_transform_fields(fields, names.TRANSFORMING_BLOCKS.get(kind))
    return replace(block, name="layer", fields=fields)


def _move_transform_fields(fields: list[Field], data_block: str | None) -> None:
    blocks = {field.name: field for field in fields if isinstance(field, Block)}
    data = blocks.get(data_block or "")
    moved = [field for field in data.fields if field.name in names.TRANSFORM_FIELDS] if data else []
    if data is None or not moved:
        return
    position = fields.index(data)
    fields[position] = replace(data, fields=[field for field in data.fields if field not in moved])
    if transform := blocks.get("transform_param"):
        overridden = {field.name for field in moved}
        kept = [field for field in transform.fields if field.name not in overridden]
        fields[fields.index(transform)] = replace(transform, fields=kept + moved)
    else:
        fields.insert(position + 1, wrap("transform_param", moved))


def _gather_params(layer: Field) -> Field:
    """Turn a layer's parallel lists (`blobs_lr`, `weight_decay` ...) into `param` blocks."""
    if not isinstance(layer, Block) or layer.name != "layer":
        return layer
    old = [field for field in layer.fields if field.name in names.V1_PARAM_FIELDS]
    if not old or any(isinstance(field, Block) for field in old):
        return layer
    params: dict[int, list[Field]] = {}
    for old_name, new_name in names.V1_PARAM_FIELDS.items():
        for index, entry in enumerate(layer.entries(old_name)):
            params.setdefault(index, []).append(replace(entry, name=new_name))
    position = layer.fields.index(old[0])
    fields = [field for field in layer.fields if field.name not in names.V1_PARAM_FIELDS]
    fields[position:position] = [wrap("param", entries) for entries in params.values()]
    return replace(layer, fields=fields)


def _lower_inputs(net: Message, root: Block, findings: list[Finding]) -> Block:
    inputs = list(root.entries("input"))
    shapes: list[Field] = [replace(entry, name="shape") for entry in root.entries("input_shape")]
    dims = [replace(entry, name="dim") for entry in root.entries("input_dim")]
    if shapes:
        needed, given = len(inputs), "input_shape"
        found = len(shapes)
    else:
        needed, given = 4 * len(inputs), "input_dim"
        found = len(dims)
        shapes = [wrap("shape", dims[i : i + 4]) for i in range(0, len(dims), 4)]
    others = [field for field in root.fields if field.name not in _INPUT_FIELDS]
    if found == 0 and not _reads_an_input(net):
        message = "an `input` without dimensions is dropped"
        unused = Finding(message, net.where("input"), "ignored-legacy-field", help="remove it")
        findings.append(unused._replace(severity=Severity.NOTE))
        return replace(root, fields=others)
    if found != needed:
        findings.append(_miscounted(net, inputs, given, found, needed))
    first = inputs[0]
    heading = [
        Scalar(name, text, first.start, first.value_start, first.end)
        for name, text in (("name", '"input"'), ("type", '"Input"'))
    ]
    fields: list[Field] = [*heading, *(replace(entry, name="top") for entry in inputs)]
    if found >= needed:
        fields.append(wrap("input_param", shapes[: len(inputs)]))
    # It must be the first layer; short of that, it stays where `input` stood.
    position = sum(field.start < first.start for field in others)
    position = next((i for i, f in enumerate(others[:position]) if f.name == "layer"), position)
    others.insert(position, wrap("layer", fields))
    return replace(root, fields=others)


def _reads_an_input(net: Message) -> bool:
    """Whether a layer reads an `input` that no earlier layer has produced instead."""
    inputs = set(net.input)
    for layer in (*net.layers, *net.layer):
        if not inputs.isdisjoint(layer.bottom):
            return True
        inputs.difference_update(layer.top)
    return False


def _miscounted(net: Message, inputs: list[Entry], given: str, found: int, needed: int) -> Finding:
    blobs = ", ".join(f"`{name}`" for name in net.input[:4])
    if found > needed:
        message = f"`{given}` is given {found} times, and Caffe reads only the first {needed}"
        help = "each `input` takes four `input_dim` or one `input_shape`"
        return Finding(message, net.where(given, needed), "ignored-legacy-field", help=help)
    if found == 0:
        message = f"input {blobs} has no dimensions, so Caffe drops it"
    else:
        message = f"input {blobs} needs {counted(needed, f'`{given}` value')}, but has {found}"
    help = "give each input four `input_dim` values, or one `input_shape { dim: ... }`"
    return Finding(message, name_span(inputs[0], net.origin), "missing-input-shape", help=help)
