"""The layers that can run, a file for each family."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from .base import LAYERS, Layer


@cache
def layer_classes() -> dict[str, type[Layer]]:
    """Every layer class by its type. A new file in this folder needs no entry anywhere."""
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return LAYERS


def __getattr__(name: str) -> Any:
    """This package doubles as pycaffe's `layers`: `layers.ReLU(bottom)` builds a `NetSpec`."""
    if not name[0].isupper():
        raise AttributeError(name)
    return getattr(import_module("..net_spec", __name__).layers, name)
