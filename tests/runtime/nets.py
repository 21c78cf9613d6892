"""Short ways to run a net, or one layer, from a test."""

import tempfile
from pathlib import Path

import numpy as np

import protolint.runtime as caffe
from tests.runtime.oracle.builder import single_layer


def open_net(text, phase="TEST", **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "net.prototxt")
        path.write_text(text)
        return caffe.Net(str(path), getattr(caffe, phase), **options)


def run_layer(type, *bottoms, params=(), tops=1, options=None, **fields):
    """One layer's top, or a list of its tops, for the given arrays."""
    bottoms = [np.asarray(bottom, np.float32) for bottom in bottoms]
    case = single_layer(type, *(bottom.shape for bottom in bottoms), tops=tops, **fields)
    net = open_net(case["net"], **(options or {}))
    for blob, value in zip(next(iter(net.params.values()), []), params, strict=False):
        blob.data[...] = value
    outputs = net.forward(**dict(zip(case["inputs"], bottoms, strict=True)))
    results = [outputs[name] for name in case["watched"]]
    return results[0] if tops == 1 else results


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_close(ours, expected, tolerance=1e-4):
    """Equal shapes, and values within `tolerance` of the largest."""
    expected = np.asarray(expected)
    assert ours.shape == expected.shape
    np.testing.assert_allclose(ours, expected, 0, tolerance * np.abs(expected).max(initial=0))
