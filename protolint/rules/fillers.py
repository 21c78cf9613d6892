"""First weights from which a net cannot learn."""

from collections.abc import Iterator
from math import sqrt

from protolint.analysis import Analysis
from protolint.findings import Edit, Finding, Severity
from protolint.graph.model import Graph, Layer, Param
from protolint.graph.stalls import Stall, constant_of, find_stalls, weight_of
from protolint.layers.convolution import Convolution
from protolint.layers.dims import count
from protolint.layers.loss import Comparison
from protolint.rules.base import graph_rule
from protolint.rules.queries import (
    and_others,
    is_intact,
    is_trained,
    other_labels,
    supplied_layers,
    unless_loaded,
)
from protolint.schema.fixes import set_field, set_nested, unsafe
from protolint.schema.message import Message
from protolint.source import Span
from protolint.wording import listed

_XAVIER = '{ type: "xavier" }'
_FIELDS_OF = {
    "constant": {"value"},
    "gaussian": {"mean", "std"},
    "uniform": {"min", "max"},
    "xavier": {"variance_norm"},
    "msra": {"variance_norm"},
}
_FILLER_FIELDS = set.union(*_FIELDS_OF.values())
_CONSEQUENCES = {
    Stall.FROZEN: "and `lr_mult: 0` keeps them there, so its output ignores its input",
    Stall.NO_GRADIENT: "and no gradient can reach them",
    Stall.SYMMETRIC: "and its units all get the same gradient, so they stay copies of each other",
}
# How much a layer may amplify its input: with a filler's defaults, and with values chosen for it.
_LARGEST_DEFAULT_GAIN = 2.5
_LARGEST_GAIN = 20


@graph_rule("W101", "zero-weights", Severity.NOTE)
def zero_weights(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """Weights start at zero, in a place where training cannot move them.

    The default filler is `constant` 0, for weights too. That is harmless in the last layer or at
    the end of a residual branch. Before a ReLU or another layer of zeros, or with `lr_mult: 0`,
    the layer never learns.

    A net that is only fine-tuned needs no fillers, so this is a note, and it leaves out the
    layers that `--weights` supplies. `protolint run` without weights stops on it.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
    -   inner_product_param { num_output: 16 } }
    +   inner_product_param { num_output: 16 weight_filler { type: "xavier" } } }
      layer { name: "relu" type: "ReLU" bottom: "fc" top: "fc" }
      ...
    ```
    """
    if not is_trained(graph, analysis):
        return
    zeros = (weight for weight in _weights(graph) if constant_of(weight) == 0)
    if all(weight.lr_mult and _feeds_only_losses(weight.layer) for weight in zeros):
        return
    stalls = find_stalls(graph, supplied_layers(graph, analysis))
    severity = unless_loaded(analysis, fatal=stalls.is_blind)
    layers = [
        layer
        for layer in stalls.layers
        # With `std` and no `type`, `ignored-filler-field` says it better.
        if severity is Severity.ERROR or not _ignored_fields(layer.params[0].slot.filler)
    ]
    if not layers or not is_intact(graph, analysis):
        return
    first = layers[0]
    weight = first.params[0]
    block, field = map(str, weight.slot.at)
    cause = "has a filler of zeros" if _is_written(weight) else f"has no `{field}`"
    fillers = [_better_filler(layer.params[0]) for layer in layers]
    edits = [_set_filler(each.params[0], text) for each, text in zip(layers, fillers, strict=True)]
    yield Finding(
        f"{first.title}{and_others(layers)} {cause}: its weights start at 0,"
        f" {_CONSEQUENCES[stalls.layers[first]]}",
        _where_filler(weight),
        help=f"put `{field} {fillers[0]}` in `{block}`, unless trained weights are loaded",
        fix=unsafe("Add fillers", edits),
        related=other_labels(layers),
        severity=severity,
    )


@graph_rule("W102", "identical-weights", Severity.WARNING)
def identical_weights(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """All the units of a layer start with the same weights.

    Under a `constant` filler, the units of a hidden layer compute one and the same feature, and
    unless later weights differ they stay copies for good. A `bilinear` filler connects every
    pair of channels, so without `group` each output channel is the sum of all input channels.

    ```diff
      ...
      layer { name: "up" type: "Deconvolution" bottom: "data" top: "up" param { lr_mult: 0 }
        convolution_param { num_output: 3 kernel_size: 4 stride: 2 pad: 1 bias_term: false
    -     weight_filler { type: "bilinear" } } }
    +     weight_filler { type: "bilinear" } group: 3 } }
      ...
    ```
    """
    if not is_trained(graph, analysis):
        return
    findings = {}
    for weight in _weights(graph):
        layer, filler = weight.layer, weight.slot.filler
        if filler is None or filler.type not in ("constant", "bilinear") or weight.owner:
            continue
        outputs = getattr(layer.spec, "num_output", 1)
        if outputs <= getattr(layer.spec, "group", 1):
            continue
        if filler.type == "bilinear" and isinstance(layer.spec, Convolution):
            findings[layer] = Finding(
                f"{layer.title} has a bilinear filler and more outputs than groups,"
                " so it adds its input channels up instead of upsampling each",
                _where_filler(weight),
                help=f"set `group: {outputs}`, and give it as many input channels",
            )
        elif filler.value and weight.lr_mult and layer.needs_backward and _is_hidden(layer):
            findings[layer] = Finding(
                f"the constant `weight_filler` of {layer.title} sets every weight to"
                f" {filler.value:g}, so its {outputs} units all compute the same thing",
                _where_filler(weight),
                help=f"use `weight_filler {_XAVIER}`",
                fix=unsafe("Use a xavier filler", [_set_filler(weight, _XAVIER)]),
            )
    yield from _unsupplied(findings, graph, analysis)


@graph_rule("W103", "ignored-filler-field", Severity.WARNING)
def ignored_filler_field(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A filler is given the settings of another type of filler.

    A filler without a `type` is `constant`, so `std` alone leaves the weights at 0. `gaussian`
    reads `mean` and `std`, `uniform` reads `min` and `max`, and `constant` reads `value`.
    Leftover fields on `xavier` and `msra`, which choose their own scale, are not reported.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
    -   inner_product_param { num_output: 16 weight_filler { std: 0.01 } } }
    +   inner_product_param { num_output: 16 weight_filler { type: "gaussian" std: 0.01 } } }
      ...
    ```
    """
    if not is_trained(graph, analysis):
        return
    for layer in graph.layers:
        for param in layer.params[:2]:  # A recurrent layer uses its weight filler again.
            filler = param.slot.filler
            if filler is None or not (fields := _ignored_fields(filler)):
                continue
            meant = next(kind for kind, read in _FIELDS_OF.items() if fields[0] in read)
            kind = f"is {filler.type}" if "type" in filler else "has no `type`, so it is constant 0"
            yield Finding(
                f"the `{param.slot.at[-1]}` of {layer.title} {kind} and ignores"
                f" {listed(f'`{field}`' for field in fields)}",
                filler.where(fields[0]),
                help=f'set `type: "{meant}"`',
                fix=unsafe(f"Make it {meant}", [set_field(filler, "type", f'"{meant}"')]),
            )


@graph_rule("W104", "oversized-weights", Severity.WARNING)
def oversized_weights(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """Weights start so large that activations explode or saturate.

    `gaussian` defaults to a `std` of 1, and `uniform` to the range from 0 to 1. A layer with n
    inputs wants weights of about `1 / sqrt(n)`, which is what `xavier` and `msra` give.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
    -   inner_product_param { num_output: 16 weight_filler { type: "gaussian" } } }
    +   inner_product_param { num_output: 16 weight_filler { type: "gaussian" std: 0.01 } } }
      ...
    ```
    """
    if not is_trained(graph, analysis):
        return
    findings = {}
    for weight in _weights(graph):
        layer, filler = weight.layer, weight.slot.filler
        if filler is None or filler.type not in ("gaussian", "uniform") or filler.sparse >= 0:
            continue
        if layer.type not in ("Convolution", "InnerProduct") or weight.owner:
            continue
        if _ignored_fields(filler) or _is_normalized(layer):
            continue
        is_default = _FIELDS_OF[filler.type].isdisjoint(vars(filler).keys() - {"mean"})
        size = count(weight.shape) if weight.shape else None
        inputs = size and size // getattr(layer.spec, "num_output", 1)
        if filler.type == "gaussian":
            spread, values = filler.std, f"with a `std` of {filler.std:g}"
        else:
            spread = max(abs(filler.min), abs(filler.max)) / sqrt(3)
            values = f"from {filler.min:g} to {filler.max:g}"
        limit = _LARGEST_DEFAULT_GAIN if is_default else _LARGEST_GAIN
        if spread * sqrt(inputs) > limit if inputs else is_default:
            advice = f"; {inputs:,} inputs call for about {1 / sqrt(inputs):.2g}" if inputs else ""
            findings[layer] = Finding(
                f"the {filler.type} `weight_filler` of {layer.title} draws weights {values}"
                f"{' (the default)' if is_default else ''}{advice}",
                _where_filler(weight),
                help=f"use `weight_filler {_XAVIER}`, which scales them to the layer",
                fix=unsafe("Use a xavier filler", [_set_filler(weight, _XAVIER)]),
            )
    yield from _unsupplied(findings, graph, analysis)


def _weights(graph: Graph) -> list[Param]:
    return [weight for layer in graph.layers if layer.params and (weight := weight_of(layer))]


def _unsupplied(findings: dict[Layer, Finding], graph: Graph, analysis: Analysis) -> list[Finding]:
    supplied = supplied_layers(graph, analysis) if findings else set()
    return [finding for layer, finding in findings.items() if layer not in supplied]


def _ignored_fields(filler: Message | None) -> list[str]:
    """Fields of another filler type, where none of the filler's own are set."""
    if filler is None or _FILLER_FIELDS.isdisjoint(written := vars(filler)):
        return []
    if filler.type not in ("constant", "gaussian", "uniform"):
        return []
    if not _FIELDS_OF[filler.type].isdisjoint(written):
        return []
    return [field for field, value in written.items() if value and field in _FILLER_FIELDS]


def _is_written(param: Param) -> bool:
    return param.slot.filler is not None and param.slot.filler.block is not None


def _where_filler(param: Param) -> Span:
    return param.layer.message.where(*param.slot.at) if _is_written(param) else param.layer.span


def _better_filler(weight: Param) -> str:
    spec = weight.layer.spec
    if weight.slot.role == "scale":
        return "{ value: 1 }"
    is_fixed_upsampling = isinstance(spec, Convolution) and spec.upsamples and not weight.lr_mult
    return '{ type: "bilinear" }' if is_fixed_upsampling else _XAVIER


def _set_filler(param: Param, filler: str) -> Edit | None:
    block, field = map(str, param.slot.at)
    return set_nested(param.layer.message, block, field, filler)


def _next_layers(layer: Layer, most: int = 8) -> Iterator[Layer]:
    """The layers that follow one, for as long as there is a single path."""
    for _ in range(most):
        if not layer.tops or not layer.tops[0].readers:
            return
        layer = layer.tops[0].readers[0]
        yield layer


def _feeds_only_losses(layer: Layer) -> bool:
    return all(isinstance(each.spec, Comparison) for top in layer.tops for each in top.readers)


def _is_hidden(layer: Layer) -> bool:
    return any(
        later.params and later.params[0].slot.role == "weight" for later in _next_layers(layer)
    )


def _is_normalized(layer: Layer) -> bool:
    return any(later.type in ("BatchNorm", "BN", "MVN") for later in _next_layers(layer, 2))
