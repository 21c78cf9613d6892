"""Nets in the styles of the well-known ones, as plain data that every peer can build."""

import json
from collections.abc import Callable, Sequence
from typing import Any

Fields = dict[str, Any]

_BLOCKS = {
    "Convolution": "convolution_param",
    "Deconvolution": "convolution_param",
    "Im2col": "convolution_param",
    "InnerProduct": "inner_product_param",
    "BatchNorm": "batch_norm_param",
    "LSTM": "recurrent_param",
    "RNN": "recurrent_param",
}
_WEIGHTS = {"weight_filler": {"type": "xavier"}, "bias_filler": {"value": 0.01}}


class Model:
    """Builds a net layer by layer. Each method returns the name of the new top."""

    def __init__(self, *shape: int) -> None:
        self.inputs: dict[str, list[int]] = {"data": list(shape)}
        self.classes: dict[str, int] = {}  # The inputs that hold integers, with their bounds.
        self.layers: list[Fields] = []
        self.top = "data"

    @property
    def input_text(self) -> str:
        return "x".join(map(str, self.inputs["data"]))

    def add(self, type: str, *bottoms: str, in_place: bool = False, **fields: Any) -> str:
        name = f"{type.lower()}{len(self.layers)}"
        bottoms = bottoms or (self.top,)
        self.top = bottoms[0] if in_place else name
        layer = {"name": name, "type": type, "bottom": list(bottoms), "top": [self.top]}
        self.layers.append({**layer, "fields": fields})
        return self.top

    def input(self, name: str, *shape: int, classes: int = 0) -> str:
        self.inputs[name] = list(shape)
        if classes:
            self.classes[name] = classes
        return name

    def conv(self, outputs: int, kernel: int, *bottom: str, relu: bool = True, **more: Any) -> str:
        fields = {"num_output": outputs, "kernel_size": kernel, "pad": kernel // 2, **more}
        self.add("Convolution", *bottom, **fields, **_WEIGHTS)
        return self.relu() if relu else self.top

    def normed(
        self, outputs: int, kernel: int, *bottom: str, relu: bool = True, **more: Any
    ) -> str:
        self.conv(outputs, kernel, *bottom, relu=False, bias_term=False, **more)
        self.add("BatchNorm", in_place=True)
        self.add("Scale", in_place=True, bias_term=True)
        return self.relu() if relu else self.top

    def relu(self) -> str:
        return self.add("ReLU", in_place=True)

    def pool(self, method: str, kernel: int, stride: int, *bottom: str, pad: int = 0) -> str:
        return self.add("Pooling", *bottom, pool=method, kernel_size=kernel, stride=stride, pad=pad)

    def dense(self, outputs: int, *, relu: bool = False, dropout: bool = False, **more: Any) -> str:
        self.add("InnerProduct", num_output=outputs, **_WEIGHTS, **more)
        if relu:
            self.relu()
        return self.add("Dropout", in_place=True) if dropout else self.top

    def classify(self, classes: int, *, pooled: bool = False) -> "Model":
        if pooled:
            self.add("Pooling", pool="AVE", global_pooling=True)
        self.dense(classes)
        return self.score(classes, self.inputs["data"][0])

    def score(self, classes: int, *label_shape: int, **fields: Any) -> "Model":
        label = self.input("label", *label_shape, classes=classes)
        self.add("SoftmaxWithLoss", self.top, label, **fields)
        return self

    def deployed(self) -> "Model":
        """With probabilities in place of the loss."""
        loss = self.layers.pop()
        del self.inputs["label"], self.classes["label"]
        self.add("Softmax", loss["bottom"][0], **loss["fields"])
        return self

    def prototxt(self, *, inputs: bool = True) -> str:
        declared = [
            {"name": name, "type": "Input", "top": [name], "input_param": {"shape": {"dim": shape}}}
            for name, shape in self.inputs.items()
        ]
        layers = [*(declared if inputs else ()), *map(_as_message, self.layers)]
        return "".join(f"layer {{ {text_format(layer)} }}\n" for layer in layers)


def _as_message(layer: Fields) -> Fields:
    message = dict(layer)
    if fields := message.pop("fields"):
        stem = layer["type"].lower().removesuffix("withloss")
        message[_BLOCKS.get(layer["type"], f"{stem}_param")] = fields
    return message


def text_format(message: Fields) -> str:
    def entry(name: str, value: Any) -> str:
        if isinstance(value, dict):
            return f"{name} {{ {text_format(value)} }}"
        is_enum = isinstance(value, str) and value.isupper() and name != "type"
        return f"{name}: {value if is_enum else json.dumps(value)}"

    return " ".join(
        entry(name, item)
        for name, value in message.items()
        for item in (value if isinstance(value, list) else [value])
    )


def lenet(batch: int) -> Model:
    net = Model(batch, 1, 28, 28)
    for outputs in (20, 50):
        net.conv(outputs, 5, pad=0, relu=False)
        net.pool("MAX", 2, 2)
    net.dense(500, relu=True)
    return net.classify(10)


def cifar(batch: int, *, full: bool = False) -> Model:
    net = Model(batch, 3, 32, 32)
    net.conv(32, 5, relu=False)
    net.pool("MAX", 3, 2)
    net.relu()
    for outputs in (32, 64):
        if full:
            net.add("LRN", local_size=3, alpha=5e-5, norm_region="WITHIN_CHANNEL")
        net.conv(outputs, 5)
        net.pool("AVE", 3, 2)
    if not full:
        net.dense(64)
    return net.classify(10)


def alexnet(batch: int) -> Model:
    net = Model(batch, 3, 227, 227)
    for outputs, kernel, more in ((96, 11, {"stride": 4, "pad": 0}), (256, 5, {"group": 2})):
        net.conv(outputs, kernel, **more)
        net.add("LRN", alpha=1e-4)
        net.pool("MAX", 3, 2)
    for outputs, group in ((384, 1), (384, 2), (256, 2)):
        net.conv(outputs, 3, group=group)
    net.pool("MAX", 3, 2)
    for _ in range(2):
        net.dense(4096, relu=True, dropout=True)
    return net.classify(1000)


def _vgg_stages(net: Model, widths: Sequence[int], depths: Sequence[int]) -> list[str]:
    tops = []
    for outputs, depth in zip(widths, depths, strict=True):
        for _ in range(depth):
            net.conv(outputs, 3)
        tops.append(net.pool("MAX", 2, 2))
    return tops


def vgg(batch: int, size: int) -> Model:
    net = Model(batch, 3, size, size)
    _vgg_stages(net, (64, 128, 256, 512, 512), (2, 2, 3, 3, 3))
    net.dense(1024, relu=True, dropout=True)
    return net.classify(100)


def resnet(batch: int, size: int, *, bottleneck: bool) -> Model:
    net = Model(batch, 3, size, size)
    net.normed(64, 7, stride=2)
    net.pool("MAX", 3, 2)
    for stage, blocks in enumerate((3, 4, 6, 3) if bottleneck else (2, 2, 2, 2)):
        width = 64 << stage
        for block in range(blocks):
            entry, stride = net.top, 2 if stage and not block else 1
            outputs = 4 * width if bottleneck else width
            projects = not block and (bottleneck or stage)
            shortcut = net.normed(outputs, 1, stride=stride, relu=False) if projects else entry
            net.normed(width, 1 if bottleneck else 3, entry, stride=stride)
            if bottleneck:
                net.normed(width, 3)
            net.add("Eltwise", shortcut, net.normed(outputs, 1 if bottleneck else 3, relu=False))
            net.relu()
    return net.classify(1000, pooled=True)


def inception(batch: int) -> Model:
    net = Model(batch, 3, 224, 224)
    net.conv(64, 7, stride=2)
    net.pool("MAX", 3, 2)
    net.add("LRN", alpha=1e-4)
    net.conv(64, 1)
    net.conv(192, 3)
    net.add("LRN", alpha=1e-4)
    for stage in ((32, 56), (64, 64, 72, 72, 96), (112, 128)):
        net.pool("MAX", 3, 2)
        for unit in stage:
            entry = net.top
            branches = [net.conv(2 * unit, 1, entry)]
            for narrow, outputs, kernel in ((2 * unit, 4 * unit, 3), (unit // 2, unit, 5)):
                branches.append(net.conv(outputs, kernel, net.conv(narrow, 1, entry)))
            branches.append(net.conv(unit, 1, net.pool("MAX", 3, 1, entry, pad=1)))
            net.add("Concat", *branches)
    return net.classify(1000, pooled=True)


def mobilenet(batch: int, size: int) -> Model:
    net = Model(batch, 3, size, size)
    net.normed(channels := 32, 3, stride=2)
    for outputs in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        net.normed(channels, 3, group=channels, stride=2 if outputs > channels >= 64 else 1)
        net.normed(channels := outputs, 1)
    return net.classify(1000, pooled=True)


def fcn(batch: int, size: int) -> Model:
    net = Model(batch, 3, size, size)
    *_, skip, _ = _vgg_stages(net, (32, 64, 128, 256), (2, 2, 3, 3))
    net.conv(512, 3, dilation=2, pad=2)
    net.conv(512, 1)
    net.conv(21, 1, relu=False)
    upsample = {"num_output": 21, "bias_term": False, "weight_filler": {"type": "xavier"}}
    coarse = net.add("Deconvolution", kernel_size=4, stride=2, pad=1, **upsample)
    net.add("Eltwise", coarse, net.conv(21, 1, skip, relu=False))
    net.add("Deconvolution", kernel_size=16, stride=8, **upsample)
    net.add("Crop", net.top, "data", offset=4)
    return net.score(21, batch, size, size)


def odd(batch: int) -> Model:
    """No size is a power of two, and nothing divides evenly."""
    net = Model(batch, 5, 67, 45)
    net.conv(27, 5, stride=2)
    net.conv(43, 3, pad=0)
    net.pool("MAX", 3, 2)
    net.normed(70, 3)
    net.conv(75, 4, group=5)
    net.pool("AVE", 2, 2)
    net.dense(123, relu=True)
    return net.classify(17)


def lstm(batch: int, steps: int = 32) -> Model:
    net = Model(steps, batch)
    net.classes["data"] = 500
    net.add("Embed", input_dim=500, num_output=128, **_WEIGHTS)
    continues = net.input("cont", steps, batch, classes=2)
    for _ in range(2):
        net.add("LSTM", net.top, continues, num_output=256, **_WEIGHTS)
    net.dense(500, axis=2)
    return net.score(500, steps, batch, axis=2)


TRAINING: dict[str, Callable[[], Model]] = {
    "lenet": lambda: lenet(64),
    "cifar-quick": lambda: cifar(100),
    "cifar-full": lambda: cifar(100, full=True),
    "alexnet": lambda: alexnet(32),
    "vgg": lambda: vgg(16, 64),
    "resnet-18": lambda: resnet(16, 112, bottleneck=False),
    "resnet-50": lambda: resnet(8, 128, bottleneck=True),
    "inception": lambda: inception(8),
    "mobilenet": lambda: mobilenet(16, 128),
    "fcn": lambda: fcn(1, 256),
    "odd": lambda: odd(37),
    "lstm": lambda: lstm(32),
}

INFERENCE: dict[str, Callable[[int], Model]] = {
    "alexnet": alexnet,
    "vgg": lambda batch: vgg(batch, 96),
    "resnet-50": lambda batch: resnet(batch, 160, bottleneck=True),
    "inception": inception,
    "mobilenet": lambda batch: mobilenet(batch, 224),
}
