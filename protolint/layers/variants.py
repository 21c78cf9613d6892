"""Specs that stand in for a type's usual one, where a fork gives that type another meaning."""

from collections.abc import Callable
from typing import TypeVar

from protolint.layers.base import SPECS, Spec
from protolint.schema.dialects import allows
from protolint.schema.message import Message

_SpecClass = TypeVar("_SpecClass", bound=type[Spec])
_VARIANTS: dict[str, list[tuple[Callable[[Message], object], type[Spec]]]] = {}


def variant(claims: Callable[[Message], object]) -> Callable[[_SpecClass], _SpecClass]:
    """Use this subclass of a spec for the layers that `claims` accepts. It inherits its `type`."""

    def register(spec_class: _SpecClass) -> _SpecClass:
        _VARIANTS.setdefault(spec_class.type, []).append((claims, spec_class))
        return spec_class

    return register


def spec_for(layer: Message, dialect: str) -> type[Spec] | None:
    """The spec of a layer, once `all_specs` has loaded them."""
    for claims, spec_class in _VARIANTS.get(layer.type, ()):
        if claims(layer) and (spec_class.fork is None or allows(dialect, spec_class.fork)):
            return spec_class
    return SPECS.get(layer.type)
