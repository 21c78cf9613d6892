"""How a deploy net differs from the net that it was trained as, in words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from protolint.document import load, read_source
from protolint.errors import UsageError
from protolint.findings import Finding, Label, Severity
from protolint.graph.build import build_written_graphs
from protolint.graph.model import Blob, Graph, Layer
from protolint.graph.pairing import Pairing, Rewiring, plain_type
from protolint.graph.solver import set_up_solver
from protolint.layers.convolution import Unfolding
from protolint.layers.dims import shapes_differ
from protolint.layers.pooling import Pooling
from protolint.options import Options
from protolint.schema.fixes import rename_layer
from protolint.schema.message import Message
from protolint.wording import counted, quoted, shape_text

# These matter only to training or to speed, or are meant to differ.
_FREE_FIELDS = {
    *("engine", "force_nd_im2col", "stable_prod_grad", "clipping_threshold", "debug_info"),
    *("use_global_stats", "moving_average_fraction", "momentum", "frozen", "bn_mode"),
    "expose_hidden",
}
_FREE_TYPES = ("Reshape", "DetectionOutput", "Dropout", "Python")  # Batch sizes, thresholds ...
_WINDOW_FIELDS = ("kernel", "stride", "pad", "dilation", "hole")


def drift_findings(graphs: Sequence[Graph], against: str, options: Options) -> Iterator[Finding]:
    """`graphs` are the states of the deploy net; `against` is a training net or its solver."""
    deploy = max(graphs, key=lambda graph: graph.state.phase == "TEST")
    pairing = Pairing(deploy, _training_graph(against, deploy, options))
    unfit = {ours: None for ours, theirs in pairing.pairs.items() if _weights_differ(ours, theirs)}
    changed = False
    for layer, trained in pairing.pairs.items():
        if layer.params and layer.name != trained.name:
            yield _renamed(layer, trained)
        for finding in changed_settings(layer, trained):
            changed = True
            yield finding._replace(severity=Severity.ERROR) if layer in unfit else finding
    for blob, trained_blob in pairing.resized.items():
        yield _resized(blob, trained_blob, deploy, [] if changed else list(unfit))
    yield from map(_extra, pairing.extra)
    yield from (_missing(trained, fed) for trained, fed in pairing.missing.items())
    yield from map(_rewired, pairing.rewired.values())


def _training_graph(path: str, deploy: Graph, options: Options) -> Graph:
    """Of the states of the training net, that which is most like the deploy net."""
    options = replace(options, inputs={})  # Those describe the deploy net.
    try:
        document = load(read_source(path, options), options)
    except OSError as error:
        raise UsageError(f"cannot read the training net {path}: {error.strerror}") from None
    graphs = []
    if document.is_readable and document.kind == "solver":
        graphs = set_up_solver(document, options).graphs
    elif document.is_readable:
        graphs = build_written_graphs(document, options)
    if not any(graph.layers for graph in graphs):
        raise UsageError(f"{path} has no net to compare with; `protolint check` on it says more")
    names = {layer.name for layer in deploy.layers if layer.params}
    return max(
        graphs,
        key=lambda g: (sum(layer.name in names for layer in g.layers), g.state.phase == "TEST"),
    )


def _weights_differ(layer: Layer, trained: Layer) -> bool:
    if layer.spec is None or trained.spec is None or layer.name != trained.name:
        return False
    shapes = zip(layer.param_shapes, trained.param_shapes, strict=False)
    return len(layer.params) != len(trained.params) or any(
        ours is not None and theirs is not None and shapes_differ(ours, theirs)
        for ours, theirs in shapes
    )


def changed_settings(layer: Layer, trained: Layer) -> Iterator[Finding]:
    def change(ours: str, theirs: str, *path: str) -> Finding:
        return Finding(
            f"{layer.title} has {ours}, but was trained with {theirs}",
            layer.message.where(*path),
            "changed-setting",
            related=(Label(trained.message.where(*path), "in the training net"),),
        )

    if layer.spec is None or trained.spec is None:
        return
    if plain_type(layer) != plain_type(trained):
        yield change(f"type {layer.type}", trained.type, "type")
    elif len(layer.bottoms) != len(trained.bottoms):
        yield change(counted(len(layer.bottoms), "bottom"), str(len(trained.bottoms)), "bottom")
    elif layer.type not in _FREE_TYPES and layer.spec.blocks:
        block = layer.spec.blocks[0]
        ours, theirs = _settings(layer, block), _settings(trained, block)
        for field, value in ours.items():
            if value != theirs.get(field, value):
                yield change(f"`{field}` {value}", theirs[field], block, field)


def _settings(layer: Layer, block_name: str) -> dict[str, str]:
    """What decides a layer's result, by field. Different spellings of a window are made equal."""
    block: Message = getattr(layer.message, block_name)
    settings = {
        name: tuple(getattr(block, name)) if field.repeated else getattr(block, name)
        for name, field in block.descriptor.fields.items()
        if field.message is None and name not in _FREE_FIELDS and hasattr(block, name)
    }
    spec = layer.spec
    if isinstance(spec, Unfolding | Pooling):
        settings = {k: v for k, v in settings.items() if not k.startswith(_WINDOW_FIELDS)}
        window = {"kernel_size": spec.kernel, "stride": spec.stride, "pad": spec.pad}
        window["dilation"] = getattr(spec, "dilation", (1,))
        settings |= {name: v[0] if len(set(v)) == 1 else v for name, v in window.items()}
    return {name: _show(value) for name, value in settings.items()}


def _show(value: Any) -> str:
    """Six digits make 0.1 equal to the 0.10000000149 that a generated net has."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(_show, value))}]" if value else "unset"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


def _renamed(layer: Layer, trained: Layer) -> Finding:
    return Finding(
        f"{layer.title} was trained as {quoted(trained.name)}, so it will get no weights",
        layer.span,
        "renamed-layer",
        help=f"Caffe loads weights by layer name; name it {quoted(trained.name)}",
        fix=rename_layer(layer.message, trained.name),
        related=(Label(trained.span, "in the training net"),),
    )


def _resized(blob: Blob, trained: Blob, deploy: Graph, unfit: list[Layer]) -> Finding:
    message = (
        f"input {quoted(blob.name)} is {shape_text(blob.shape)}, "
        f"but the net was trained on {shape_text(trained.shape)}"
    )
    severity = None
    if unfit:
        message += f", so the weights of {unfit[0].title} will not load"
        severity = Severity.ERROR
    elif not any(map(_sees_whole_image, deploy.layers)):
        severity = Severity.NOTE
    related = (Label(trained.span, "in the training net"),)
    return Finding(message, blob.span, "changed-input-size", related=related, severity=severity)


def _sees_whole_image(layer: Layer) -> bool:
    if layer.type == "Pooling":
        return any(top.shape and top.shape[2:] == (1, 1) for top in layer.tops)
    return layer.type in ("InnerProduct", "PriorBox")


def _extra(layer: Layer) -> Finding:
    effect = "so it will get no weights" if layer.params else "and changes what later layers get"
    return Finding(f"{layer.title} is not in the training net, {effect}", layer.span, "extra-layer")


def _missing(trained: Layer, fed: Layer) -> Finding:
    return Finding(
        f"the training net has {trained.title} before {fed.title}, and this net does not",
        fed.message.where("bottom"),
        "missing-layer",
        help="add it, unless it has been folded into the weights",
        related=(Label(trained.span, "in the training net"),),
    )


def _rewired(rewiring: Rewiring) -> Finding:
    layer, bottom, origin, trained, trained_origin = rewiring
    return Finding(
        f"{layer.title} takes its input from {origin.title}, "
        f"but in training from {trained_origin.title}",
        layer.message.where("bottom", bottom),
        "changed-wiring",
        related=(Label(trained.message.where("bottom", bottom), "in the training net"),),
    )
