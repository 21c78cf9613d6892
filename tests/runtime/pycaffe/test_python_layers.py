import sys

import numpy as np
import pytest

import protolint.runtime as caffe
from protolint import ProtolintError

MODULE = """
import caffe

class Gain(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.blobs[0].data[0] = float(self.param_str)

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * self.blobs[0].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[0] += (top[0].diff * bottom[0].data).sum()
        bottom[0].diff[...] = top[0].diff * self.blobs[0].data

class Growing(caffe.Layer):
    size = 0

    def reshape(self, bottom, top):
        top[0].reshape(max(self.size, 1), 2)

    def forward(self, bottom, top):
        top[0].data[...] = self.phase + 1
        self.size = top[0].num + 1
"""
INPUT = 'input: "x" input_shape { dim: [1, 2] }'
SUM = 'layer { name: "sum" type: "Reduction" bottom: "y" top: "sum" loss_weight: 1 }'


def python_layer(name, module="my_layers", bottom='bottom: "x"'):
    return f"""layer {{ name: "py" type: "Python" {bottom} top: "y" param {{ lr_mult: 2 }}
        python_param {{ module: "{module}" layer: "{name}" param_str: "3" }} }}"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_layers.py").write_text(MODULE)

    def write(*parts, name="net.prototxt"):
        (tmp_path / name).write_text("\n".join(parts))
        return tmp_path / name

    yield write
    for name in [name for name in sys.modules if name.split(".")[0] in ("caffe", "my_layers")]:
        del sys.modules[name]


def test_a_module_is_not_imported_unless_allowed(write):
    with pytest.raises(ProtolintError, match="--allow-python"):
        caffe.Net(write(INPUT, python_layer("Gain")), caffe.TEST)
    assert "my_layers" not in sys.modules


def test_only_a_layer_class_is_ever_called(write):
    with pytest.raises(ProtolintError, match=r"subclass of caffe\.Layer"):
        caffe.Net(write(INPUT, python_layer("len", "builtins")), caffe.TEST)


def test_a_missing_module_is_named(write):
    with pytest.raises(ProtolintError, match="cannot import `absent`"):
        caffe.Net(write(INPUT, python_layer("Gain", "absent")), caffe.TEST, allow_python=True)


def test_its_parameters_are_trained(write):
    write(INPUT, python_layer("Gain"), SUM)
    path = write('net: "net.prototxt" base_lr: 0.1 lr_policy: "fixed"', name="solver.prototxt")
    solver = caffe.get_solver(path, allow_python=True)
    solver.net.blobs["x"].data[...] = [1, 4]
    solver.step(1)
    assert solver.net.blobs["sum"].data == 15
    np.testing.assert_allclose(solver.net.params["py"][0].data, [3 - 0.1 * 2 * 5], 1e-6)


def test_its_tops_may_change_shape_at_each_pass(write):
    net = caffe.Net(write(python_layer("Growing", bottom=""), SUM), caffe.TEST, allow_python=True)
    assert [float(net.forward()["sum"]) for _ in range(3)] == [4, 8, 12]
    assert net.layers[0].size == 4


def test_param_str_also_has_faster_rcnns_name(write):
    net = caffe.Net(write(INPUT, python_layer("Gain")), caffe.TEST, allow_python=True)
    assert net.layers[1].param_str_ == "3"
