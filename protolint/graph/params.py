"""A layer's parameters: their multipliers, and sharing by name."""

from collections.abc import Sequence

from protolint.findings import Finding, Label
from protolint.graph.model import Graph, Layer, Param
from protolint.layers.base import Shape
from protolint.layers.convolution import Convolution
from protolint.layers.dims import count, counts_differ, shapes_differ
from protolint.schema.legacy_names import V1_PARAM_FIELDS
from protolint.schema.message import Message
from protolint.wording import counted, quoted, shape_text

_MULTIPLIERS = ("lr_mult", "decay_mult")


class Params:
    def __init__(self, graph: Graph, *, upgraded: bool) -> None:
        self.graph = graph
        self.upgraded = upgraded  # Caffe upgrades net files, but not a net inside a solver.
        self.sharers: dict[str, list[tuple[Param, Message]]] = {}
        self.stated: dict[tuple[str, str], Message] = {}  # By shared name and multiplier.
        self.learners: set[Layer] = set()

    def attach(self, layer: Layer, shapes: Sequence[Shape | None]) -> None:
        assert layer.spec is not None
        slots, blocks = layer.spec.params, layer.message.param
        layer.params = params = [
            Param(layer, slot, shape) if slot.learned else Param(layer, slot, shape, 0.0, 0.0)
            for slot, shape in zip(slots, shapes, strict=True)
        ]
        if len(blocks) > len(slots) and layer.type != "Python":
            roles = f" ({', '.join(slot.role for slot in slots)})" if slots else ""
            span = layer.message.where("param", len(slots))
            old = next((name for name in V1_PARAM_FIELDS if span.text.startswith(name)), None)
            written = counted(len(blocks), f"`{old}` value" if old else "`param` block")
            message = (
                f"{layer.title} has {written} for {counted(len(slots), 'parameter blob')}{roles}"
            )
            self._report(Finding(message, span, "too-many-params", help="remove this one"))
        if layer.message.blobs and (finding := _inline_blob_fault(layer)):
            self._report(finding)
        # Three blocks on BatchNorm are the old style, whose multipliers the upgrade zeroes.
        zeroed = self.upgraded and layer.type == "BatchNorm" and len(blocks) == 3
        # Caffe looks at this layer's own blocks alone, so it counts bare statistics too.
        if not zeroed and (len(blocks) < len(slots) or any(block.lr_mult for block in blocks)):
            self.learners.add(layer)
        for param, block in zip(params, blocks, strict=False):
            if param.slot.learned:
                param.lr_mult, param.decay_mult = block.lr_mult, block.decay_mult
            elif block.lr_mult and not zeroed and layer.spec.fork is None:
                message = f"{layer.title} holds statistics, so its `lr_mult` must be 0"
                help = "remove its `param` blocks; a Scale layer after it learns a scale and shift"
                self._report(
                    Finding(message, block.where("lr_mult"), "learned-statistics", help=help)
                )
                break
            if block.name:
                self._share(param, block, () if zeroed else _MULTIPLIERS)

    def settle_shared_multipliers(self) -> None:
        """A multiplier that any sharer states holds for them all."""
        for (name, multiplier), block in self.stated.items():
            for param, _ in self.sharers[name]:
                if param.slot.learned:
                    setattr(param, multiplier, getattr(block, multiplier))

    def _share(self, param: Param, block: Message, multipliers: Sequence[str]) -> None:
        param.name = block.name
        sharers = self.sharers.setdefault(block.name, [])
        sharers.append((param, block))
        owner, owner_block = sharers[0]
        shared = f"{param.layer.title} shares {quoted(block.name)}"
        for multiplier in multipliers:
            if multiplier in block:
                first = self.stated.setdefault((block.name, multiplier), block)
                if getattr(first, multiplier) != getattr(block, multiplier) and first is not block:
                    label = Label(first.where(multiplier), "first stated here")
                    message = f"{shared}, but states another `{multiplier}` for it"
                    span = block.where(multiplier)
                    self._report(Finding(message, span, "shared-param-mismatch", related=(label,)))
        if owner is param:
            return
        param.owner = owner
        if param.shape is None or owner.shape is None:
            return
        differ = counts_differ if block.share_mode == "PERMISSIVE" else shapes_differ
        if differ(param.shape, owner.shape):
            self._report(
                Finding(
                    f"{shared} with {owner.layer.title}, but needs shape"
                    f" {shape_text(param.shape)}, not {shape_text(owner.shape)}",
                    block.where("name"),
                    "shared-param-mismatch",
                    related=(Label(owner_block.where("name"), shape_text(owner.shape)),),
                )
            )

    def _report(self, finding: Finding) -> None:
        self.graph.findings.append(finding)


def _inline_blob_fault(layer: Layer) -> Finding | None:
    """`blobs` written in a layer stand in for its fillers. Only a convolution checks them all."""
    blobs, is_strict = layer.message.blobs, isinstance(layer.spec, Convolution)

    def fault(index: int, text: str) -> Finding:
        span = layer.message.where("blobs", index)
        return Finding(f"{layer.title} {text}", span, "wrong-inline-blob")

    needed = len(layer.params)
    if len(blobs) < needed or (is_strict and len(blobs) > needed):
        return fault(0, f"has {counted(len(blobs), 'blob')} written in it, and needs {needed}")
    for index, (blob, param) in enumerate(zip(blobs, layer.params, strict=False)):
        legacy = ("num", "channels", "height", "width")
        is_legacy = any(field in blob for field in legacy)
        shape = tuple([getattr(blob, field) for field in legacy] if is_legacy else blob.shape.dim)
        written = f"has a {param.slot.role} blob of shape {shape_text(shape)}"
        values = len(blob.double_data or blob.data)
        if values != count(shape):
            return fault(index, f"{written} that holds {counted(values, 'value')}")
        differ = shapes_differ if is_strict else counts_differ
        if param.shape is not None and differ(shape, param.shape):
            return fault(index, f"{written}, and needs {shape_text(param.shape)}")
    return None
