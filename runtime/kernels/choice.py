"""Choosing a convolution kernel, by its estimated time on the problem at hand."""

from functools import lru_cache, partial

from .convolution import Kernel, Problem
from .depthwise import Depthwise
from .im2col import Im2col, Planar, Pointwise
from .rearranged import SpaceToBatch, SpaceToDepth
from .strips import Strips
from .winograd import DepthwiseWinograd, UnpaddedWinograd, Winograd, tiles_for

_DIRECT: tuple[type[Kernel], ...] = (Pointwise, Im2col, Strips, Planar, Depthwise)


def candidates(problem: Problem, method: str = "auto") -> list[Kernel]:
    """The method "im2col" leaves out those that do not sum the plain products."""
    kernels = [kernel(problem) for kernel in _DIRECT]
    if method == "im2col":
        return kernels
    kinds = [DepthwiseWinograd if problem.is_depthwise else Winograd]
    if (problem.trains or problem.propagates) and not problem.is_depthwise:
        kinds.append(UnpaddedWinograd)  # It differs in the backward pass alone.
    kernels += [kind(problem, tile) for kind in kinds for tile in tiles_for(problem.window)]
    for rearranged in (SpaceToDepth, SpaceToBatch):
        if rearranged.suits(problem.window):
            kernels.append(rearranged(problem, partial(choose_kernel, method=method)))
    return kernels


@lru_cache(1024)
def choose_kernel(problem: Problem, method: str) -> Kernel:
    return min(candidates(problem, method), key=lambda kernel: kernel.cost())
