"""Measures a training step in eager PyTorch, in the better of its two layouts."""

from functools import partial
from typing import Any

import torch
from common import draw_inputs, median_ms, serve
from torch import nn
from torch.nn import functional


def operation(kind: str, fields: Any) -> Any:
    """What a PyTorch user would write for a Caffe layer."""
    window = {"stride": fields.get("stride", 1), "padding": fields.get("pad", 0)}
    if kind in ("Convolution", "Deconvolution"):
        module = nn.LazyConv2d if kind == "Convolution" else nn.LazyConvTranspose2d
        return module(
            fields["num_output"],
            fields["kernel_size"],
            dilation=fields.get("dilation", 1),
            groups=fields.get("group", 1),
            bias=fields.get("bias_term", True),
            **window,
        )
    if kind == "Pooling" and fields.get("global_pooling"):
        return nn.AdaptiveAvgPool2d(1)
    if kind == "Pooling":
        module = nn.MaxPool2d if fields["pool"] == "MAX" else nn.AvgPool2d
        return module(fields["kernel_size"], ceil_mode=True, **window)
    if kind == "LRN" and "norm_region" in fields:
        return partial(within_channel, size=fields["local_size"], alpha=fields["alpha"])
    if kind == "LRN":
        return nn.LocalResponseNorm(5, fields["alpha"])
    if kind == "InnerProduct":
        return nn.Sequential(nn.Flatten(), nn.LazyLinear(fields["num_output"]))
    if kind == "Crop":
        start = fields["offset"]
        return lambda x, like: x[..., start : start + like.shape[2], start : start + like.shape[3]]
    return {
        "BatchNorm": nn.LazyBatchNorm2d(),  # With the Scale that follows it.
        "Scale": nn.Identity(),
        "ReLU": nn.ReLU(inplace=True),
        "Dropout": nn.Dropout(),
        "Eltwise": torch.add,
        "Concat": lambda *bottoms: torch.cat(bottoms, 1),
        "SoftmaxWithLoss": lambda x, label: functional.cross_entropy(x, label.long()),
    }[kind]


def within_channel(x: Any, size: int, alpha: float) -> Any:
    return x * (1 + alpha * functional.avg_pool2d(x * x, size, 1, size // 2)) ** -0.75


def time_step(job: Any, layout: Any) -> float:
    operations = [operation(layer["type"], layer["fields"]) for layer in job["layers"]]
    modules = nn.ModuleList(module for module in operations if isinstance(module, nn.Module))
    inputs = {name: torch.from_numpy(values) for name, values in draw_inputs(job).items()}

    def loss() -> Any:
        blobs = {**inputs, "data": inputs["data"].clone(memory_format=layout)}
        for layer, call in zip(job["layers"], operations, strict=True):
            blobs[layer["top"][0]] = call(*(blobs[name] for name in layer["bottom"]))
        return blobs[job["top"]]

    loss()  # The lazy modules learn their shapes.
    modules.to(memory_format=layout)
    optimizer = torch.optim.SGD(modules.parameters(), 1e-4, momentum=0.9, weight_decay=5e-4)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return median_ms(step, job["seconds"])


def measure(job: Any) -> Any:
    if any(layer["type"] == "LSTM" for layer in job["layers"]):
        return {}  # Its LSTM cannot restart a sequence in mid-batch, as Caffe's does.
    torch.set_num_threads(job["threads"])
    layouts = torch.contiguous_format, torch.channels_last
    return {"ms": min(time_step(job, layout) for layout in layouts)}


serve(measure)
