"""A net in one state: its layers in order, wired through blobs that have shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from protolint.findings import Finding
from protolint.layers.base import Dim, ParamSlot, Shape, Spec
from protolint.layers.dims import count, total
from protolint.schema.message import Message
from protolint.source import Span
from protolint.wording import quoted

if TYPE_CHECKING:
    from protolint.diagnostics import Diagnostic

Inputs = Mapping[str, Sequence[Dim]]


class State(NamedTuple):
    """What include and exclude rules are held against."""

    phase: str = "TEST"  # Or "TRAIN".
    stages: frozenset[str] = frozenset()
    level: int = 0


@dataclass(slots=True, eq=False, repr=False)
class Blob:
    """The value that one top writes. An in-place layer makes a new Blob of the same name.

    There are no implicit Split layers: a blob simply has several readers.
    """

    name: str  # Empty for the top that a loss layer omits.
    producer: "Layer | None"  # None only for a bottom that nothing produces.
    readers: list["Layer"]  # Once for each bottom that reads it.
    shape: Shape | None = None
    loss_weight: float = 0.0
    needs_gradient: bool = False  # Something before it learns, or the net forces backward.
    broken: bool = False  # Its shape is unknown because of a finding upstream.

    @property
    def span(self) -> Span:
        """The `top` that names it."""
        assert self.producer is not None
        return self.producer.message.where("top", self.producer.tops.index(self))


@dataclass(slots=True, eq=False, repr=False)
class Param:
    """One use of a parameter blob by a layer."""

    layer: "Layer"
    slot: ParamSlot
    shape: Shape | None
    lr_mult: float = 1.0  # Both multipliers are the effective ones, equal among sharers.
    decay_mult: float = 1.0
    name: str = ""  # The name under which it is shared.
    owner: "Param | None" = None  # The earlier use that owns and fills it, if it is shared.


@dataclass(slots=True, eq=False, repr=False)
class Layer:
    name: str
    type: str
    message: Message  # A LayerParameter, whatever syntax the file uses.
    bottoms: list[Blob]
    tops: list[Blob]
    spec: Spec | None = None  # None if the type is unknown or its fields are wrong.
    params: Sequence[Param] = ()
    needs_backward: bool = False
    propagate_down: Sequence[bool] = ()  # Whether Caffe computes each bottom's gradient.

    def __repr__(self) -> str:
        return f"<{self.type} layer {self.name!r}>"

    @property
    def param_shapes(self) -> list[Shape | None]:
        return [param.shape for param in self.params]

    @property
    def param_count(self) -> Dim:
        """The values in the parameter blobs that it owns."""
        if self.spec is None:
            return None
        owned = [param.shape for param in self.params if param.owner is None]
        return total(None if shape is None else count(shape) for shape in owned)

    @property
    def is_opaque(self) -> bool:
        """What it computes cannot be told: it is unknown, broken or written in Python."""
        return self.spec is None or self.type == "Python"

    @property
    def in_place(self) -> bool:
        pairs = zip(self.bottoms, self.tops, strict=False)
        return any(bottom.name == top.name for bottom, top in pairs)

    @property
    def multiply_adds(self) -> Dim:
        bottoms = [blob.shape for blob in self.bottoms if blob.shape is not None]
        tops = [blob.shape for blob in self.tops if blob.shape is not None]
        if self.spec is None:
            return None
        if type(self.spec).multiply_adds is Spec.multiply_adds:
            return 0  # Whatever the shapes.
        if len(bottoms) + len(tops) < len(self.bottoms) + len(self.tops):
            return None
        return self.spec.multiply_adds(bottoms, tops)

    @property
    def title(self) -> str:
        """How a message names it: Convolution layer `conv1`."""
        kind = f"{self.type} layer".strip()
        return f"{kind} {quoted(self.name)}" if self.name else f"unnamed {kind}"

    @property
    def span(self) -> Span:
        """Its `name` field, or else its `layer` keyword."""
        return self.message.where("name")


@dataclass(eq=False, repr=False)
class Graph:
    net: Message  # A NetParameter.
    state: State
    layers: list[Layer] = field(default_factory=list)
    latest: dict[str, Blob] = field(default_factory=dict)  # The last value of each name.
    findings: list[Finding] = field(default_factory=list)  # Those of building it.
    diagnostics: list["Diagnostic"] = field(default_factory=list)  # Set by `protolint.analyze`.

    @property
    def blobs(self) -> dict[str, Shape | None]:
        """The final shape of each named blob."""
        return {name: blob.shape for name, blob in self.latest.items()}

    @property
    def open_tops(self) -> list[Blob]:
        """Those whose shapes do not follow from the net, so that the user may give them."""
        layers = (layer for layer in self.layers if not layer.bottoms or layer.is_opaque)
        return [top for layer in layers for top in layer.tops]

    @property
    def outputs(self) -> list[Blob]:
        """The named tops that nothing reads, sorted by name as Caffe sorts them."""
        return [blob for _, blob in sorted(self.latest.items()) if not blob.readers]
