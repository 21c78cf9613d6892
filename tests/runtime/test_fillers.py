import numpy as np
import pytest

from tests.runtime.nets import open_net
from tests.runtime.oracle.builder import single_layer


def weights(filler, kernel=5, seed=1):
    """Of shape (40, 20, kernel, kernel): fan_in is 500 and fan_out 1000 for the default kernel."""
    fields = {"num_output": 40, "kernel_size": kernel, "weight_filler": filler}
    case = single_layer("Convolution", (1, 20, 6, 6), convolution_param=fields)
    return open_net(case["net"], seed=seed).params["convolution0"][0].data


@pytest.mark.parametrize(
    ("filler", "mean", "deviation", "reach"),
    [
        ({}, 0, 0, 0),
        ({"value": 2}, 2, 0, 0),
        ({"type": "uniform"}, 0.5, 12**-0.5, 0.5),
        ({"type": "uniform", "min": -3, "max": 1}, -1, 4 * 12**-0.5, 2),
        ({"type": "gaussian"}, 0, 1, None),
        ({"type": "gaussian", "mean": 2, "std": 0.1}, 2, 0.1, None),
        ({"type": "xavier"}, 0, 500**-0.5, (3 / 500) ** 0.5),
        ({"type": "xavier", "variance_norm": "FAN_OUT"}, 0, 1000**-0.5, (3 / 1000) ** 0.5),
        ({"type": "msra"}, 0, (2 / 500) ** 0.5, None),
        ({"type": "msra", "variance_norm": "AVERAGE"}, 0, (2 / 750) ** 0.5, None),
    ],
)
def test_distribution(filler, mean, deviation, reach):
    values = weights(filler)
    assert values.mean() == pytest.approx(mean, abs=0.03 * deviation)
    assert values.std() == pytest.approx(deviation, rel=0.02)
    if reach is None:
        assert abs(values - mean).max() > 3 * deviation
    else:
        assert abs(values - mean).max() == pytest.approx(reach, rel=0.01)


def test_sparse_is_the_number_of_outputs_that_an_input_reaches():
    values = weights({"type": "gaussian", "sparse": 4})
    assert np.count_nonzero(values, axis=0).mean() == pytest.approx(4, rel=0.1)


def test_positive_unitball_sums_to_one_for_each_output():
    values = weights({"type": "positive_unitball"})
    assert values.min() > 0
    np.testing.assert_allclose(values.sum((1, 2, 3)), 1, rtol=1e-5)


@pytest.mark.parametrize("ramp", [[1], [0.5, 1, 0.5], [0.25, 0.75, 0.75, 0.25]])
def test_bilinear_is_centred_in_every_pair_of_channels(ramp):
    assert (weights({"type": "bilinear"}, len(ramp)) == np.outer(ramp, ramp)).all()


def test_the_seed_decides():
    filler = {"type": "xavier"}
    assert (weights(filler, seed=1) == weights(filler, seed=1)).all()
    assert (weights(filler, seed=1) != weights(filler, seed=2)).any()
