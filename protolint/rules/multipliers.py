"""`param` blocks that do not freeze or train what they were meant to."""

from collections.abc import Iterator

from protolint.analysis import Analysis
from protolint.findings import Finding, Severity
from protolint.graph.model import Graph
from protolint.rules.base import graph_rule
from protolint.rules.queries import and_others, is_trained, other_labels


@graph_rule("W406", "negative-multiplier", Severity.WARNING)
def negative_multiplier(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A parameter has a negative `lr_mult` or `decay_mult`.

    The first makes it climb the loss, and the second makes it grow without bound. To freeze a
    parameter, use 0.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
    -   param { lr_mult: -1 } param { lr_mult: -1 }
    +   param { lr_mult: 0 } param { lr_mult: 0 }
        inner_product_param { num_output: 16 weight_filler { type: "xavier" } } }
      ...
    ```
    """
    for layer in graph.layers if is_trained(graph, analysis) else ():
        for block in layer.message.param:
            if block.lr_mult < 0 or block.decay_mult < 0:
                field = "lr_mult" if block.lr_mult < 0 else "decay_mult"
                yield Finding(
                    f"{layer.title} has a negative `{field}`, which reverses its effect",
                    block.where(field),
                    help="use 0 to switch it off, or a positive value",
                )


@graph_rule("W407", "half-frozen-layer", Severity.WARNING)
def half_frozen_layer(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A layer's weights are frozen, but its bias has no `param` block and goes on learning.

    Each parameter blob has its own block, and one without a block has an `lr_mult` of 1. To train
    the bias alone, say so with a second block.

    ```diff
      ...
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
    -   param { lr_mult: 0 }
    +   param { lr_mult: 0 } param { lr_mult: 0 }
        inner_product_param { num_output: 16 weight_filler { type: "xavier" } } }
      ...
    ```
    """
    layers = [
        layer
        for layer in graph.layers
        if len(layer.message.param) == 1
        and len(layer.params) == 2
        and layer.needs_backward
        and layer.params[0].lr_mult == 0
        and layer.params[1].lr_mult
    ]
    if layers and is_trained(graph, analysis):
        yield Finding(
            f"{layers[0].title}{and_others(layers)} has one `param` block, which freezes its"
            " weights; its bias still learns",
            layers[0].message.where("param"),
            help="add a second `param { lr_mult: 0 }`, or set `bias_term: false`",
            related=other_labels(layers),
        )
