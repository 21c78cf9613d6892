"""Random layers of every type, mostly suited to the blobs that they are given.

A layer is a list of (field, value) pairs, and so is a block inside it.
"""

from math import prod

PROPOSALS = {}


class Word(str):
    """An enum value, which is written without quotes."""


def fields(**values):
    """None leaves a field out, and a tuple repeats it."""
    return [
        (name, item)
        for name, value in values.items()
        for item in (value if isinstance(value, tuple) else [value])
        if item is not None
    ]


def proposes(*types):
    def register(function):
        PROPOSALS.update(dict.fromkeys(types, function))
        return function

    return register


def shape_block(shape):
    return fields(dim=tuple(shape))


def filler(net):
    kind = net.pick("constant", "gaussian", "uniform", "xavier", "msra", "positive_unitball")
    block = fields(
        type=net.maybe("bilinear", 0.08) or kind,
        std=net.maybe(0.1, 0.2),
        min=net.maybe(-1, 0.1),
        max=net.maybe(0.5, 0.1),
        sparse=net.maybe(net.between(0, 4), 0.06),
        variance_norm=net.maybe(net.word("FAN_IN", "FAN_OUT", "AVERAGE"), 0.1),
    )
    return net.maybe(block)


def learned(net, **more):
    return fields(
        **more,
        bias_term=net.maybe(net.flag(), 0.3),
        weight_filler=filler(net),
        bias_filler=net.maybe(filler(net), 0.4),
    )


def window_field(net, name, stem, spatial, low, high, chance=0.5):
    if net.random() >= chance:
        return []
    form = net.pick("once", "once", "each", "pair")
    if form == "pair" and stem and spatial == 2:
        return [(f"{stem}_{axis}", net.between(low, high)) for axis in "hw"]
    return [(name, net.between(low, high)) for _ in range(spatial if form == "each" else 1)]


@proposes("Convolution", "Deconvolution", "Im2col")
def convolution(net, kind, x, shape):
    axis = net.axis(shape, 0.2)
    first = (1 if axis is None else axis) % max(len(shape), 1)
    spatial = len(shape) - first - 1
    group = net.pick(1, 1, 2, shape[first] if shape else 1)
    block = learned(net, num_output=group * net.between(1, 3), group=net.maybe(group), axis=axis)
    block += window_field(net, "kernel_size", "kernel", spatial, 1, 4, 0.97)
    block += window_field(net, "stride", "stride", spatial, 1, 3)
    block += window_field(net, "pad", "pad", spatial, 0, 2)
    block += window_field(net, "dilation", None, spatial, 1, 3, 0.25)
    bottoms = [x] + [net.blob(shape)] * (kind != "Im2col" and net.random() < 0.1)
    return bottoms, len(bottoms), fields(convolution_param=block)


@proposes("Pooling")
def pooling(net, kind, x, shape):
    method = net.word("MAX", "MAX", "AVE", "AVE", "STOCHASTIC")
    block = fields(pool=net.maybe(method), round_mode=net.maybe(Word("FLOOR"), 0.02))
    if net.random() < 0.15:
        block += fields(global_pooling=True, stride=net.maybe(1, 0.2))
    else:
        for name, stem, low, high in (
            ("kernel_size", "kernel", 1, 5),
            ("stride", "stride", 1, 4),
            ("pad", "pad", 0, 2),
        ):
            names = net.pick(
                [name], [name], [f"{stem}_h", f"{stem}_w"], [name] * (stem == "kernel")
            )
            block += [(field, net.between(low, high)) for field in names]
    return [x], 1 + (net.random() < 0.1), fields(pooling_param=block)


_ONE_TO_ONE = {
    "AbsVal": lambda net, shape: None,
    "ArgMax": lambda net, shape: fields(
        top_k=net.maybe(net.between(1, 4)), axis=net.axis(shape), out_max_val=net.maybe(net.flag())
    ),
    "BatchNorm": lambda net, shape: fields(use_global_stats=net.maybe(net.flag())),
    "BNLL": lambda net, shape: None,
    "Clip": lambda net, shape: fields(min=0, max=6),
    "Dropout": lambda net, shape: fields(dropout_ratio=net.maybe(0.3)),
    "ELU": lambda net, shape: fields(alpha=net.maybe(0.5)),
    "Embed": lambda net, shape: learned(net, num_output=net.between(1, 4), input_dim=5),
    "Exp": lambda net, shape: fields(base=net.maybe(net.pick(-1, 1, 2, 0.5))),
    "Flatten": lambda net, shape: fields(axis=net.axis(shape), end_axis=net.axis(shape)),
    "InnerProduct": lambda net, shape: learned(
        net, num_output=net.between(1, 6), axis=net.axis(shape), transpose=net.maybe(net.flag())
    ),
    "Log": lambda net, shape: fields(base=net.maybe(net.pick(-1, 1, 2, 10))),
    "LRN": lambda net, shape: fields(
        local_size=net.maybe(net.pick(1, 3, 7)), norm_region=net.maybe(Word("WITHIN_CHANNEL"))
    ),
    "MVN": lambda net, shape: fields(across_channels=net.maybe(net.flag())),
    "Power": lambda net, shape: fields(power=net.maybe(2), scale=net.maybe(0.5)),
    "PReLU": lambda net, shape: fields(channel_shared=net.maybe(net.flag()), filler=filler(net)),
    "Reduction": lambda net, shape: fields(
        axis=net.axis(shape), operation=net.maybe(net.word("ASUM", "SUMSQ", "MEAN"))
    ),
    "ReLU": lambda net, shape: fields(negative_slope=net.maybe(0.1)),
    "Sigmoid": lambda net, shape: None,
    "Softmax": lambda net, shape: fields(axis=net.axis(shape)),
    "SPP": lambda net, shape: fields(
        pyramid_height=net.between(1, 4), pool=net.maybe(net.word("AVE", "STOCHASTIC"), 0.4)
    ),
    "Swish": lambda net, shape: None,
    "TanH": lambda net, shape: None,
    "Threshold": lambda net, shape: fields(threshold=net.maybe(0.5)),
    "Tile": lambda net, shape: fields(axis=net.axis(shape), tiles=net.between(1, 3)),
}
_BLOCK_NAMES = {"BatchNorm": "batch_norm_param", "InnerProduct": "inner_product_param"}


@proposes(*_ONE_TO_ONE)
def one_to_one(net, kind, x, shape):
    block = _ONE_TO_ONE[kind](net, shape)
    return [x], 1, [(_BLOCK_NAMES.get(kind, f"{kind.lower()}_param"), block)] if block else []


@proposes("Scale", "Bias")
def broadcast(net, kind, x, shape):
    axis = net.axis(shape)
    first, covered = 1 if axis is None else axis, net.pick(-1, 0, 1, 1, 2)
    block = fields(axis=axis, num_axes=net.maybe(covered), filler=net.maybe(filler(net)))
    if kind == "Scale":
        block += fields(bias_term=net.maybe(net.flag()), bias_filler=net.maybe(filler(net)))
    bottoms = [x] + [net.blob(shape[first:][: covered % 3])] * (net.random() < 0.4)
    return bottoms, 1, [(f"{kind.lower()}_param", block)]


@proposes("Eltwise")
def eltwise(net, kind, x, shape):
    bottoms = [x] + [net.blob(shape) for _ in range(net.between(1, 2))]
    block = fields(
        operation=net.maybe(net.word("SUM", "PROD", "MAX")),
        coeff=net.maybe((-1,) * len(bottoms), 0.3),
    )
    return bottoms, 1, fields(eltwise_param=block)


@proposes("Concat")
def concat(net, kind, x, shape):
    axis = net.axis(shape)
    free = (1 if axis is None else axis) % max(len(shape), 1)
    others = [
        (*shape[:free], net.between(1, 4), *shape[free + 1 :]) for _ in range(net.between(0, 2))
    ]
    block = fields(concat_dim=free) if net.random() < 0.15 else fields(axis=axis)
    return [x, *map(net.blob, others)], 1, fields(concat_param=block)


@proposes("Slice")
def slice_(net, kind, x, shape):
    tops = net.between(1, 3)
    points = net.maybe(tuple(sorted(net.sample(range(1, 6), tops - 1))))
    axis = (
        fields(slice_dim=net.between(0, 2)) if net.random() < 0.15 else fields(axis=net.axis(shape))
    )
    return [x], tops, fields(slice_param=axis + fields(slice_point=points))


@proposes("Split", "Silence")
def split(net, kind, x, shape):
    return [x], net.between(1, 3) if kind == "Split" else 0, []


@proposes("Reshape")
def reshape(net, kind, x, shape):
    dims = [net.pick(0, 0, -1, 1, 2, 3, *shape) for _ in range(net.between(0, 4))]
    if net.flag() and -1 not in dims:
        dims.insert(net.between(0, len(dims)), -1)
    covered = net.maybe(net.between(-1, 2), 0.3)
    block = fields(shape=shape_block(dims), axis=net.axis(shape, 0.3), num_axes=covered)
    return [x], 1, fields(reshape_param=block)


@proposes("Crop")
def crop(net, kind, x, shape):
    smaller = tuple(max(size - net.between(0, 3), 1) for size in shape)
    offsets = tuple(net.between(0, 2) for _ in range(net.between(0, 3)))
    block = fields(axis=net.axis(shape), offset=offsets)
    return [x, net.blob(smaller)], 1, fields(crop_param=block)


@proposes("BatchReindex")
def batch_reindex(net, kind, x, shape):
    return [x, net.blob((net.between(1, 5),))], 1, []


@proposes("Filter")
def filter_(net, kind, x, shape):
    bottoms = [x] + [net.blob((*shape[:1], 2))] * net.flag()
    return [*bottoms, net.blob(shape[:1] + (1,) * net.between(0, 2))], len(bottoms), []


@proposes("HDF5Output")
def hdf5_output(net, kind, x, shape):
    block = fields(file_name=f"out{net.between(0, 10**6)}.h5")
    return [x, net.blob(shape[:1])], 0, fields(hdf5_output_param=block)


@proposes("LSTM", "RNN")
def recurrent(net, kind, x, shape):
    size, exposed = net.between(1, 4), net.random() < 0.4
    states = exposed * (2 if kind == "LSTM" else 1)
    bottoms = [x, net.blob(shape[:2])] + [net.blob((*shape[1:2], 3))] * (net.random() < 0.3)
    bottoms += [net.blob((1, *shape[1:2], size)) for _ in range(states)]
    block = fields(num_output=size, expose_hidden=exposed or None, weight_filler=filler(net))
    return bottoms, 1 + states, fields(recurrent_param=block)


@proposes("LSTMUnit")
def lstm_unit(net, kind, x, shape):
    streams, cells = net.between(1, 3), net.between(1, 3)
    shapes = [(1, streams, cells), (1, streams, 4 * cells), (1, streams)]
    return list(map(net.blob, shapes)), 2, []


@proposes("SoftmaxWithLoss", "InfogainLoss", "Accuracy")
def classifier(net, kind, x, shape):
    axis = net.axis(shape, 0.3)
    at = (1 if axis is None else axis) % max(len(shape), 1)
    labels = shape[:at] + (1,) * net.flag() + shape[at + 1 :]
    bottoms = [x, net.blob(labels)]
    if kind == "Accuracy":
        block = fields(axis=axis, top_k=net.maybe(net.between(1, 3)))
        return bottoms, net.pick(1, 1, 2), fields(accuracy_param=block)
    loss = fields(ignore_label=net.maybe(1), normalize=net.maybe(net.flag(), 0.15))
    if kind == "SoftmaxWithLoss":
        more = fields(softmax_param=fields(axis=axis))
    else:
        bottoms.append(net.blob(shape[at : at + 1] * 2))
        more = fields(infogain_loss_param=fields(axis=axis))
    return bottoms, net.pick(0, 1, 1, 1, 2), more + fields(loss_param=net.maybe(loss))


@proposes("EuclideanLoss", "SigmoidCrossEntropyLoss")
def regression(net, kind, x, shape):
    return [x, net.blob(net.pick(shape, (*shape[:1], prod(shape[1:]))))], net.pick(0, 1, 1), []


@proposes("HingeLoss", "MultinomialLogisticLoss")
def one_label_each(net, kind, x, shape):
    return [x, net.blob(shape[:1] + (1,) * net.between(0, 3))], net.pick(0, 1, 1), []


@proposes("ContrastiveLoss")
def contrastive(net, kind, x, shape):
    return [x, net.blob(shape), net.blob(shape[:1])], net.pick(0, 1, 1), []


@proposes("Input", "DummyData", "Parameter")
def declared(net, kind, x, shape):
    tops = 1 if kind == "Parameter" else net.between(1, 2)
    block = fields(shape=tuple(shape_block(net.shape()) for _ in range(net.pick(1, tops))))
    if kind == "DummyData":
        if net.random() < 0.3:
            block = [(name, net.between(1, 8)) for name in ("num", "channels", "height", "width")]
        block += fields(data_filler=tuple(filler(net) for _ in range(net.pick(0, 1, tops))))
    return [], tops, [({"DummyData": "dummy_data"}.get(kind, kind.lower()) + "_param", block)]


@proposes("Data", "ImageData", "WindowData", "MemoryData", "HDF5Data")
def stored(net, kind, x, shape):
    """The files are those that `datasets.write_datasets` makes."""
    batch = net.between(1, 4)
    if kind == "HDF5Data":
        block = fields(source="hdf5.txt", batch_size=batch)
        return [], ["rows", "targets"][: net.between(1, 2)], fields(hdf5_data_param=block)
    if kind == "Data":
        block = fields(data_param=fields(source="lmdb", backend=Word("LMDB"), batch_size=batch))
    elif kind == "ImageData":
        size = net.maybe(net.between(6, 14))
        images = fields(source="images.txt", new_height=size, new_width=size and size + 1)
        images += fields(batch_size=net.maybe(batch), is_color=net.maybe(net.flag()))
        block = fields(image_data_param=images)
    elif kind == "WindowData":
        block = fields(window_data_param=fields(source="windows.txt", batch_size=batch))
    else:
        block = fields(memory_data_param=fields(batch_size=batch, channels=3, height=9, width=8))
    transform = fields(
        crop_size=net.maybe(net.between(5, 13), 0.9 if kind == "WindowData" else 0.4),
        mean_value=(100,) * net.pick(0, 0, 1, 3),
    )
    return [], net.pick(1, 2, 2, 2), block + fields(transform_param=transform or None)
