"""Nets with random weights, and running their exports apart from the command's own check."""

import numpy as np
import onnxruntime

import protolint.runtime as caffe
from protolint.cli import main
from tests.helpers import layer


def randomize(net, seed=0):
    """Weights under which values keep their size through a deep net."""
    random = np.random.default_rng(seed)
    for each in net.layers:
        for param, slot in zip(each.params, each.spec.params, strict=False):
            values = random.standard_normal(param.shape, np.float32)
            if slot.role in ("variance", "factor", "scale"):
                values = random.uniform(0.7, 1.1, param.shape)
            elif "weight" in slot.role and len(param.shape) > 1:
                values *= (1.5 * param.shape[0] / param.count) ** 0.5
            else:
                values *= 0.1
            param.assign(values)


def write_net(folder, text, name="net"):
    """The net, and the arguments that name it and its random weights."""
    model, weights = folder / f"{name}.prototxt", folder / f"{name}.caffemodel"
    model.write_bytes(text.encode("utf-8", "surrogateescape"))
    net = caffe.Net(model, caffe.TEST)
    randomize(net)
    net.save(weights)
    return net, [str(model), "--weights", str(weights)]


def export(folder, text, *flags):
    """The net, and a session of its export."""
    net, arguments = write_net(folder, text)
    assert main(["export", *arguments, "-o", str(folder / "net.onnx"), *flags]) == 0
    return net, onnxruntime.InferenceSession(folder / "net.onnx")


def run(session, **inputs):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def forward(net, **inputs):
    for name, array in inputs.items():
        net.blobs[name].reshape(*array.shape)
    return net.forward(**inputs)


def source(name="data", *dims):
    shape = " ".join(f"dim: {dim}" for dim in dims or (1, 3, 9, 11))
    return layer("Input", "", name, f"input_param {{ shape {{ {shape} }} }}")


def conv(bottom, top, outputs, fields="kernel_size: 3 pad: 1", name=None):
    block = f"convolution_param {{ num_output: {outputs} {fields} }}"
    return layer("Convolution", bottom, top, block, name)


def dense(bottom, top, outputs):
    return layer("InnerProduct", bottom, top, f"inner_product_param {{ num_output: {outputs} }}")


def detector(fields="", sets=1, prior="", classes=3):
    """A small SSD on two feature maps."""
    text, below = source("data", 1, 3, 24, 30), "data"
    for map in "ab":
        text += conv(below, map, 4, "kernel_size: 3 stride: 2")
        for head, each in (("loc", 4 * sets), ("conf", classes)):
            top = f"{map}_{head}"
            text += conv(map, top, 4 * each * (2 if "offset_h" in prior else 1))
            text += layer("Permute", top, f"{top}_last", "permute_param { order: [0, 2, 3, 1] }")
            text += layer("Flatten", f"{top}_last", f"{top}_flat")
        boxes = f"min_size: 6 max_size: 11 aspect_ratio: 2 variance: [.1, .1, .2, .2] {prior}"
        text += layer("PriorBox", f"{map} data", f"{map}_priors", f"prior_box_param {{ {boxes} }}")
        below = map
    shape = f"reshape_param {{ shape {{ dim: [0, -1, {classes}] }} }}"
    fields = fields or "code_type: CENTER_SIZE keep_top_k: 20 nms_param { top_k: 50 }"
    return (
        text
        + layer("Concat", "a_loc_flat b_loc_flat", "loc")
        + layer("Concat", "a_conf_flat b_conf_flat", "conf")
        + layer("Concat", "a_priors b_priors", "priors", "concat_param { axis: 2 }")
        + layer("Reshape", "conf", "rows", shape)
        + layer("Softmax", "rows", "prob", "softmax_param { axis: 2 }")
        + layer("Flatten", "prob", "scores")
        + layer(
            "DetectionOutput",
            "loc scores priors",
            "boxes",
            f"detection_output_param {{ num_classes: {classes} {fields} }}",
        )
    )
