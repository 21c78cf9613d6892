"""Whole random nets: fan-out, in-place chains, shared and frozen weights, several losses."""

import math
from typing import NamedTuple


class Map(NamedTuple):
    """A feature map under construction."""

    blob: str
    channels: int
    height: int
    width: int
    # Whether a layer may overwrite it: no other layer reads it, and no backward pass needs it.
    free: bool = False

    @property
    def side(self):
        return min(self.height, self.width)


def multipliers(net, count):
    if net.chance(0.7):
        return None
    return [{"lr_mult": net.maybe(0, 2), "decay_mult": net.maybe(0, 3)} for _ in range(count)]


def convolve(net, x, channels=None, stride=1, shrink=False, group=1, **fields):
    channels = channels or net.choice([2, 4, 6, 8, 16, 24])
    kernel = net.choice([1, 3, 3, 3, 5])
    pad = 0 if shrink and x.side >= kernel + 2 else kernel // 2
    if group == 1 and x.channels % 2 == channels % 2 == 0 and net.chance(0.15):
        group = 2
    bias = net.chance(0.8)
    param = {"num_output": channels, "kernel_size": kernel, "pad": pad, "stride": stride}
    param |= {"group": group, "bias_term": bias}
    fields.setdefault("param", multipliers(net, 1 + bias))
    blob = net.add("Convolution", x.blob, convolution_param=param, **fields)
    sides = ((side + 2 * pad - kernel) // stride + 1 for side in (x.height, x.width))
    return Map(blob, channels, *sides, free=True)


def apply(net, x, type, leaves_free=False, **fields):
    """A layer that keeps the shape, in place where Caffe computes that correctly."""
    tops = [x.blob] if x.free and net.chance(0.75) else 1
    return x._replace(blob=net.add(type, x.blob, tops, **fields), free=leaves_free)


def activate(net, x):
    if net.chance(0.35) and x.side > 1:
        fields = {"use_global_stats": net.choice([None, None, None, True, False])}
        x = apply(net, x, "BatchNorm", True, batch_norm_param=fields)
        if net.chance(0.8):
            bias = net.chance(0.8)
            fields = {"scale_param": {"bias_term": bias}, "param": multipliers(net, 1 + bias)}
            x = apply(net, x, "Scale", True, **fields)
    elif net.chance(0.1):
        x = apply(net, x, net.choice(["Bias", "Scale"]), True)
    type = net.choice(["ReLU"] * 7 + ["PReLU", "ELU", "TanH", "Sigmoid", None])
    if type is None:
        return x
    x = apply(net, x, type, relu_param={"negative_slope": 0.1} if net.chance(0.15) else None)
    if type == "ReLU" and net.phase == "TEST" and net.chance(0.3):
        x = apply(net, x._replace(free=True), "Dropout")
    return x


def plain(net, x):
    return activate(net, convolve(net, x, stride=net.choice([1, 1, 1, 2]), shrink=net.chance(0.4)))


def pool(net, x):
    if x.side < 4:
        return x
    kernel = net.choice([2, 3])
    fields = {"pool": net.choice(["MAX", "MAX", "AVE"]), "kernel_size": kernel, "stride": 2}
    blob = net.add("Pooling", x.blob, pooling_param=fields)
    sides = (-((kernel - side) // 2) + 1 for side in (x.height, x.width))
    x = Map(blob, x.channels, *sides, free=True)
    return activate(net, x) if net.chance(0.3) else x


def normalize(net, x):
    fields = {"local_size": 3, "alpha": 0.1, "norm_region": net.maybe("WITHIN_CHANNEL")}
    return x._replace(blob=net.add("LRN", x.blob, lrn_param=fields), free=False)


def residual(net, x):
    branch = convolve(net, activate(net, convolve(net, x)), x.channels)
    if net.chance(0.5):
        branch = activate(net, branch)
    bottoms = net.sample([x.blob, branch.blob], 2)
    fields = {"eltwise_param": net.maybe({"coeff": [0.5, -1]}, {"operation": "PROD"})}
    if net.chance(0.1):
        fields["propagate_down"] = net.sample([True, False], 2)
    total = net.add("Eltwise", bottoms, **fields)
    return activate(net, x._replace(blob=total, free=not fields["eltwise_param"]))


def inception(net, x):
    branches = [activate(net, convolve(net, x)) for _ in range(net.randint(1, 3))]
    fields = {"pool": net.choice(["MAX", "AVE"]), "kernel_size": 3, "pad": 1}
    pooled = x._replace(blob=net.add("Pooling", x.blob, pooling_param=fields))
    branches.append(net.choice([x, pooled]))
    if branches[-1] is x:
        net.add("Silence", pooled.blob, 0)
    blob = net.add("Concat", [branch.blob for branch in branches])
    x = Map(blob, sum(branch.channels for branch in branches), x.height, x.width, free=True)
    return activate(net, x) if net.chance(0.3) else x


def separable(net, x):
    x = activate(net, convolve(net, x, x.channels, net.choice([1, 2]), group=x.channels))
    return activate(net, convolve(net, x))


def shared(net, x):
    """Two convolutions with the same weights, one after the other."""
    names = [{"name": f"{role}{len(net.layers)}"} for role in ("weights", "bias")]
    fields = {"num_output": x.channels, "kernel_size": 3, "pad": 1}
    for _ in range(2):
        blob = net.add("Convolution", x.blob, param=names, convolution_param=fields)
        x = activate(net, x._replace(blob=blob, free=True))
    return x


def maxout(net, x):
    x = convolve(net, x, 8)
    halves = net.add("Slice", x.blob, 2)
    blob = net.add("Eltwise", halves, eltwise_param={"operation": "MAX"})
    return x._replace(blob=blob, channels=4, free=False)


def excite(net, x):
    """Squeeze and excitation: a Scale whose factors are computed."""
    mean = net.add("Pooling", x.blob, pooling_param={"pool": "AVE", "global_pooling": True})
    gates = net.add("InnerProduct", mean, inner_product_param={"num_output": x.channels})
    net.add("Sigmoid", gates, [gates])
    return x._replace(blob=net.add("Scale", [x.blob, gates], scale_param={"axis": 0}), free=False)


def across_batch(net, x):
    """Doubles the batch and halves it again, so that samples meet."""
    both = net.add("Concat", [x.blob, net.add("TanH", x.blob)], concat_param={"axis": 0})
    y = activate(net, convolve(net, x._replace(blob=both)))
    halves = net.add("Slice", y.blob, 2, slice_param={"axis": 0})
    return y._replace(blob=net.add("Eltwise", halves), free=True)


def penalty(net, x):
    """A side loss on a blob that the trunk reads too."""
    fields = {"operation": net.choice(["SUMSQ", "MEAN"]), "axis": net.choice([0, 1])}
    net.add("Reduction", x.blob, reduction_param=fields, loss_weight=0.002)
    return x._replace(free=False)


def weighted_top(net, x):
    return convolve(net, x, loss_weight=0.003)._replace(free=False)


def classify(net, x):
    blob, classes = x.blob, net.randint(2, 7)
    if net.any_size or net.chance(0.3):
        fields = {"pool": net.choice(["AVE", "MAX"]), "global_pooling": True}
        blob = net.add("Pooling", blob, pooling_param=fields)
    if net.chance(0.2):
        blob = net.add("Flatten", blob)
    if net.chance(0.5):
        hidden = net.add("InnerProduct", blob, inner_product_param={"num_output": 12})
        blob = activate(net, Map(hidden, 12, 1, 1, free=True)).blob
    fields = {"num_output": classes, "transpose": net.maybe(True)}
    scores = net.add("InnerProduct", blob, inner_product_param=fields, param=multipliers(net, 2))
    type = net.choice(["SoftmaxWithLoss"] * 3 + ["HingeLoss", "EuclideanLoss"])
    if type == "EuclideanLoss":
        target = net.input([net.batch, classes])
    else:
        target = net.labels([net.batch], classes)
    weight = net.maybe(0.3)
    net.add(type, [scores, target], 1 if weight else net.choice([1, 0]), loss_weight=weight)
    if type == "SoftmaxWithLoss" and not net.force_backward and net.chance(0.5):
        net.add("Accuracy", [scores, target])
    return x._replace(free=False)


def segment(net, x, image):
    """Upsample, crop to the image and classify each pixel."""
    stride = max(-(-image.height // x.height), -(-image.width // x.width), 2)
    fields = {"num_output": 3, "kernel_size": 2 * stride, "stride": stride}
    scores = net.add("Deconvolution", x.blob, convolution_param=fields)
    scores = net.add("Crop", [scores, image.blob], crop_param={"offset": 1})
    labels = net.labels([net.batch, 1, image.height, image.width], 4)
    net.add("SoftmaxWithLoss", [scores, labels], loss_param={"ignore_label": 3})


BLOCKS = [plain] * 4 + [pool] * 3 + [residual, inception] * 2
BLOCKS += [normalize, separable, shared, maxout, excite, across_batch]
BLOCKS += [penalty, weighted_top, classify]


def large_layer(net):
    """One layer of a real net's size, which the kernels cut into chunks and panels."""
    type = net.choice(["Convolution"] * 6 + ["Deconvolution", "InnerProduct", "LSTM", "Pooling"])
    channels, outputs = (net.choice([3, 24, 64, 100, 130, 256, 520]) for _ in range(2))
    kernel, stride = net.choice([1, 3, 3, 3, 5, 7]), net.choice([1, 1, 1, 2])
    if type == "LSTM":
        net.resizable, streams = False, net.choice([1, 5, 16, 37])
        bottoms = [net.input([6, streams, channels]), net.labels([6, streams], 2)]
        net.add(type, bottoms, recurrent_param={"num_output": outputs})
        return
    window = {"kernel_size": kernel, "stride": stride, "pad": net.choice([0, kernel // 2])}
    if type == "Pooling":
        window |= {"pool": net.choice(["MAX", "AVE"]), "kernel_size": kernel + 1}
        net.add(type, net.input(net.image(channels, 9, 40)), pooling_param=window)
    elif type == "InnerProduct":
        fields = {"num_output": 3 * outputs, "transpose": net.maybe(True)}
        net.add(type, net.input([net.batch**2, channels, 3, 3]), inner_product_param=fields)
    else:
        group = net.choice([1, 1, 1, 1, math.gcd(channels, outputs, 4), channels])
        outputs = channels if group == channels else outputs
        work = max(channels * outputs // group * kernel**2, 200 * max(channels, outputs))
        side = min(max(kernel + 2, round((6e7 / work) ** 0.5)), 120)
        window |= {
            "num_output": outputs,
            "group": group,
            "dilation": net.maybe(1, 1, 2) if side > 30 else None,
        }
        net.add(
            type,
            net.input(net.image(channels, max(kernel, side // 2), side)),
            convolution_param=window,
        )


def whole_net(net, training=False):
    net.phase = "TRAIN" if training else net.choice(["TRAIN", "TEST"])
    net.force_backward = net.chance(0.2 if training else 0.6)
    segments = net.chance(0.2)
    net.any_size = not segments and net.chance(0.3)
    net.growth *= net.any_size
    shape = net.image(net.choice([1, 3, 8]), 6, 16)
    image = Map(net.input(shape), *shape[1:])
    x = plain(net, image)
    for _ in range(net.randint(1, 5)):
        x = net.choice(BLOCKS)(net, x)
    if segments:
        segment(net, x, image)
    else:
        classify(net, x)
    net.seeded = []
    net.differentiated += [blob for blob in net.blobs if blob.startswith(("conv", "pool"))]
