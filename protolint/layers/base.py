"""The contract of a layer spec: everything about a layer type that is known without running it."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

from protolint.findings import Fix
from protolint.layers.dims import (
    INT_MAX,
    MAX_AXES,
    differ,
    differing_axis,
    least_count,
    shapes_differ,
    show_axes,
)
from protolint.layers.dims import Dim as Dim
from protolint.layers.dims import Shape as Shape
from protolint.layers.fillers import FILLER_TYPES, filler_fault
from protolint.schema.message import Message
from protolint.wording import closest, listed, quoted, shape_text

FieldPath = tuple[str | int, ...]  # For `Message.where`, from the layer.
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
        at: FieldPath = (),
        bottoms: Sequence[int] = (),
        axis: int | None = None,
        help: str | None = None,
        fix: Fix | None = None,
    ) -> None:
        super().__init__(message)
        self.rule = rule
        self.message = message
        self.at = at
        self.bottoms = bottoms  # The culprits: their producers get labels with their shapes.
        self.axis = axis  # Where the culprits' sizes are wrong, so they can be traced back.
        self.help = help
        self.fix = fix


class ParamSlot(NamedTuple):
    """One of a layer's parameter blobs."""

    role: str  # "weight", "bias", "scale", "slope", "mean" ...
    filler: Message | None  # A FillerParameter, or None to start at `value`.
    value: float = 0.0
    learned: bool = True  # False for statistics, whose multipliers Caffe forces to 0.
    at: FieldPath = ()  # Where its filler is written.


class Spec:
    """One layer, with its fields resolved. A subclass that sets `type` registers itself.

    Methods raise LayerError where Caffe aborts. Any dimension may be None, which is never an
    error. The numbers of bottoms and tops are checked before `resolve` is called.
    """

    type: ClassVar[str]
    blocks: ClassVar[tuple[str, ...]] = ()  # The `*_param` blocks that it reads.
    required: ClassVar[tuple[str, ...]] = ()  # What a new layer needs; see `required_in`.
    bottoms: ClassVar[Arity] = (1, 1)
    tops: ClassVar[Arity] = (1, 1)
    is_loss: ClassVar[bool] = False  # Its first top may be omitted and has loss_weight 1.
    fork: ClassVar[str | None] = None

    in_place: InPlace = InPlace.WRONG_OUTPUT
    backward_reads_top: bool = False
    backward_reads_bottom: bool = False
    aliases_bottom: bool = False  # In Caffe its top shares memory with its bottom.
    no_gradient: Sequence[int] = ()  # Bottoms whose gradient Caffe aborts rather than compute.
    params: Sequence[ParamSlot] = ()

    def __init_subclass__(cls) -> None:
        if "type" in vars(cls):
            SPECS[cls.type] = cls

    def __init__(self, layer: Message, phase: str) -> None:
        self.layer = layer
        self.phase = phase  # "TRAIN" or "TEST": the layer's own `phase`, else the net's.
        self.resolve()

    @classmethod
    def required_in(cls, block: str) -> list[str]:
        """A name in `required` is a field of the first block, unless it is `block.field`."""
        paths = (name.rpartition(".") for name in cls.required)
        return [field for home, _, field in paths if (home or cls.blocks[0]) == block]

    def resolve(self) -> None:
        """Read and check the fields, once, into attributes (`params` among them)."""

    def top_shapes(self, bottoms: list[Shape]) -> Sequence[Shape | None]:
        """One shape for each top. Called when the rank of every bottom is known."""
        return [bottoms[0]]

    def assumed_rank(self, bottoms: list[Shape | None]) -> int | None:
        """A rank that can stand for the unknown ones without changing the result."""
        return None

    def partial_top_shapes(self, bottoms: list[Shape | None]) -> Sequence[Shape | None]:
        """What can be said when the rank of some bottom is unknown."""
        return [None] * max(len(self.layer.top), self.tops[0])

    def param_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        """One shape for each of `params`. Called after `top_shapes` has passed."""
        return []

    def multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> Dim:
        """The cost of a forward pass over the whole batch."""
        return 0

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        """For each axis of the first top that is worked out here, the sum: "28 - 5 + 1"."""
        return {}

    def allows_force_backward(self, bottom_index: int) -> bool:
        return True

    def infer(
        self, bottoms: list[Shape | None], given: Mapping[int, Shape] | None = None
    ) -> tuple[Sequence[Shape | None], Sequence[Shape | None]]:
        """The shapes of the tops and of the parameters, after every check that Caffe makes.

        `given` overrides the shapes of some tops, by index.
        """
        if None in bottoms and (rank := self.assumed_rank(bottoms)) is not None:
            bottoms = [(None,) * rank if shape is None else shape for shape in bottoms]
        params: Sequence[Shape | None]
        if None in bottoms:
            tops, params = self.partial_top_shapes(bottoms), [None] * len(self.params)
        else:
            known: Any = bottoms
            tops, params = self.top_shapes(known), self.param_shapes(known) if self.params else ()
        if given:
            tops = [given.get(index, shape) for index, shape in enumerate(tops)]
        for index, shape in enumerate(tops):
            if shape is not None and shape not in bottoms:
                self.check_size(shape, index)
        for index, slot in enumerate(self.params):
            shape = params[index]
            if shape is not None:
                self.check_size(shape, slot.role)
            if slot.filler is not None and slot.filler.block and not self.layer.blobs:
                self.check_filler(slot.filler, shape, slot.at)
        return tops, params

    # What the subclasses build their checks from. A `field` is one of the first of `blocks`.

    def error(self, rule: str, message: str, *field: str | int, **details: Any) -> LayerError:
        return LayerError(rule, message, at=(*self.blocks[:1], *field), **details)

    def describe(self, index: int, shape: Shape | None) -> str:
        """How a message names a bottom: `data` (1, 3, 8, 8)."""
        return f"{quoted(self.layer.bottom[index])} {shape_text(shape)}"

    def slot(self, role: str, field: str, value: float = 0.0) -> ParamSlot:
        """A parameter that the filler in `field` fills, or `value` if none is written."""
        block = getattr(self.layer, self.blocks[0])
        filler = getattr(block, field) if field in block or not value else None
        return ParamSlot(role, filler, value, at=(self.blocks[0], field))

    def weight_and_bias(self, bias_term: bool) -> list[ParamSlot]:
        weight = self.slot("weight", "weight_filler")
        return [weight, self.slot("bias", "bias_filler")] if bias_term else [weight]

    def missing(self, field: str, example: str = "N") -> LayerError:
        block = self.blocks[0]
        edit = f"`{field}: {example}` to `{block}`"
        if block not in self.layer:
            edit = f"`{block} {{ {field}: {example} }}`"
        return self.error("missing-parameter", f"`{field}` is required", help=f"add {edit}")

    def positive(self, field: str) -> int:
        """The value of a field that must be at least 1."""
        block = getattr(self.layer, self.blocks[0])
        value: int = getattr(block, field)
        if 0 < value <= INT_MAX:
            return value
        if field not in block:
            raise self.missing(field)
        limit = "at least 1" if value < 1 else f"at most {INT_MAX}"
        raise self.error("invalid-parameter", f"`{field}` must be {limit}, not {value}", field)

    def half_pair(self, given: str, absent: str, for_both: str = "") -> LayerError:
        """One of a height and a width. `for_both` is the field that sets the two at once."""
        message = f"`{given}` is set, so `{absent}` is required too"
        help = f"add `{absent}: N`" + (f", or use `{for_both}` for both axes" if for_both else "")
        return self.error("missing-parameter", message, given, help=help)

    def conflict(self, field: str, other: str) -> LayerError:
        message = f"`{field}` and `{other}` cannot both be set"
        return self.error("conflicting-parameters", message, field, help="remove one of them")

    def canonical_axis(self, axis: int, bottom: Shape, field: str = "axis") -> int:
        """An axis of the first bottom, counted from the front."""
        rank = len(bottom)
        if -rank <= axis < rank:
            return axis % rank
        help = f"use a value from {-rank} to {rank - 1}" if rank else None
        if rank == 1 and axis == 1:
            help = "one value for each item looks like labels; check which blob it should read"
        raise self.error(
            "axis-out-of-range",
            f"`{field}` is {axis}, but {self.describe(0, bottom)} has {show_axes(rank)}",
            field,
            bottoms=[0],
            help=help,
        )

    def check_rank(self, bottoms: list[Shape], index: int, least: int, most: int | None) -> None:
        rank = len(bottoms[index])
        if rank < least or (most is not None and rank > most):
            raise LayerError(
                "wrong-rank",
                f"{self.describe(index, bottoms[index])} has {show_axes(rank)}, "
                f"and must have {show_arity((least, most))}",
                at=("bottom", index),
                bottoms=[index],
            )

    def mismatch(
        self, bottoms: list[Shape], a: int, b: int, why: str, axis: int | None = None
    ) -> LayerError:
        """Two bottoms that do not go together; `axis` if they should agree on one."""
        message = f"{self.describe(a, bottoms[a])} and {self.describe(b, bottoms[b])} {why}"
        return LayerError("shape-mismatch", message, at=("bottom", b), bottoms=[a, b], axis=axis)

    def common_shape(self, bottoms: list[Shape], free_axis: int | None = None) -> Shape:
        """The shape that all bottoms must have, on every axis but `free_axis`."""
        common = list(bottoms[0])
        for index, shape in enumerate(bottoms):
            if shape == bottoms[0]:
                continue
            if len(shape) != len(common):
                error = self.mismatch(bottoms, 0, index, "must have the same number of axes")
                error.help = "put a Reshape or Flatten layer on one of them"
                raise error
            for axis, dim in enumerate(shape):
                if axis != free_axis and differ(common[axis], dim):
                    first = next(i for i, other in enumerate(bottoms) if other[axis] is not None)
                    why = "must have the same shape"
                    if free_axis is not None:
                        why = f"may differ only on axis {free_axis}"
                    raise self.mismatch(bottoms, first, index, why, axis)
                if common[axis] is None:
                    common[axis] = dim
        return tuple(common)

    def check_shape(self, bottoms: list[Shape], index: int, wanted: Shape, meaning: str) -> None:
        shape = bottoms[index]
        if not shapes_differ(shape, wanted):
            return
        message = f"{self.describe(index, shape)} must be {shape_text(wanted)}: {meaning}"
        error = LayerError("shape-mismatch", message, at=("bottom", index), bottoms=[index])
        if wanted in bottoms:
            error.bottoms = [index, bottoms.index(wanted)]
            error.axis = differing_axis(shape, wanted)
        raise error

    def check_size(self, shape: Shape, blob: int | str) -> None:
        """Caffe's limits on any blob: a top, given by its index, or another, by its role."""
        size = 1
        for dim in shape:
            if dim is not None:
                size *= dim if dim > 0 else 0
        if 0 < size <= INT_MAX and len(shape) <= MAX_AXES:
            return
        name = quoted(self.layer.top[blob]) if isinstance(blob, int) else f"its {blob} blob"
        if len(shape) > MAX_AXES:
            message = f"{name} would have {len(shape)} axes; Caffe's limit is {MAX_AXES}"
            raise self.error("blob-too-large", message)
        if size == 0:
            message = f"{name} would be {shape_text(shape)}, and every size must be at least 1"
            raise self.error("empty-blob", message)
        raise self.error(
            "blob-too-large",
            f"{name} would be {shape_text(shape)}: {least_count(shape):,} elements, "
            f"over Caffe's limit of {INT_MAX:,} (INT_MAX)",
            help="use a smaller batch or input, or fewer outputs",
        )

    def check_filler(self, filler: Message, shape: Shape | None, at: FieldPath) -> None:
        fault = filler_fault(filler, shape)
        if fault is None:
            return
        error = LayerError("invalid-filler", fault.message, at=(*at, fault.field))
        if filler.type not in FILLER_TYPES:
            error.help = f"the types are {listed(FILLER_TYPES)}"
            if guess := closest(filler.type, FILLER_TYPES):
                error.help = f"did you mean `{guess}`?"
                span, safe = filler.where_value("type"), guess == filler.type.lower()
                error.fix = Fix.change_to(span, guess, quote='"', safe=safe)
        raise error


def show_arity(arity: Arity) -> str:
    least, most = arity
    if most is None:
        return f"at least {least}"
    if least == most:
        return str(least)
    return f"{least} {'or' if most == least + 1 else 'to'} {most}"


def first_rank(bottoms: list[Shape | None]) -> int | None:
    """The rank of the first bottom that has a known one."""
    return next((len(shape) for shape in bottoms if shape is not None), None)


SPECS: dict[str, type[Spec]] = {}
