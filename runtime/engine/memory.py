"""Refusing a net that cannot fit, before the system would kill the process for it."""

import os
from contextlib import suppress
from functools import cache
from math import inf, prod
from pathlib import Path
from typing import TYPE_CHECKING

from protolint.errors import ProtolintError

if TYPE_CHECKING:
    from .wiring import Wiring

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def memory_limit() -> float:
    """The bytes that this machine, container or process may have."""
    limit = inf
    with suppress(AttributeError, ValueError, OSError):  # Not every system can tell.
        limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(ImportError):
        from resource import RLIM_INFINITY, RLIMIT_AS, getrlimit

        if (allowed := getrlimit(RLIMIT_AS)[0]) != RLIM_INFINITY:
            limit = min(limit, allowed)
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limit = min(limit, int(Path(path).read_text()))
    return limit


def require_memory(wiring: "Wiring") -> None:
    """Hold a lower bound of the net's memory against the limit."""
    weights = sum(param.count for param in wiring.learnable_params)
    held = working = 0
    trains = False
    for layer, tops in zip(wiring.layers, wiring.tops, strict=True):
        trains |= layer.differentiated
        working = max(working, sum(map(prod, layer.bottom_shapes[:1] + layer.top_shapes[:1])))
        held += sum(prod(top.shape) for top in tops if top.shows_data)
        if layer.params and layer.differentiated:
            inputs = wiring.bottoms[layer.index]
            held += sum(prod(value.shape) for value in inputs if not value.shows_data)
    needed = 4 * (weights * (1 + trains) + max(held, working))
    if needed > memory_limit():
        largest = max(
            wiring.layers,
            key=lambda layer: sum(map(prod, layer.top_shapes + [p.shape for p in layer.params])),
        )
        span = largest.node.span
        raise ProtolintError(
            f"{span.source.path}: the net needs at least {needed / 2**30:,.1f} GiB of memory and "
            f"there are {memory_limit() / 2**30:,.1f} GiB; {largest.node.title} on line "
            f"{span.line} takes the most. Use a smaller batch or input, or fewer outputs"
        )
