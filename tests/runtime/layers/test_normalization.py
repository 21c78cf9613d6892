"""BatchNorm on channels far from zero, against double precision."""

import numpy as np
import pytest

from tests.helpers import layer
from tests.runtime.nets import assert_close, normal, open_net

SHAPE = (16, 4, 40, 40)
NET = (
    "force_backward: true\n"
    + layer("Input", "", "x", f"input_param {{ shape {{ dim: {list(SHAPE)} }} }}")
    + layer("BatchNorm", "x", "y")
    + layer("Scale", "y", "y", name="scale")
)


@pytest.mark.parametrize("threads", [1, 2])
def test_moments_and_the_scales_gradient_keep_their_digits(threads):
    net = open_net(NET, "TRAIN", threads=threads)
    dy = 1 + normal(*SHAPE, seed=1)
    spreads, means = np.float32([[1, 1, 0.01, 0], [0, 100, 100, 100.3]])[..., None, None]
    # The first pass has no such channel, so the second one's tape must be ready for them.
    for x in (normal(*SHAPE), normal(*SHAPE) * spreads + means):
        net.clear_param_diffs()
        y = net.forward(x=x)["y"].copy()
        net.backward(y=dy)
        centred = x - x.mean((0, 2, 3), np.float64, keepdims=True)
        expected = centred / np.sqrt(np.square(centred).mean((0, 2, 3), keepdims=True) + 1e-5)
        assert_close(y, expected, 1e-3)
        assert_close(net.params["scale"][0].diff, (expected * dy).sum((0, 2, 3)), 1e-3)
