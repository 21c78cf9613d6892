"""Lint rules, a file for each family."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from protolint.rules.base import RULES, Rule


@cache
def all_rules() -> dict[str, Rule]:
    """Every rule by its name."""
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return RULES
