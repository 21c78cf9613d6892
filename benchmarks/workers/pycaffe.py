"""Measures Caffe or protolint, through the same calls."""

import sys
from importlib import import_module
from typing import Any

from common import draw_inputs, median_ms, peak_mb, restart_peak, serve

OURS = sys.argv[1] == "protolint"
caffe = import_module("protolint.runtime" if OURS else "caffe")
Net, get_solver = caffe.Net, caffe.get_solver


def measure(job: Any) -> Any:
    inputs = draw_inputs(job)
    restart_peak()
    before = peak_mb()
    options = dict(job["options"], threads=job["threads"]) if OURS else {}
    if job["task"] == "train":
        solver = get_solver(job["solver"], **options)
        net = solver.net
    else:
        net = Net(job["net"], caffe.TRAIN if job["task"] == "layer" else caffe.TEST, **options)
    if job["task"] == "forward":
        set_weights(net, job["weights"])
    last = len(net.layers) - 1

    def step() -> None:
        for name, values in inputs.items():
            net.blobs[name].data[...] = values
        solver.step(1) if job["task"] == "train" else net.forward()

    def both_passes() -> None:
        net._forward(0, last)
        if job["backward"]:
            net._backward(last, 0)

    if job["task"] == "layer":
        step()
        for name in net.outputs:
            net.blobs[name].diff[...] = 1
    milliseconds = median_ms(both_passes if job["task"] == "layer" else step, job["seconds"])
    return {"ms": milliseconds, "mb": peak_mb() - before}


def set_weights(net: Any, path: Any) -> None:
    """BatchNorm gets a variance of 1, or its outputs would overflow."""
    for layer in net.layers:
        if layer.type == "BatchNorm":
            layer.blobs[1].data[...] = layer.blobs[2].data[...] = 1
    if path:
        net.save(path) if OURS else net.copy_from(path)


serve(measure)
