"""The contract of a layer spec: everything about a layer type that is known without running it."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import ClassVar, NamedTuple

from protolint.findings import Fix
from protolint.schema.message import Message

Dim = int | None  # None: unknown.
Shape = tuple[Dim, ...]
Arity = tuple[int, int | None]  # At least and at most; None: no limit.


class InPlace(Enum):
    """What Caffe does when a top has its bottom's name."""

    SAFE = auto()
    WRONG_GRADIENT = auto()
    WRONG_OUTPUT = auto()
    ABORTS = auto()


class LayerError(Exception):
    """Caffe would abort on this layer. The graph puts the layer's name before the message."""

    def __init__(
        self,
        rule: str,
        message: str,
        *,
        at: tuple[str | int, ...] = (),
        bottoms: Sequence[int] = (),
        axis: int | None = None,
        help: str | None = None,
        fix: Fix | None = None,
    ) -> None:
        super().__init__(message)
        self.rule = rule
        self.message = message
        self.at = at  # A path for `Message.where`, from the layer.
        self.bottoms = bottoms  # The culprits: their producers get labels with their shapes.
        self.axis = axis  # Where the culprits' sizes should agree and do not.
        self.help = help
        self.fix = fix


class ParamSlot(NamedTuple):
    """One of a layer's parameter blobs."""

    role: str  # "weight", "bias", "scale", "slope", "mean" ...
    filler: Message | None  # A FillerParameter, or None to start at `value`.
    value: float = 0.0
    learned: bool = True  # False for statistics, whose multipliers Caffe forces to 0.


class Spec:
    """One layer, with its fields resolved. A subclass that sets `type` registers itself.

    Methods raise LayerError where Caffe aborts. Any dimension may be None, which is never an
    error. The numbers of bottoms and tops are checked before `resolve` is called.
    """

    type: ClassVar[str]
    blocks: ClassVar[tuple[str, ...]] = ()  # The `*_param` blocks that it reads.
    required: ClassVar[tuple[str, ...]] = ()  # Fields of the first block that a new layer needs.
    bottoms: ClassVar[Arity] = (1, 1)
    tops: ClassVar[Arity] = (1, 1)
    is_loss: ClassVar[bool] = False  # Its first top may be omitted and has loss_weight 1.
    fork: ClassVar[str | None] = None

    in_place: InPlace = InPlace.WRONG_OUTPUT
    backward_reads_top: bool = False
    backward_reads_bottom: bool = False
    aliases_bottom: bool = False  # In Caffe its top shares memory with its bottom.
    params: Sequence[ParamSlot] = ()

    def __init_subclass__(cls) -> None:
        if "type" in vars(cls):
            SPECS[cls.type] = cls

    def __init__(self, layer: Message, phase: str) -> None:
        self.layer = layer
        self.phase = phase  # "TRAIN" or "TEST": the layer's own `phase`, else the net's.
        self.resolve()

    def resolve(self) -> None:
        """Read and check the fields, once, into attributes (`params` among them)."""

    def top_shapes(self, bottoms: list[Shape]) -> Sequence[Shape | None]:
        """One shape for each top. Called when the rank of every bottom is known."""
        return [bottoms[0]]

    def partial_top_shapes(self, bottoms: list[Shape | None]) -> Sequence[Shape | None]:
        """What can be said when the rank of some bottom is unknown."""
        return [None] * max(len(self.layer.top), self.tops[0])

    def param_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        """One shape for each of `params`. Called after `top_shapes` has passed."""
        return []

    def multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> Dim:
        """The cost of a forward pass over the whole batch."""
        return 0

    def allows_force_backward(self, bottom_index: int) -> bool:
        return True


SPECS: dict[str, type[Spec]] = {}
