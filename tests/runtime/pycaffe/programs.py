"""Programs for pycaffe's interface, which real Caffe ran to make `recorded.json`.

    $CAFFE_PREFIX/bin/python tests/runtime/pycaffe/programs.py

Each takes the `caffe` module and returns text or numbers. They must stay valid Python 3.6.
"""

import json
import os
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

RECORDING = Path(__file__).with_name("recorded.json")


def image(height, width, channels):
    return np.random.RandomState(height).rand(height, width, channels).astype(np.float32)


def named_net(caffe):
    layers, net = caffe.layers, caffe.NetSpec()
    net.data, net.label = layers.DummyData(
        shape=[{"dim": [2, 1, 8, 8]}, {"dim": [2]}], transform_param={"scale": 0.5}, ntop=2
    )
    net.conv = layers.Convolution(net.data, kernel_size=3, num_output=2, param=[{"lr_mult": 2}])
    net.relu = layers.ReLU(net.conv, in_place=True)
    unnamed = layers.Pooling(net.relu, pool=caffe.params.Pooling.AVE, kernel_size=2)
    net["fc/1"] = layers.InnerProduct(unnamed, num_output=3, weight_filler={"type": "xavier"})
    net.loss = layers.SoftmaxWithLoss(
        net["fc/1"], net.label, loss_weight=2, include={"phase": caffe.TRAIN}, name="renamed"
    )
    net.quiet = layers.Silence(layers.TanH(net.data), layers.TanH(unnamed), ntop=0)
    return str(net.to_proto())


def anonymous_net(caffe):
    layers = caffe.layers
    left, right = layers.Slice(layers.Input(shape={"dim": [1, 2]}), ntop=2, axis=1)
    return str(layers.Eltwise(layers.ReLU(right, in_place=True), left, coeff=[1, 2]).to_proto())


def messages(caffe):
    io, values = caffe.io, np.arange(6).reshape(1, 2, 3)
    vector = io.arraylist_to_blobprotovector_str([values, values[0]])
    datums = [io.array_to_datum(values.astype(np.uint8), 3), io.array_to_datum(values / 2)]
    return str(io.array_to_blobproto(values, -values)) + vector.hex() + "".join(map(str, datums))


def enlarged(caffe):
    return [
        caffe.io.resize_image(image(3, 4, channels), (5, 7), order)[..., 0]
        for channels, order in ((1, 1), (3, 1), (2, 1), (3, 0))
    ]


def crops(caffe):
    return caffe.io.oversample([image(5, 6, 1)], (2, 3))


def preprocessed(caffe):
    transformer = caffe.io.Transformer({"data": (1, 3, 4, 5)})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_channel_swap("data", (2, 0, 1))
    transformer.set_raw_scale("data", 255)
    transformer.set_mean("data", np.array([10.0, 20.0, 30.0]))
    transformer.set_input_scale("data", 0.01)
    ready = transformer.preprocess("data", image(3, 3, 3))
    return np.concatenate([ready.ravel(), transformer.deprocess("data", ready).ravel()])


def classifier(caffe):
    with tempfile.TemporaryDirectory() as folder:
        model, weights = str(Path(folder, "net.prototxt")), str(Path(folder, "net.caffemodel"))
        Path(model).write_text(
            """input: "data" input_dim: [4, 3, 4, 4]
            layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
                    inner_product_param { num_output: 2 } }"""
        )
        net = caffe.Net(model, caffe.TEST)
        net.params["fc"][0].data[...] = image(2, 48, 1)[..., 0]
        net.save(weights)
        return caffe.Classifier(
            model, weights, (6, 7), np.array([1, 2, 3]), raw_scale=4, channel_swap=(2, 1, 0)
        )


def classified(caffe):
    """Without oversampling, which fails in Caffe 1.0 on Python 3."""
    return classifier(caffe).predict([image(6, 7, 3), image(5, 5, 3)], oversample=False)


def aligned(caffe):
    """FCN's skip connection, with another padding on each axis."""
    layers, crop = caffe.layers, import_module(caffe.__name__ + ".coord_map").crop

    def doubled(top):
        return layers.Deconvolution(top, convolution_param={"kernel_size": 4, "stride": 2})

    data = layers.Input(shape={"dim": [1, 1, 32, 32]})
    conv = layers.ReLU(layers.Convolution(data, kernel_size=3, pad=[20, 12]), in_place=True)
    fine = layers.Pooling(conv, kernel_size=2, stride=2)
    coarse = layers.Pooling(fine, kernel_size=2, stride=2)
    scores = doubled(layers.Convolution(coarse, kernel_size=2, dilation=2))
    fused = layers.Eltwise(scores, crop(layers.Convolution(fine, kernel_size=1), scores))
    return str(crop(doubled(fused), data).to_proto())


PROGRAMS = [named_net, anonymous_net, messages, enlarged, crops, preprocessed, classified, aligned]

if __name__ == "__main__":
    os.environ["GLOG_minloglevel"] = "2"  # noqa: SIM112
    import caffe

    # Master asks for this border; 1.0 takes whatever scikit-image defaults to.
    caffe.io.resize = partial(caffe.io.resize, mode="constant")
    results = {program.__name__: program(caffe) for program in PROGRAMS}
    RECORDING.write_text(json.dumps(results, default=lambda a: a.astype(float).round(6).tolist()))
