"""Layers that add, multiply or compare blobs element by element."""

from functools import reduce

from protolint.layers import elementwise as specs
from protolint.layers.addons import Axpy

from ..builder import Tensor
from .base import Site, affine, form, plus, with_axes

_OPERATORS = {"SUM": "Add", "PROD": "Mul", "MAX": "Max"}


@form(specs.Eltwise)
def eltwise(spec: specs.Eltwise, site: Site) -> Tensor:
    terms = map(affine, site.bottoms, spec.coeffs) if spec.operation == "SUM" else site.bottoms
    return reduce(lambda a, b: a.op(_OPERATORS[spec.operation], b), terms)


@form(specs.Scale, specs.Bias)
def broadcast(spec: specs.Broadcast, site: Site) -> Tensor:
    start, end = spec.covered_axes(site.shapes)
    ones = (1,) * (site.rank - end) if end > start else ()
    operands = [with_axes(x, end - start, end - start + len(ones)) for x in site.bottoms[1:]]
    for values, slot in zip(site.params, spec.params, strict=True):
        operands.append(site.builder.constant(values.reshape(values.shape + ones), slot.role))
    if isinstance(spec, specs.Scale):
        return plus(site.x * operands[0], operands[1:])
    return site.x + operands[0]


@form(Axpy)
def axpy(spec: Axpy, site: Site) -> Tensor:
    a, x, y = site.bottoms
    rank = len(site.shapes[1])
    return x * (a if site.rank == rank else a.reshape(0, 0, *(1,) * (rank - 2))) + y
