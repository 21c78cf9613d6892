"""Each layer type, forward and backward, on a small and a large input."""

from collections.abc import Iterator
from typing import Any

from benchmarks.harness import Bench, Comparison
from benchmarks.nets import Model

_SIZES = {"small": (4, 16, 14, 14), "large": (16, 64, 56, 56)}
_COPIES = 20  # Of a small layer in one net, which then share what a pass costs by itself.
_FILLED = {"weight_filler": {"type": "xavier"}}

# Types that take one image, by the name of the row.
_UNARY: dict[str, dict[str, Any]] = {
    "Convolution 3x3": {"num_output": 64, "kernel_size": 3, "pad": 1, **_FILLED},
    "Convolution 3x3/2": {"num_output": 64, "kernel_size": 3, "stride": 2, **_FILLED},
    "Convolution 1x1": {"num_output": 64, "kernel_size": 1, **_FILLED},
    "Deconvolution": {"num_output": 16, "kernel_size": 4, "stride": 2, **_FILLED},
    "Im2col": {"kernel_size": 3, "stride": 2},
    "InnerProduct": {"num_output": 64, **_FILLED},
    "Pooling MAX": {"pool": "MAX", "kernel_size": 3, "stride": 2},
    "Pooling AVE": {"pool": "AVE", "kernel_size": 3, "stride": 2},
    "LRN across": {},
    "LRN within": {"norm_region": "WITHIN_CHANNEL"},
    "Scale": {"bias_term": True},
    "Power": {"power": 2, "scale": 0.5},
    "Reshape": {"shape": {"dim": [0, -1]}},
    "SPP": {"pyramid_height": 3},
    "Tile": {"tiles": 2},
    "Reduction": {"axis": 2},
    "ArgMax": {"axis": 1},
    **{
        kind: {}
        for kind in [
            "AbsVal",
            "BatchNorm",
            "Bias",
            "BNLL",
            "Dropout",
            "ELU",
            "Exp",
            "Flatten",
            "Log",
            "MVN",
            "PReLU",
            "ReLU",
            "Sigmoid",
            "Slice",
            "Softmax",
            "Split",
            "TanH",
            "Threshold",
        ]
    },
}
_NO_BACKWARD = (
    "Accuracy",
    "ArgMax",
    "BatchReindex",
    "Embed",
    "Filter",
    "InfogainLoss",
    "Threshold",
)  # In Caffe, when forced.


def _cases(shape: tuple[int, int, int, int]) -> Iterator[tuple[str, Model]]:
    batch, channels, height, width = shape
    rows = batch * height

    def model(kind: str, first: tuple[int, ...], *others: tuple[int, ...], **fields: Any) -> Model:
        """A bottom of rank 1 or 3 holds small integers."""
        net = Model(*first)
        names = [
            net.input(f"input{index}", *other, classes=2 * (len(other) in (1, 3)))
            for index, other in enumerate(others)
        ]
        net.add(kind, "data", *names, **fields)
        return net

    for name, fields in _UNARY.items():
        net = model(name.split()[0], shape, **fields)
        if name in ("Slice", "Split"):
            net.layers[0]["top"].append("second")
        yield name, net
    for kind in ("Concat", "Eltwise", "EuclideanLoss", "SigmoidCrossEntropyLoss"):
        yield kind, model(kind, shape, shape)
    yield "Crop", model("Crop", shape, (batch, channels, height - 3, width - 3))
    for kind in ("SoftmaxWithLoss", "Accuracy"):
        yield kind, model(kind, shape, (batch, height, width))
    scores = (rows, channels * width // 4)
    for kind in ("HingeLoss", "MultinomialLogisticLoss"):
        yield kind, model(kind, scores, (rows,))
    yield "InfogainLoss", model("InfogainLoss", scores, (rows,), (1, 1, scores[1], scores[1]))
    yield "ContrastiveLoss", model("ContrastiveLoss", scores, scores, (rows,))
    for kind in ("BatchReindex", "Filter"):
        yield kind, model(kind, shape, (batch,))
    net = model("Embed", (rows * 8,), input_dim=1000, num_output=4 * channels, **_FILLED)
    net.classes["data"] = 1000
    yield "Embed", net
    for kind in ("RNN", "LSTM"):
        net = model(
            kind, (height, batch, channels), (height, batch), num_output=channels, **_FILLED
        )
        net.classes["input0"] = 2
        yield kind, net


def _side_by_side(model: Model, copies: int) -> Model:
    """Each copy of the layer has inputs of its own."""
    net = Model()
    net.inputs.clear()
    for copy in range(copies):
        for name, shape in model.inputs.items():
            net.input(f"{name}/{copy}", *shape, classes=model.classes.get(name, 0))
        for layer in model.layers:
            blobs = {side: [f"{name}/{copy}" for name in layer[side]] for side in ("bottom", "top")}
            net.layers.append({**layer, **blobs, "name": f"{layer['name']}/{copy}"})
    return net


def run(bench: Bench) -> None:
    with bench.workers("Caffe") as workers:
        for size, copies in ("small", 1), ("small", _COPIES), ("large", 1):
            shape, among = _SIZES[size], f"one of {copies}" if copies > 1 else "alone"
            heading = f"Layer, {size}, {among}: {Model(*shape).input_text}"
            table = Comparison(heading, "ms", list(workers))
            for name, model in _cases(shape):
                kind = name.split()[0]
                if bench.wants(kind):
                    options = {"seconds": bench.seconds / 3, "backward": kind not in _NO_BACKWARD}
                    job = bench.job(_side_by_side(model, copies), "layer", **options)
                    table.add(
                        name, {peer: w.ask(job)["ms"] / copies for peer, w in workers.items()}
                    )
            table.add_mean()
