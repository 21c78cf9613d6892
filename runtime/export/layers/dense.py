"""Layers whose weights are one matrix, and those that only offer values."""

import numpy as np

from protolint.layers import data
from protolint.layers import dense as specs

from ...fillers import fill
from ..builder import INT64, Tensor
from .base import Site, form, plus


@form(specs.InnerProduct)
def inner_product(spec: specs.InnerProduct, site: Site) -> Tensor:
    axis = spec.axis % site.rank
    rows = site.x if (axis, site.rank) == (1, 2) else site.x.op("Flatten", axis=axis)
    y = rows.op("Gemm", *site.weights(), transB=int(not spec.transpose))
    return y if axis == 1 else y.reshape(*site.sizes(0, axis), spec.num_output)


@form(specs.Embed)
def embed(spec: specs.Embed, site: Site) -> Tensor:
    table, *bias = site.weights()
    return plus(table.op("Gather", site.x.op("Cast", to=INT64)), bias)


@form(data.Parameter)
def parameter(spec: data.Parameter, site: Site) -> list[Tensor]:
    return site.weights()


@form(data.DummyData)
def dummy_data(spec: data.DummyData, site: Site) -> list[Tensor]:
    if any(filler and filler.type != "constant" for filler in spec.fillers):
        raise site.refusal("while it draws values at random")
    pairs = zip(spec.fillers, site.layer.top_shapes, strict=True)
    random = np.random.default_rng()  # A constant filler draws nothing.
    return [
        site.builder.constant(fill(f, np.empty(s, np.float32), random) if f else np.zeros(s))
        for f, s in pairs
    ]
