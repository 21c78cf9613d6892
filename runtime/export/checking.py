"""Running a written model in onnxruntime, against the runtime."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from protolint.errors import ProtolintError
from protolint.extras import require
from protolint.graph.model import Blob, Graph
from protolint.wording import quoted

from ..arrays import Array
from ..deploy.pruning import input_blobs
from ..net import Net
from .model import Model
from .samples import sample
from .sizes import Shapes
from .writing import onnx

TOLERANCE = 1e-4  # As a share of a blob's largest value.

# Their tops can agree although their bottoms do not: noise may hold no object to detect.
_HIDING = ("ArgMax", "DetectionOutput", "Sigmoid", "Softmax", "TanH", "Threshold")


class Difference(NamedTuple):
    share: float  # Of the blob's largest value.
    amount: float
    blob: str

    def __str__(self) -> str:
        if self.share == np.inf:
            return f"{quoted(self.blob)} has another shape, or other values that are not finite"
        return f"{self.amount:.2g} in {quoted(self.blob)} ({self.share:.2g} of its largest value)"


class Agreement(NamedTuple):
    overall: Difference
    by_layer: Difference | None = None  # Looked at only if `overall` is too large.


def onnxruntime() -> Any:
    return require("onnxruntime", "checking the export")


def watched_names(graph: Graph, outputs: Collection[str]) -> list[str]:
    """The outputs, and the blobs that their last layers might hide a fault in."""
    producers = [graph.latest[name].producer for name in outputs]
    hidden = [b for layer in producers if layer and layer.type in _HIDING for b in layer.bottoms]
    hidden = [b for b in hidden if graph.latest[b.name] is b and b.producer and b.producer.bottoms]
    return list(dict.fromkeys([*outputs, *(blob.name for blob in hidden)]))


def check(
    path: Path, model: Model, net: Net, trials: list[Shapes], reload: Callable[[], Net]
) -> Agreement:
    """`net` keeps the watched blobs, and `reload` gives one that keeps them all."""
    names = watched_names(model.graph, [blob.name for blob in model.outputs])
    watched = [model.graph.latest[name] for name in names]
    run = _session(path, model, watched)
    overall, by_layer = [], []
    for shapes in trials:
        inputs = _sample_inputs(net, shapes)
        theirs, ours = run(inputs), net.forward(names, None, None, **inputs)
        overall.append(max(_difference(b, ours[b.name], theirs[b]) for b in watched))
        if overall[-1].share > TOLERANCE:
            everything = _session(path, model, list(model.tensors))(inputs)
            by_layer.append(_check_each_layer(model, reload(), shapes, everything))
    return Agreement(max(overall), max(by_layer, default=None))


def _check_each_layer(
    model: Model, net: Net, shapes: Shapes, theirs: dict[Blob, Array]
) -> Difference:
    """Give each layer onnxruntime's bottoms, so that rounding cannot build up or break a tie."""
    _reshape(net, shapes)
    differences = []
    for layer, node in zip(net.layers, model.graph.layers, strict=True):
        if node.type == "Input":
            continue
        for blob in node.bottoms:
            net.blobs[blob.name].data = theirs[blob]
        net._forward(layer.index, layer.index)
        for blob in node.tops:
            differences.append(_difference(blob, net.blobs[blob.name].data, theirs[blob]))
            if differences[-1].share > TOLERANCE:
                raise layer.error(f"gives other values in onnxruntime: {differences[-1]}")
    return max(differences)


def _session(
    path: Path, model: Model, blobs: list[Blob]
) -> Callable[[dict[str, Array]], dict[Blob, Array]]:
    """A function that runs the written model, with these blobs as further outputs."""
    runtime = onnxruntime()
    if extra := [blob for blob in blobs if blob not in model.outputs]:
        proto = onnx().load_model(path, "protobuf", load_external_data=False)
        for blob in extra:
            proto.graph.output.add(name=model.name(blob))
        path = path.with_name(f"{path.name}.watched")
        path.write_bytes(proto.SerializeToString())
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # A failure is an exception too.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # We run next.
    session = _guarded(
        lambda: runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    )

    def run(inputs: dict[str, Array]) -> dict[Blob, Array]:
        feeds = {model.name(blob): inputs[blob.name] for blob in model.inputs}
        arrays = _guarded(lambda: session.run([model.name(blob) for blob in blobs], feeds))
        return dict(zip(blobs, arrays, strict=True))

    return run


def _guarded(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception as error:  # Its exceptions share no other base. Nodes bear layers' names.
        raise ProtolintError(f"onnxruntime cannot run the model: {error}") from None


def _reshape(net: Net, shapes: Shapes) -> None:
    for name, shape in shapes.items():
        net.blobs[name].reshape(*shape)
    net.reshape()


def _sample_inputs(net: Net, shapes: Shapes) -> dict[str, Array]:
    _reshape(net, shapes)
    blobs = {b: s for x in net.layers for b, s in zip(x.node.tops, x.top_shapes, strict=False)}
    random = np.random.default_rng(0)
    return {blob.name: sample(blob, blobs, random) for blob in input_blobs(net.graph)}


def _difference(blob: Blob, ours: Array, theirs: Array) -> Difference:
    if ours.shape == theirs.shape and blob.producer and blob.producer.type == "DetectionOutput":
        ours, theirs = map(_in_order_of_place, (ours, theirs))
    finite = np.isfinite(ours)
    if ours.shape != theirs.shape or (finite != np.isfinite(theirs)).any():
        return Difference(np.inf, np.inf, blob.name)
    ours, theirs = ours[finite], theirs[finite]
    amount = float(np.abs(ours.astype(float) - theirs).max(initial=0))
    largest = float(np.abs(ours[ours > np.finfo(np.float32).min]).max(initial=0))
    return Difference(amount / max(largest, 1e-20), amount, blob.name)


def _in_order_of_place(detections: Array) -> Array:
    """Their own order is by score, in which rounding swaps neighbours."""
    rows = detections.reshape(-1, 7)
    places = rows[:, 3:] @ np.sqrt([2, 3, 5, 7])  # Unlike any one edge, this is rarely equal.
    return rows[np.lexsort((places, rows[:, 1], rows[:, 0]))]
