"""The forks' layers, against plain loops. SSD's also meet OpenCV in test_ssd.py."""

import numpy as np
import pytest

from protolint.errors import ProtolintError
from tests.runtime import naive
from tests.runtime.gradient_check import check_gradients
from tests.runtime.nets import assert_close, normal, open_net, run_layer
from tests.runtime.oracle.builder import Builder, single_layer


def check(type, bottoms, expected, params=(), **fields):
    assert_close(run_layer(type, *bottoms, params=params, **fields), expected)
    check_gradients(single_layer(type, *(bottom.shape for bottom in bottoms), **fields))


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 3, 4), (2, 3)])
@pytest.mark.parametrize("across_spatial", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_normalize(shape, across_spatial, shared):
    x, scale = normal(*shape), np.float32(2) if shared else normal(3)
    norms = np.sqrt((x**2).sum(tuple(range(1, x.ndim)) if across_spatial else 1, keepdims=True))
    expected = x / norms * scale.reshape(-1, *[1] * (x.ndim - 2))
    fields = {"across_spatial": across_spatial, "channel_shared": shared}
    check("Normalize", [x], expected, [scale], norm_param=fields)


@pytest.mark.parametrize(
    ("order", "axes"), [([0, 2, 3, 1], (0, 2, 3, 1)), ([2], (2, 0, 1, 3)), ([], (0, 1, 2, 3))]
)
def test_permute(order, axes):
    x = normal(2, 3, 4, 5)
    check("Permute", [x], x.transpose(axes), permute_param={"order": order})


@pytest.mark.parametrize(
    ("fields", "size"),
    [
        ({"zoom_factor": 4}, (17, 25)),
        ({"shrink_factor": 2}, (3, 4)),
        ({"height": 1, "width": 10}, (1, 10)),
        ({"zoom_factor": 2, "pad_beg": -1, "pad_end": -2}, (3, 7)),
    ],
)
def test_interp(fields, size):
    x = normal(2, 3, 5, 7)
    cropped = x[:, :, 1:-2, 1:-2] if "pad_beg" in fields else x
    check("Interp", [x], naive.interp(cropped, *size), interp_param=fields)


def test_interp_to_the_size_of_another_blob():
    x = normal(2, 3, 5, 7)
    check("Interp", [x, normal(2, 1, 8, 6)], naive.interp(x, 8, 6))


def test_yolos_upsample_repeats():
    x = normal(2, 3, 4, 5)
    check("Upsample", [x], x.repeat(3, 2).repeat(3, 3), upsample_param={"scale": 3})


def test_segnets_upsample_puts_the_maxima_back():
    net = Builder()
    pooling = {"pool": "MAX", "kernel_size": 2, "stride": 2}
    tops = net.add("Pooling", net.input([2, 3, 5, 6]), 2, pooling_param=pooling)
    top = net.add("Upsample", tops, upsample_param={"scale": 2, "pad_out_h": True})
    x = normal(2, 3, 5, 6)
    expected = np.zeros_like(x)
    for n, c, row, column in np.ndindex(2, 3, 3, 3):
        window = n, c, slice(2 * row, 2 * row + 2), slice(2 * column, 2 * column + 2)
        expected[window] = x[window] * (x[window] == x[window].max())
    assert_close(open_net(net.text()).forward(in0=x)[top], expected)
    check_gradients(net.case())


def test_a_mask_from_a_larger_pooling_is_refused():
    with pytest.raises(ProtolintError, match="position 4, but its 4 output pixels"):
        run_layer("Upsample", [[[[1]]]], [[[[4]]]])


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (6, 3, 1, 1)])
@pytest.mark.parametrize("mode", ["LEARN", "INFERENCE"])
def test_segnets_bn(shape, mode):
    x, scale, shift = normal(*shape), normal(1, 3, 1, 1), normal(1, 3, 1, 1, seed=1)
    whitened = (x - x.mean((0, 2, 3), keepdims=True)) / x.std((0, 2, 3), keepdims=True)
    expected = (whitened if mode == "LEARN" else x) * scale + shift
    check("BN", [x], expected, [scale, shift], bn_param={"bn_mode": mode})


def test_pspnets_bn_uses_its_statistics_in_test_and_updates_them_in_train():
    x = normal(2, 3, 4, 5)
    scale, shift, mean, variance = params = abs(normal(4, 1, 3, 1, 1))
    expected = (x - mean) / np.sqrt(variance + 1e-5) * scale + shift
    assert_close(run_layer("BN", x, params=params), expected)
    case = single_layer("BN", x.shape, bn_param={"momentum": 0.75})
    net = open_net(case["net"], "TRAIN")
    net.forward(in0=x)
    assert_close(net.params["bn0"][2].data.ravel(), x.mean((0, 2, 3)) / 4)
    assert_close(net.params["bn0"][3].data.ravel(), x.var((0, 2, 3)) / 4)


@pytest.mark.parametrize(
    ("type", "counts"),
    [("DepthwiseConvolution", {"num_output": 4, "group": 4}), ("ConvolutionDepthwise", {})],
)
def test_depthwise_spellings(type, counts):
    x, params = normal(2, 4, 7, 6), (normal(4, 1, 3, 3), normal(4))
    fields = {"kernel_size": 3, "stride": 2, "pad": 1, **counts}
    check(type, [x], naive.convolution(x, *params, 2, 1, 1, 4), params, convolution_param=fields)


def test_relu6():
    assert run_layer("ReLU6", [-1, 3, 7]).tolist() == [0, 3, 6]
    check_gradients(single_layer("ReLU6", (2, 9)))


def test_shuffle_channel():
    x = normal(2, 6, 3, 4)
    check("ShuffleChannel", [x], x[:, [0, 3, 1, 4, 2, 5]], shuffle_channel_param={"group": 2})


@pytest.mark.parametrize("shape", [(2, 3, 1, 1), (2, 3)])
def test_axpy(shape):
    a, x, y = normal(*shape), normal(2, 3, 4, 5), normal(2, 3, 4, 5, seed=1)
    check("Axpy", [a, x, y], a.reshape(2, 3, 1, 1) * x + y)


@pytest.mark.parametrize(("reverse", "shape"), [(False, (2, 32, 2, 3)), (True, (2, 2, 8, 12))])
def test_reorg(reverse, shape):
    x = normal(2, 8, 4, 6)
    expected = naive.reorg(x, 2, reverse).reshape(shape)
    check("Reorg", [x], expected, reorg_param={"stride": 2, "reverse": reverse})


def regions():
    """Some are tiny, inside out, partly or wholly off the map, or on halves."""
    random = np.random.default_rng(0)
    corners = random.integers(-20, 70, (60, 2)) / 2
    sizes = random.integers(-4, 60, (60, 2)) / 2
    return np.column_stack([random.integers(0, 2, 60), corners, corners + sizes]).astype("f4")


def check_over_regions(type, x, expected, **fields):
    assert_close(run_layer(type, x, regions(), **fields), expected)
    net = Builder()
    features = net.input(x.shape)
    corners = net.input([6, 4], ("uniform", 0, 30), differentiated=False)
    net.add(type, [features, net.add("Concat", [net.labels([6, 1], 2), corners])], **fields)
    check_gradients(net.case())


def test_roi_pooling():
    x, fields = normal(2, 3, 13, 15), {"pooled_h": 7, "pooled_w": 3, "spatial_scale": 0.5}
    expected = naive.roi_pooling(x, regions(), (7, 3), 0.5)
    check_over_regions("ROIPooling", x, expected, roi_pooling_param=fields)


def test_psroi_pooling():
    x, fields = normal(2, 18, 7, 8), {"output_dim": 2, "group_size": 3, "spatial_scale": 0.25}
    expected = naive.psroi_pooling(x, regions(), 2, 3, 0.25)
    check_over_regions("PSROIPooling", x, expected, psroi_pooling_param=fields)


@pytest.mark.parametrize(
    ("region", "message"),
    [([2, 0, 0, 1, 1], "image 2"), ([0, 0, 1, 1], "five"), ([0, 0, 0, np.nan, 1], "finite")],
)
def test_a_bad_region_is_refused(region, message):
    fields = {"pooled_h": 2, "pooled_w": 2}
    with pytest.raises(ProtolintError, match=message):
        run_layer("ROIPooling", normal(2, 3, 4, 4), [region], roi_pooling_param=fields)


@pytest.mark.parametrize("weights", [0, 1, 2])
def test_smooth_l1_loss(weights):
    a, b, inside, outside = arrays = normal(4, 2, 3, 4, 5)
    gaps = abs((a - b) * (inside if weights else 1))
    losses = np.where(gaps < 1 / 4, 2 * gaps**2, gaps - 1 / 8) * (outside if weights == 2 else 1)
    fields = {"smooth_l1_loss_param": {"sigma": 2}}
    assert_close(run_layer("SmoothL1Loss", *arrays[: 2 + weights], **fields), losses.sum() / 2)
    net = Builder()
    net.add("SmoothL1Loss", [net.input([2, 3], differentiated=i < 2) for i in range(2 + weights)])
    check_gradients(net.case())


def test_segnets_class_weights():
    scores, fields = np.log([[0.25, 0.75], [0.5, 0.5]]), {"class_weighting": [3, 0.5]}
    loss = run_layer(
        "SoftmaxWithLoss", scores, [0, 1], loss_param={**fields, "weight_by_label_freqs": True}
    )
    assert loss == pytest.approx(-(3 * np.log(0.25) + 0.5 * np.log(0.5)) / 2)


def test_rfcns_fixed_normalizer():
    fields = {"normalization": "PRE_FIXED", "pre_fixed_normalizer": 8}
    loss = run_layer("SoftmaxWithLoss", [[0, 0]], [0], loss_param=fields)
    assert loss == pytest.approx(np.log(2) / 8)
