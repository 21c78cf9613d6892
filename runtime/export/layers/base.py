"""The contract of a layer's ONNX form: a function from its spec and bottoms to its tops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from protolint.errors import ProtolintError
from protolint.layers.base import Shape, Spec

from ...arrays import Array
from ...layers.base import Layer
from ..builder import Builder, Operand, Size, Tensor


class OpenSizeError(ProtolintError):
    """A layer's form depends on a size that was to be left open."""


@dataclass
class Site:
    """One layer in the model that is being written. A size that is left open is None."""

    builder: Builder
    layer: Layer
    bottoms: list[Tensor]
    shapes: list[Shape]
    top_shapes: list[Shape]

    @property
    def x(self) -> Tensor:
        return self.bottoms[0]

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    @property
    def rank(self) -> int:
        return len(self.shapes[0])

    @property
    def params(self) -> list[Array]:
        return [param.value for param in self.layer.params]

    def weights(self) -> list[Tensor]:
        """The parameters as they are, named after their roles."""
        pairs = zip(self.params, self.layer.spec.params, strict=True)
        return [self.builder.constant(values, slot.role) for values, slot in pairs]

    def sizes(self, start: int = 0, end: int | None = None, bottom: int = 0) -> list[Size]:
        """Those of a run of a bottom's axes: numbers if they are fixed, else tensors."""
        axes = list(enumerate(self.shapes[bottom]))[start:end]
        return [size or self.bottoms[bottom].size(axis) for axis, size in axes]

    def image(self, bottom: int = 0) -> tuple[Tensor, list[Size]]:
        """A bottom with four axes, as Caffe's older layers read it, and their sizes."""
        x, rank = self.bottoms[bottom], len(self.shapes[bottom])
        return with_axes(x, rank, 4), self.sizes(bottom=bottom) + [1] * (4 - rank)

    def by_channel(self, values: Array) -> Array:
        """One value, or one for each channel, shaped to broadcast over the first bottom."""
        return values.reshape(-1, *(1,) * (self.rank - 2))

    def fixed(self, size: Size | None) -> int:
        if not isinstance(size, int):
            raise OpenSizeError(str(self.layer.error("has an ONNX form only for a fixed size")))
        return size

    def refusal(self, what: str) -> ProtolintError:
        return self.layer.error(f"has no ONNX form {what}")


Form = Callable[[Any, Site], Tensor | Sequence[Tensor]]
_Form = TypeVar("_Form", bound=Form)

# By a spec's very class: a fork's subclass means something else, and inherits no form.
FORMS: dict[type[Spec], Form] = {}


def form(*specs: type[Spec]) -> Callable[[_Form], _Form]:
    def register(function: _Form) -> _Form:
        FORMS.update(dict.fromkeys(specs, function))
        return function

    return register


def with_axes(x: Tensor, rank: int, wanted: int) -> Tensor:
    """With trailing axes of size 1."""
    return x.op("Unsqueeze", list(range(rank, wanted))) if wanted > rank else x


def affine(x: Tensor, scale: float, shift: float = 0.0) -> Tensor:
    x = x if scale == 1 else x * float(scale)
    return x + float(shift) if shift else x


def plus(x: Tensor, addends: Sequence[Operand]) -> Tensor:
    for addend in addends:
        x += addend
    return x
