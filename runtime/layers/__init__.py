"""The layers that can run, a file for each family."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from .base import LAYERS, Layer


@cache
def layer_classes() -> dict[str, type[Layer]]:
    """Every layer class by its type. A new file in this folder needs no entry anywhere."""
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return LAYERS
