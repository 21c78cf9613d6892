"""What `protolint shapes` says of a net, as data: each layer's shapes and costs, and totals."""

from collections.abc import Iterable
from math import isfinite
from typing import Any, NamedTuple

from protolint.graph.arithmetic import arithmetic
from protolint.graph.model import Blob, Graph, Layer, Param
from protolint.graph.receptive import ReceptiveField, receptive_fields
from protolint.layers.dims import Dim, Shape, count, total
from protolint.schema.message import Message

BYTES_PER_VALUE = 4

Json = dict[str, Any]


class Total(NamedTuple):
    known: int
    is_complete: bool  # Else some terms are unknown, and `known` is a lower bound.

    @classmethod
    def of(cls, terms: Iterable[Dim]) -> "Total":
        values = list(terms)
        return cls(sum(filter(None, values)), None not in values)


class Totals(NamedTuple):
    params: Total
    multiply_adds: Total
    blob_bytes: Total
    param_bytes: Total

    @classmethod
    def of(cls, graph: Graph) -> "Totals":
        params = Total.of(layer.param_count for layer in graph.layers)
        return cls(
            params,
            Total.of(layer.multiply_adds for layer in graph.layers),
            Total.of(top_bytes(top) for layer in graph.layers for top in layer.tops),
            params._replace(known=params.known * BYTES_PER_VALUE),
        )


def value_count(shape: Shape | None) -> Dim:
    return None if shape is None else count(shape)


def reuses_memory(top: Blob) -> bool:
    layer = top.producer
    assert layer is not None
    is_view = layer.spec is not None and layer.spec.aliases_bottom
    return is_view or top.name in layer.message.bottom


def top_bytes(top: Blob) -> Dim:
    """The memory that a top adds for its values; its gradient takes as much again."""
    return 0 if reuses_memory(top) else count((value_count(top.shape), BYTES_PER_VALUE))


def rate_and_decay(param: Param, solver: Message) -> tuple[float, float]:
    return solver.base_lr * param.lr_mult, solver.weight_decay * param.decay_mult


def as_json(graph: Graph, solver: Message | None, explain: bool) -> Json:
    """Whatever is unknown is null."""
    fields = receptive_fields(graph) if explain else None
    totals = Totals.of(graph)._asdict().items()
    return {
        "name": graph.net.name,
        "phase": graph.state.phase,
        "stages": sorted(graph.state.stages),
        "level": graph.state.level,
        "layers": [_layer(layer, solver, fields) for layer in graph.layers],
        "blobs": graph.blobs,
        "totals": {name: sum_.known if sum_.is_complete else None for name, sum_ in totals},
    }


def _layer(layer: Layer, solver: Message | None, fields: dict[Blob, ReceptiveField] | None) -> Json:
    record: Json = {
        "name": layer.name,
        "type": layer.type,
        "line": layer.span.line,
        "bottoms": [blob.name for blob in layer.bottoms],
        "tops": [
            {"name": top.name, "shape": top.shape, "count": value_count(top.shape)}
            for top in layer.tops
        ],
        "params": [_param(param, solver) for param in layer.params],
        "param_count": layer.param_count,
        "multiply_adds": layer.multiply_adds,
        "blob_bytes": total(map(top_bytes, layer.tops)),
    }
    if fields is not None:
        field = fields.get(layer.tops[0]) if layer.tops else None
        record["arithmetic"] = arithmetic(layer)
        record["receptive_field"] = field and {**field._asdict(), "whole_input": not field.size}
    return record


def _param(param: Param, solver: Message | None) -> Json:
    numbers = {"lr_mult": param.lr_mult, "decay_mult": param.decay_mult}
    if solver is not None:
        numbers["rate"], numbers["decay"] = rate_and_decay(param, solver)
    return {
        "role": param.slot.role,
        "shape": param.shape,
        "shared_with": param.owner and param.owner.layer.name,
        # Caffe's floats have seven digits, and JSON has no infinity.
        **{name: float(f"{x:.7g}") if isfinite(x) else None for name, x in numbers.items()},
    }
