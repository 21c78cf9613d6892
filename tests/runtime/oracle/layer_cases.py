"""One layer of each type that Caffe 1.0 has, with every option drawn at random."""

from functools import partial

from tests.runtime.oracle.builder import NORMAL, POSITIVE, integers

LAYERS = {}


def draws(*types):
    def register(function):
        LAYERS.update({type: partial(function, type=type) for type in types})
        return function

    return register


def bottom(net, shape, values=NORMAL):
    """An input, often behind a pooling that changes nothing but the layout it arrives in."""
    name = net.input(shape, values)
    if len(shape) == 4 and net.chance(0.6):
        return net.add("Pooling", name, pooling_param={"pool": "AVE", "kernel_size": 1})
    return name


def in_place_or_not(net, blob):
    return [blob] if blob not in net.inputs and net.chance(0.5) else 1


def window_fields(net, kernel, stride, pad, pairs_only=False):
    """Each of the three in one of the spellings that can say it."""
    fields = {}
    for name, stem, sizes in [
        ("kernel_size", "kernel", kernel),
        ("stride", "stride", stride),
        ("pad", "pad", pad),
    ]:
        if len(set(sizes)) == 1 and net.chance(0.8):
            fields[name] = sizes[0]
        elif len(sizes) == 2 and (pairs_only or net.chance(0.5)):
            fields[f"{stem}_h"], fields[f"{stem}_w"] = sizes
        else:
            fields[name] = sizes
    return fields


def per_axis(net, axes, *choices):
    if net.chance(0.7):
        return [net.choice(choices)] * axes
    return [net.choice(choices) for _ in range(axes)]


@draws("Convolution", "Deconvolution", "Im2col")
def convolution(net, type):
    axes = net.choice([2] * 8 + [1, 3])
    kernel = per_axis(net, axes, 1, 2, 3, 3, 4, 5 if axes < 3 else 3)
    stride, dilation = per_axis(net, axes, 1, 1, 2, 3), per_axis(net, axes, 1, 1, 1, 2, 3)
    pad = per_axis(net, axes, 0, 0, 1, 2, 3)
    group = net.choice([1, 1, 1, 2, 3])
    reach = [d * (k - 1) + 1 - 2 * p for k, d, p in zip(kernel, dilation, pad, strict=True)]
    smallest = [max(1, 2 - r if type == "Deconvolution" else r) for r in reach]
    sides = [side + net.randint(0, 16 // axes) + net.growth for side in smallest]
    leading = [net.batch] + [2] * net.chance(0.1)
    fields = window_fields(net, kernel, stride, pad)
    fields |= {"dilation": dilation, "axis": len(leading), "force_nd_im2col": net.maybe(False)}
    if type != "Im2col":
        fields |= {"num_output": group * net.randint(1, 5), "group": group}
        fields["bias_term"] = net.maybe(False)
    shape = [*leading, group * net.randint(1, 5), *sides]
    count = 2 if type != "Im2col" and net.chance(0.1) else 1
    net.add(type, [bottom(net, shape) for _ in range(count)], count, convolution_param=fields)


@draws("WideConvolution")
def wide_convolution(net, type):
    """Enough channels for the fast kernels to be chosen."""
    kernel, group = net.choice([1, 3, 3, 3, 5, 7]), net.choice([1, 1, 1, 2])
    fields = {
        "num_output": group * net.choice([8, 17, 32, 48]),
        "kernel_size": kernel,
        "stride": net.choice([1, 1, 1, 2]),
        "pad": net.choice([0, 1, kernel // 2, kernel // 2, kernel]),
        "group": group,
        "bias_term": net.maybe(False),
    }
    shape = net.image(group * net.choice([3, 8, 19, 32, 64]), kernel, 22)
    net.add("Convolution", bottom(net, shape), convolution_param=fields)


@draws("DepthwiseConvolution", "DepthwiseDeconvolution")
def depthwise(net, type):
    channels, kernel = net.choice([2, 5, 16, 33]), net.choice([2, 3, 3, 4, 5])
    dilation = net.choice([1, 1, 1, 2])
    fields = {
        "num_output": channels * net.choice([1, 1, 1, 2]),
        "group": channels,
        "kernel_size": kernel,
        "stride": net.choice([1, 2, 2, 3]),
        "pad": net.randint(0, kernel // 2),
        "dilation": dilation,
        "bias_term": net.maybe(False),
    }
    shape = net.image(channels, kernel * dilation, 15)
    net.add(type.removeprefix("Depthwise"), bottom(net, shape), convolution_param=fields)


@draws("Pooling")
def pooling(net, type):
    method = net.choice(["MAX", "AVE"])
    kernel = per_axis(net, 2, 1, 2, 2, 3, 3, 4, 5)
    pad = per_axis(net, 2, 0, *range(min(kernel)))
    # A longer stride can leave a window outside the input, where Caffe's backward is undefined.
    stride = per_axis(net, 2, *range(1, min(kernel) + 1))
    fields = window_fields(net, kernel, stride, pad, pairs_only=True)
    if net.chance(0.15):
        fields = {"global_pooling": True}
    shape = net.image(smallest=max(1, max(kernel) - 2 * min(pad)), largest=12)
    values = net.choice([NORMAL, integers(3)])  # Integers make ties.
    tops = 2 if method == "MAX" and net.chance(0.25) else 1
    net.add(type, bottom(net, shape, values), tops, pooling_param={"pool": method, **fields})


@draws("SPP")
def spatial_pyramid(net, type):
    height = net.randint(1, 3)
    fields = {"pyramid_height": height, "pool": net.maybe("MAX", "AVE")}
    net.add(type, bottom(net, net.image(smallest=7, largest=15)), spp_param=fields)


@draws("LRN")
def lrn(net, type):
    fields = {
        "local_size": net.maybe(1, 3, 7),
        "alpha": net.maybe(0.0001, 0.3),
        "beta": net.maybe(0.5, 1, 1.3),
        "k": net.maybe(2, 0.5),
        "norm_region": net.maybe("WITHIN_CHANNEL"),
    }
    net.add(type, bottom(net, net.image(net.randint(1, 12))), lrn_param=fields)


@draws("InnerProduct")
def inner_product(net, type):
    shape = net.shape(2, 3, 4, 4, 4, 5)
    fields = {
        "num_output": net.randint(1, 9),
        "axis": net.maybe(net.axis(len(shape), 1)[1]),
        "transpose": net.maybe(True),
        "bias_term": net.maybe(False),
    }
    net.add(type, bottom(net, shape), inner_product_param=fields)


@draws("ReLU", "ELU", "PReLU", "Sigmoid", "TanH", "Exp", "Dropout", "Softmax")
def activation_safe_in_place(net, type):
    shape = net.shape(2, 3, 4, 4, 4, 4 if type == "PReLU" else 5)
    fields = {
        "ReLU": {"negative_slope": net.maybe(0.1, 2)},
        "ELU": {"alpha": net.maybe(0, 0.5, 2)},
        "PReLU": {"channel_shared": net.maybe(True)},
        "Exp": {"base": net.maybe(2, 0.5), "scale": net.maybe(-0.5), "shift": net.maybe(1.5)},
        "Dropout": {"dropout_ratio": net.maybe(0.2)},
        "Softmax": {"axis": net.maybe(net.axis(len(shape))[1])},
    }
    if type == "Dropout":
        net.phase = "TEST"
    blob = bottom(net, shape)
    net.add(type, blob, in_place_or_not(net, blob), **{f"{type.lower()}_param": fields.get(type)})


@draws("AbsVal", "BNLL")
def activation(net, type):
    net.add(type, bottom(net, net.shape(), ("normal", 0, net.choice([1, 40]))))


@draws("Log", "Power")
def activation_of_positives(net, type):
    fields = {"scale": net.maybe(0.5, 3), "shift": net.maybe(0.3, 2)}
    values = POSITIVE
    if type == "Log":
        fields["base"] = net.maybe(2, 10, 0.5)
    else:
        fields["power"] = net.choice([None, 0, 2, 3, 0.5, -1, -0.75])
        if fields["power"] in (None, 0, 2):
            values, fields["scale"] = NORMAL, net.maybe(0, -2)
    net.add(type, bottom(net, net.shape(), values), **{f"{type.lower()}_param": fields})


@draws("Threshold")
def threshold(net, type):
    net.backward = False
    blob = bottom(net, net.shape(), net.choice([NORMAL, integers(3)]))
    net.add(type, blob, in_place_or_not(net, blob), threshold_param={"threshold": net.maybe(1)})


@draws("BatchNorm")
def batch_norm(net, type):
    net.phase = net.choice(["TRAIN", "TRAIN", "TEST"])
    fields = {
        "use_global_stats": net.maybe(True, False),
        "moving_average_fraction": net.maybe(0.5),
        "eps": net.maybe(0.01),
    }
    shape = net.shape(2, 3, 4, 4, 4, 5)
    blob = bottom(net, [shape[0] + 3, *shape[1:]], ("normal", net.choice([0, 3]), 1))
    net.add(type, blob, in_place_or_not(net, blob), batch_norm_param=fields)


@draws("MVN")
def mvn(net, type):
    fields = {
        "normalize_variance": net.maybe(False),
        "across_channels": net.maybe(True),
        "eps": net.maybe(1e-4),
    }
    shape = net.image(smallest=2)
    if fields["across_channels"] and net.chance(0.3):
        shape = [net.batch, 7]
    net.add(type, bottom(net, shape), mvn_param=fields)


@draws("Scale", "Bias")
def scale(net, type):
    shape = net.shape(2, 3, 4, 4, 4, 5)
    axis, spelling = net.choice([(1, None), net.axis(len(shape))])
    count = net.choice([1, net.randint(0, len(shape) - axis)])
    if axis == 0:
        shape[0] = 3
    bottoms = [bottom(net, shape)]
    fields = {"axis": spelling, "bias_term": net.maybe(True) if type == "Scale" else None}
    if net.chance(0.4) and count:
        bottoms.append(bottom(net, shape[axis : axis + count]))
        fields["bias_term"] = None  # Caffe 1.0 mistakes the bias for the scale here.
    else:
        fields["num_axes"] = -1 if axis + count == len(shape) else count
    net.add(type, bottoms, in_place_or_not(net, bottoms[0]), **{f"{type.lower()}_param": fields})


@draws("Eltwise")
def eltwise(net, type):
    shape, count = net.shape(), net.randint(2, 4)
    operation = net.choice([None, "SUM", "PROD", "MAX"])
    fields = {"operation": operation, "stable_prod_grad": net.maybe(False)}
    if operation == "SUM":
        fields["coeff"] = [net.choice([1, -1, 0.5, 0]) for _ in range(count)]
    values = integers(3) if operation == "MAX" and net.chance(0.5) else NORMAL
    bottoms = [bottom(net, shape, values) for _ in range(count)]
    net.add(type, bottoms + bottoms[:1] * (operation is None), eltwise_param=fields)


@draws("Concat")
def concat(net, type):
    shape = net.shape(2, 3, 4, 4, 4, 5)
    axis, spelling = net.axis(len(shape))
    shapes = [[*shape[:axis], net.randint(1, 4), *shape[axis + 1 :]] for _ in range(4)]
    fields = net.choice([{"axis": spelling}, {"concat_dim": axis}])
    net.add(type, [bottom(net, s) for s in shapes[: net.randint(1, 4)]], concat_param=fields)


@draws("Slice")
def slice_(net, type):
    shape, count = net.shape(), net.randint(1, 4)
    axis, spelling = net.axis(len(shape))
    shape[axis] = count * net.randint(1, 3)
    fields = net.choice([{"axis": spelling}, {"slice_dim": axis}])
    fields["slice_point"] = net.maybe(sorted(net.sample(range(1, shape[axis]), count - 1)))
    net.add(type, bottom(net, shape), count, slice_param=fields)


@draws("Split")
def split(net, type):
    net.add(type, bottom(net, net.shape()), net.randint(1, 3))


@draws("Silence")
def silence(net, type):
    kept, dropped = net.add("Slice", bottom(net, net.image(4)), 2)
    net.add(type, [dropped, bottom(net, net.shape())], 0)
    net.add("TanH", kept)


@draws("Flatten")
def flatten(net, type):
    shape = net.shape(2, 3, 4, 4, 4, 5)
    axis, spelling = net.choice([(1, None), net.axis(len(shape))])
    fields = {"axis": spelling, "end_axis": net.maybe(net.axis(len(shape), axis)[1])}
    net.add(type, bottom(net, shape), flatten_param=fields)


@draws("Reshape")
def reshape(net, type):
    shape = [net.batch, 4, net.randint(1, 3), 6]
    fields = net.choice(
        [
            {"shape": {"dim": [0, -1]}},
            {"shape": {"dim": [-1, 2]}},
            {"shape": {"dim": [0, 2, -1, 3]}},
            {"shape": {"dim": [-1, 2, 0, 0]}},
            {"shape": {"dim": [1, -1, 4, 3]}},
            {"shape": {"dim": [2, 2]}, "axis": 1, "num_axes": 1},
            {"shape": {"dim": [1]}, "axis": net.randint(-5, 4), "num_axes": 0},
            {"shape": {"dim": [3, -1]}, "axis": -3},
        ]
    )
    net.add(type, bottom(net, shape), reshape_param=fields)


@draws("Crop")
def crop(net, type):
    like = net.shape(3, 4, 4, 4, 5)
    axis, spelling = net.choice([(2, None), net.axis(len(like))])
    offsets = net.choice([[], [2], [net.randint(0, 2) for _ in like[axis:]]])
    shape = [side + net.randint(2, 3) for side in like]
    if net.chance(0.7):
        shape[:axis] = like[:axis]
    bottoms = [bottom(net, shape), net.input(like)]
    net.add(type, bottoms, crop_param={"axis": spelling, "offset": offsets})


@draws("Tile")
def tile(net, type):
    shape = net.shape()
    fields = {"axis": net.axis(len(shape))[1], "tiles": net.randint(1, 3)}
    net.add(type, bottom(net, shape), tile_param=fields)


@draws("Reduction")
def reduction(net, type):
    shape = net.shape()
    fields = {
        "operation": net.choice([None, "ASUM", "SUMSQ", "MEAN"]),
        "axis": net.maybe(net.axis(len(shape))[1]),
        "coeff": net.maybe(-2, 0.5),
    }
    net.add(type, bottom(net, shape), reduction_param=fields)


@draws("ArgMax")
def arg_max(net, type):
    net.backward = False
    shape = net.shape(2, 3, 4, 4, smallest=3)
    fields = {
        "axis": net.maybe(net.axis(len(shape), 1)[1]),
        "top_k": net.maybe(2, 3),
        "out_max_val": net.maybe(True),
    }
    net.add(type, bottom(net, shape, net.choice([NORMAL, integers(3)])), argmax_param=fields)


@draws("BatchReindex")
def batch_reindex(net, type):
    net.force_backward = False  # Caffe would force a gradient onto the indices, and abort.
    shape, count = [4, *net.shape(2, 3, 4)[1:]], net.batch + 2
    source = net.add("Bias", bottom(net, shape), bias_param={"axis": 0, "num_axes": -1})
    chosen = net.add(type, [source, net.labels([count], 4)])
    net.add("EuclideanLoss", [chosen, net.input([count, *shape[1:]])])


@draws("Filter")
def filter_(net, type):
    net.force_backward = False
    batch = net.batch + 8  # Caffe divides by zero if no item is selected.
    bottoms = [
        net.add("Bias", bottom(net, [batch, *net.shape(2, 3, 4)[1:]]))
        for _ in range(net.randint(1, 2))
    ]
    selector = net.labels(net.choice([[batch], [batch, 1, 1, 1]]), 3)
    tops = net.add(type, [*bottoms, selector], len(bottoms))
    for top in [tops] if isinstance(tops, str) else tops:
        net.add("Reduction", top, reduction_param={"operation": "SUMSQ"}, loss_weight=0.5)


@draws("Embed")
def embed(net, type):
    net.force_backward = False
    shape, words, width = net.shape(1, 2, 3), net.randint(1, 9), net.randint(1, 5)
    fields = {"input_dim": words, "num_output": width, "bias_term": net.maybe(False)}
    vectors = net.add(type, net.labels(shape, words), embed_param=fields)
    net.add("EuclideanLoss", [vectors, net.input([*shape, width])])


@draws("Parameter")
def parameter(net, type):
    shape = [3, *net.shape(1, 2, 3, 4)[1:]]
    values = net.add(type, [], parameter_param={"shape": {"dim": shape}})
    net.add("EuclideanLoss", [values, net.input(shape)])


@draws("RNN", "LSTM")
def recurrent(net, type):
    net.resizable = False
    steps, width = net.randint(1, 5), net.randint(1, 6)
    bottoms = [
        net.input([steps, *net.shape(2, 2, 3)]),
        net.input([steps, net.batch], integers(2), differentiated=False, name="cont"),
    ]
    if net.chance(0.4):
        bottoms.append(bottom(net, net.shape(2, 4)))
    states = (1 + (type == "LSTM")) * net.chance(0.4)
    bottoms += [net.input([1, net.batch, width], differentiated=False) for _ in range(states)]
    fields = {"num_output": width, "expose_hidden": bool(states)}
    net.add(type, bottoms, 1 + states, recurrent_param=fields)
    net.seeded = net.seeded[: len(net.seeded) - states]  # Caffe ignores the states' gradients.


@draws("LSTMUnit")
def lstm_unit(net, type):
    width = net.randint(1, 5)
    bottoms = [net.input([1, net.batch, width]), net.input([1, net.batch, 4 * width])]
    net.add(type, [*bottoms, net.labels([1, net.batch], 2)], 2)
