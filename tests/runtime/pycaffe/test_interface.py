import json
import pickle
import subprocess
import sys

import cv2
import numpy as np
import pytest

import protolint.runtime as caffe
from protolint.runtime.proto import caffe_pb2
from tests.runtime.pycaffe.programs import PROGRAMS, RECORDING, classifier, image


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_a_program_gives_what_it_gives_in_pycaffe(program):
    expected, result = json.loads(RECORDING.read_text())[program.__name__], program(caffe)
    if isinstance(expected, str):
        assert result.replace(".0\n", "\n") == expected.replace(".0\n", "\n")
    else:
        np.testing.assert_allclose(result, expected, atol=1e-4)


def test_oversampling_averages_the_scores_of_ten_crops():
    net, picture = classifier(caffe), image(6, 7, 3)
    inputs = [net.transformer.preprocess("data", c) for c in caffe.io.oversample([picture], (4, 4))]
    expected = np.mean([net.params["fc"][0].data @ crop.ravel() for crop in inputs], axis=0)
    np.testing.assert_allclose(net.predict([picture]), [expected], atol=1e-4)


def test_a_net_spec_may_be_deeper_than_the_call_stack():
    top = caffe.layers.Input()
    for _ in range(3000):
        top = caffe.layers.ReLU(top)
    assert len(top.to_proto().layer) == 3001


def test_a_net_spec_lists_and_forgets_its_tops():
    spec = caffe.NetSpec()
    spec.data = caffe.layers.Input()
    spec.relu = caffe.layers.ReLU(spec.data)
    assert spec.keys() == ["data", "relu"]
    del spec["relu"]
    assert [layer.name for layer in spec.to_proto().layer] == ["data"]


@pytest.mark.parametrize(
    ("fields", "problem"), [({"stride": 2}, "scales differ"), ({"kernel_size": 3}, "offset")]
)
def test_tops_that_no_crop_aligns_are_refused(fields, problem):
    data = caffe.layers.Input()
    conv = caffe.layers.Convolution(data, **{"kernel_size": 1} | fields)
    with pytest.raises(AssertionError, match=problem):
        caffe.coord_map.crop(conv, data)


def test_a_misspelt_keyword_is_named():
    with pytest.raises(AttributeError, match="kernal_size"):
        caffe.layers.Pooling(caffe.layers.Input(), kernal_size=2).to_proto()


def test_messages_have_their_enums_and_can_be_pickled():
    solver = caffe_pb2.SolverParameter(solver_mode=caffe_pb2.SolverParameter.CPU)
    assert pickle.loads(pickle.dumps(solver)) == solver
    assert caffe_pb2.Phase.Name(caffe_pb2.TEST) == "TEST"


def test_an_image_loads_as_rgb_from_0_to_1(tmp_path):
    path = tmp_path / "red.png"
    cv2.imwrite(str(path), np.full((2, 2, 4), (0, 51, 255, 9), np.uint8))
    np.testing.assert_allclose(caffe.io.load_image(path)[0, 0], [1, 0.2, 0])
    np.testing.assert_allclose(
        caffe.io.load_image(path, False)[0, 0], [0.2125 + 0.2 * 0.7154], 1e-6
    )


def test_a_random_seed_repeats_the_fillers(tmp_path):
    path = tmp_path / "net.prototxt"
    top = caffe.layers.Input(shape={"dim": [1, 9]})
    top = caffe.layers.InnerProduct(top, num_output=2, weight_filler={"type": "gaussian"})
    path.write_text(str(top.to_proto()))

    def weights(seed=None):
        if seed is not None:
            caffe.set_random_seed(seed)
        return caffe.Net(path, caffe.TEST).params["InnerProduct1"][0].data.tolist()

    assert weights(1) == weights(1) != weights()


def test_installed_as_caffe_every_import_gives_our_modules():
    program = """
import protolint.runtime as ours
ours.install_as_caffe()
import caffe, caffe.io, caffe.proto.caffe_pb2 as pb
from caffe import layers as L, params as P
from caffe.proto import caffe_pb2
assert caffe is ours and caffe.io is ours.io and pb is caffe_pb2
print(L.Pooling(pool=P.Pooling.AVE).to_proto().layer[0].pooling_param.pool)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"
