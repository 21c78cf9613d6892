"""A net against the weight files given with `--weights`."""

from collections.abc import Collection, Iterator
from itertools import chain, islice

from protolint.analysis import Analysis
from protolint.findings import Finding, Severity
from protolint.graph.model import Graph, Layer
from protolint.graph.weights import match_weights
from protolint.rules.base import describe, once_each, rule
from protolint.schema.fixes import rename_layer
from protolint.schema.weights import StoredLayer, read_weights
from protolint.wording import closest, counted, listed, quoted

_MOST_NAMES = 5
_MOST_GUESSES = 200  # Guessing compares each unloaded layer with each unused one.
_STORED = """
    ```text stored.caffemodel
    layer {
      name: "fc"
      blobs { shape { dim: [2, 3] } data: [1, 2, 3, 4, 5, 6] }
      blobs { shape { dim: 2 } data: [0, 0] }
    }
    layer { name: "act" blobs { shape { dim: 2 } data: [0.1, 0.1] } }
    ```
"""


@rule("X101", "weight-mismatch", Severity.ERROR)
def check_weights(analysis: Analysis) -> Iterator[Finding]:
    """A layer's parameters differ in shape or number from those stored under its name.

    Caffe aborts on loading them. Either the net has changed since the file was saved, or the layer
    is meant to be trained afresh, and then it needs a name that the file does not have.

    ```text stored.caffemodel
    layer { name: "fc" blobs { shape { dim: [2, 3] } data: [1, 2, 3, 4, 5, 6] } }
    ```

    ```diff weights=stored.caffemodel
      layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [1, 3] } } }
      layer {
        name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
    -   inner_product_param { num_output: 10 bias_term: false }
    +   inner_product_param { num_output: 2 bias_term: false }
      }
    ```
    """
    if analysis.options.weights and analysis.graphs:
        yield from _findings(analysis)


describe(
    "X102",
    "unloaded-layer",
    Severity.WARNING,
    f"""The weights have nothing under a layer's name, so it keeps its fillers' values.

    Caffe matches layers by name and says nothing of those left over, so the net runs and gives
    nonsense. For a layer that the net goes on to train, as in fine-tuning, this is only a note,
    unless an unused stored layer fits it.
    {_STORED}
    ```diff weights=stored.caffemodel
      layer {{ name: "x" type: "Input" top: "x" input_param {{ shape {{ dim: [1, 3] }} }} }}
      layer {{
    -   name: "fc_out"
    +   name: "fc"
        type: "InnerProduct" bottom: "x" top: "fc" inner_product_param {{ num_output: 2 }}
      }}
      layer {{ name: "act" type: "PReLU" bottom: "fc" top: "fc" }}
    ```
    """,
)

describe(
    "X103",
    "unused-weights",
    Severity.NOTE,
    f"""The weights hold layers that the net does not have.

    That is expected of a classifier that fine-tuning replaces, or of a branch used only in
    training. Otherwise a layer has been left out of the net.
    {_STORED}
    ```diff weights=stored.caffemodel
      layer {{ name: "x" type: "Input" top: "x" input_param {{ shape {{ dim: [1, 3] }} }} }}
      layer {{
        name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
        inner_product_param {{ num_output: 2 }}
      }}
    + layer {{ name: "act" type: "PReLU" bottom: "fc" top: "fc" }}
    ```
    """,
)

describe(
    "X104",
    "unrelated-weights",
    Severity.ERROR,
    f"""No layer of the net has weights in the file.

    Caffe would load nothing and carry on. The file belongs to another net, or every layer has
    been renamed.
    {_STORED}
    ```diff weights=stored.caffemodel
      layer {{ name: "x" type: "Input" top: "x" input_param {{ shape {{ dim: [1, 3] }} }} }}
      layer {{
    -   name: "net/fc"
    +   name: "fc"
        type: "InnerProduct" bottom: "x" top: "fc" inner_product_param {{ num_output: 2 }}
      }}
    ```
    """,
)


def _findings(analysis: Analysis) -> Iterator[Finding]:
    graphs = analysis.graphs
    names = {layer.name for graph in graphs for layer in graph.layers}
    files = {}
    for path in analysis.options.weights:
        stored = read_weights(path)
        if any(layer.blobs and layer.name in names for layer in stored):
            files[path] = stored
        else:
            yield _unrelated(path, stored, graphs[0])
    if not files:
        return
    matches = [match_weights(graph.layers, chain(*files.values())) for graph in graphs]
    help = "make the layer match, or rename it to train it from its fillers"
    yield from once_each(
        [Finding(f"{layer.title} {why}", layer.span, help=help) for layer, why in match.mismatches]
        for match in matches
    )
    unused = {stored.name: stored for stored in matches[0].unused if stored.name not in names}
    trained = {
        layer.name
        for graph in graphs
        for layer in graph.layers
        if graph.state.phase == "TRAIN" and _is_trained(layer)
    }
    unloaded = {layer.name: layer for match in matches for layer in match.unloaded}
    source = listed(files, "or")
    for count, layer in enumerate(unloaded.values()):
        guess = _meant_name(layer, unused) if count < _MOST_GUESSES else None
        if guess is not None:
            del unused[guess]
        yield _unloaded(layer, source, guess, layer.name in trained)
    if unused:
        message = f"the net does not use {counted(len(unused), 'stored layer')}: {_some(unused)}"
        yield Finding(message, graphs[0].net.where("name"), "unused-weights")


def _is_trained(layer: Layer) -> bool:
    """It learns, or gathers statistics on the way to a loss."""
    return layer.needs_backward and any(p.lr_mult or not p.slot.learned for p in layer.params)


def _meant_name(layer: Layer, unused: dict[str, StoredLayer]) -> str | None:
    """Of the unused stored layers that would load into this one, that with the nearest name."""
    shapes = layer.param_shapes
    fitting = [
        name
        for name, stored in unused.items()
        if len(stored.blobs) == len(shapes)
        and all(s is None or b.fits(s) for b, s in zip(stored.blobs.values(), shapes, strict=True))
    ]
    return closest(layer.name, fitting[:_MOST_GUESSES], cutoff=0)


def _unloaded(layer: Layer, source: str, guess: str | None, is_trained: bool) -> Finding:
    message = f"{layer.title} has no weights in {source}, so it keeps its fillers' values"
    finding = Finding(message, layer.span, "unloaded-layer")
    if guess is not None:
        help = f"the stored layer {quoted(guess)} fits it and is unused; did you mean that name?"
        return finding._replace(help=help, fix=rename_layer(layer.message, guess))
    if is_trained:
        return finding._replace(severity=Severity.NOTE, help="that is right for a new layer")
    return finding._replace(help="give it the name that it had in training")


def _unrelated(path: str, stored: list[StoredLayer], graph: Graph) -> Finding:
    theirs = [layer.name for layer in stored if layer.blobs]
    ours = [layer.name for layer in graph.layers if layer.params]
    help = f"the file has weights for {_some(theirs)}, and the net needs them for {_some(ours)}"
    message = f"no layer of this net has weights in {path}"
    return Finding(message, graph.net.where("name"), "unrelated-weights", help=help)


def _some(names: Collection[str]) -> str:
    shown = [quoted(name) for name in islice(names, _MOST_NAMES)]
    if len(names) > _MOST_NAMES:
        shown.append(f"{len(names) - _MOST_NAMES:,} more")
    return listed(shown or ["no layer"])
