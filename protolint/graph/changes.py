"""Changes to one layer's fields that could mend a size."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from protolint.findings import Fix
from protolint.graph.arithmetic import states_size
from protolint.graph.model import Layer
from protolint.layers.base import LayerError, Spec
from protolint.layers.window import Sliding
from protolint.schema.fixes import set_field, unsafe
from protolint.schema.message import Message
from protolint.wording import quoted

_MOST_PAD_CHANGE = 4


class Change(NamedTuple):
    """New values for fields of a layer's first block."""

    layer: Layer
    values: dict[str, list[int]]

    @property
    def advice(self) -> str:
        text = " ".join(f"{name}: {x}" for name, values in self.values.items() for x in values)
        return f"`{text}` in {quoted(self.layer.name) if self.layer.name else self.layer.title}"

    def spec(self) -> Spec | None:
        """The layer's spec after the change, if it accepts the change."""
        old = self.layer.spec
        assert old is not None
        block = self._block()
        fields = {name: x for name, x in vars(block).items() if not self._replaces(name)}
        for name, values in self.values.items():
            if name not in block.descriptor.fields:  # A fork's layer may spell it otherwise.
                return None
            fields[name] = values if block.descriptor.fields[name].repeated else values[0]
        layer = _copy(old.layer, {**vars(old.layer), old.blocks[0]: _copy(block, fields)})
        try:
            return type(old)(layer, old.phase)
        except LayerError:
            return None

    def fix(self) -> Fix | None:
        """An edit, where one value takes the place of one or of none."""
        block = self._block()
        (name, values), *others = self.values.items()
        written = [
            e.name for e in (block.block.entries() if block.block else ()) if self._replaces(e.name)
        ]
        if others or len(values) > 1 or written not in ([], [name]):
            return None
        return unsafe(f"Set {self.advice}", [set_field(block, name, str(values[0]))])

    def _block(self) -> Message:
        assert self.layer.spec is not None
        block: Message = getattr(self.layer.message, self.layer.spec.blocks[0])
        return block

    def _replaces(self, field: str) -> bool:
        return any(_stem(field) == _stem(name) for name in self.values)


def _stem(field: str) -> str:
    return field.removesuffix("_h").removesuffix("_w").removesuffix("_size")


def _copy(message: Message, fields: dict[str, Any]) -> Message:
    copy = type(message)(message.block, message.origin)
    vars(copy).update(fields)
    return copy


def likely_changes(
    steps: list[Layer], path: list[Layer], axis: int, sizes: list[int]
) -> list[Change]:
    """Best first. `path` has the layers since two branches forked; `steps` resize the axis."""
    ranked = [change for step in steps for change in _pads(step, axis)]
    pads = [change for _, change in sorted(ranked, key=lambda pair: pair[0])]
    outputs = [
        Change(step, {"num_output": [size]})
        for step in reversed(steps)
        if states_size(step, axis)
        for size in sizes
    ]
    small, large = sorted(sizes)
    is_halved = large >= 2 * small - 1 and large - small > 2
    strides = [
        Change(layer, {"stride": [stride]})
        for stride in ((2, 1) if is_halved else ())
        for layer in path
        if isinstance(layer.spec, Sliding)
    ]
    return outputs + strides + pads + [c for step in steps for c in _odd_kernels(step)]


def _odd_kernels(layer: Layer) -> list[Change]:
    """No pad keeps the size under an even kernel."""
    kernel = set(layer.spec.kernel) if isinstance(layer.spec, Sliding) else set()
    size = kernel.pop() if len(kernel) == 1 else 1
    return [Change(layer, {"kernel_size": [size + d]}) for d in (-1, 1) if size % 2 == 0]


def _pads(layer: Layer, axis: int) -> Iterator[tuple[tuple[bool, int], Change]]:
    """Other pads for a layer, each with a rank: the usual ones first, then the nearest."""
    spec, bottom = layer.spec, layer.bottoms[0].shape
    if not isinstance(spec, Sliding) or bottom is None:
        return
    window = spec.geometry(bottom)
    index = axis - window.axis - 1
    if index < 0:
        return
    old, centring = window.pad[index], (window.extent(index) - 1) // 2
    # A pad as large as the kernel gives outputs that see no input.
    most = min(old + _MOST_PAD_CHANGE, max(old, window.extent(index) - 1))
    nearby = range(max(old - _MOST_PAD_CHANGE, 0), most + 1)
    for pad in sorted({0, centring, *nearby} - {old}):
        rank = (pad != centring, abs(pad - old))
        on_this_axis = [*window.pad[:index], pad, *window.pad[index + 1 :]]
        centred = [(window.extent(other) - 1) // 2 for other in range(len(window.pad))]
        for pads in [[pad] * len(window.pad), on_this_axis, *[centred] * (pad == centring)]:
            if len(set(pads)) == 1:
                values = {"pad": pads[:1]}
            else:
                values = {"pad_h": pads[:1], "pad_w": pads[1:]} if len(pads) == 2 else {"pad": pads}
            yield rank, Change(layer, values)
