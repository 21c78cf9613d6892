"""One spec for each layer type, a file for each family."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from protolint.layers.base import SPECS, Spec


@cache
def all_specs() -> dict[str, type[Spec]]:
    """Every spec by its type string, the forks' included."""
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return SPECS
