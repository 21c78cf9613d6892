import numpy as np
import pytest

from protolint.errors import ProtolintError
from tests.runtime import naive
from tests.runtime.layers.ssd_cases import RECORDING, heads
from tests.runtime.nets import assert_close, normal, open_net, run_layer


@pytest.mark.parametrize(("index", "head"), list(enumerate(heads())), ids=lambda _: "")
def test_equals_opencv(index, head):
    text, inputs = head
    outputs = open_net(text).forward(blobs=["priors"], **inputs)
    with np.load(RECORDING) as recorded:
        assert_close(outputs["priors"], recorded[f"priors{index}"])
        rows = recorded[f"detections{index}"][0, 0]
    # OpenCV pads the rows with zeros, and does not group them by class as SSD does.
    expected = sorted(rows[rows[:, 2] > 0], key=lambda row: (row[1], -row[2]))
    assert_close(outputs["detections"], [[expected]], 1e-5)


def detect(offsets, scores, priors, **fields):
    """With variances of one half."""
    both = np.reshape([priors, np.full_like(priors, 0.5)], (1, 2, -1))
    fields = {"num_classes": 2, **fields}
    return run_layer("DetectionOutput", offsets, scores, both, detection_output_param=fields)[0, 0]


@pytest.mark.parametrize("eta", [1, 0.97])
def test_suppression_in_each_image_of_a_batch(eta):
    corners = normal(300, 2) * 0.2
    priors = np.hstack([corners, corners + 0.5 + normal(300, 2, seed=1) * 0.2])
    scores, nms = normal(2, 300, 2), {"nms_threshold": 0.7, "eta": eta, "top_k": 200}
    rows = detect(np.zeros((2, 1200)), scores.reshape(2, -1), priors, nms_param=nms)
    expected = [
        [image, 1, scores[image, index, 1], *priors[index]]
        for image in (0, 1)
        for index in naive.suppress(priors, scores[image, :, 1], -np.inf, 0.7, eta, 200)
    ]
    assert_close(rows, expected)


@pytest.mark.parametrize(
    ("fields", "box"),
    [
        ({"code_type": "CORNER_SIZE"}, [1, 2, 4, 2]),
        ({"code_type": "CORNER_SIZE", "variance_encoded_in_target": True}, [2, 4, 6, 0]),
        ({"code_type": "CORNER", "clip": True}, [0.5, 0.5, 1, 1]),
    ],
)
def test_decoding(fields, box):
    rows = detect([[1, 1, 2, -1]], [[0, 1]], [[0.0, 0, 2, 4]], **fields)
    assert rows.tolist() == [[0, 1, 1, *box]]


def test_no_detections_give_a_row_for_each_image():
    rows = detect(np.zeros((2, 4)), np.zeros((2, 2)), [[0.0, 0, 1, 1]], confidence_threshold=0.5)
    assert rows.tolist() == [[0] + [-1] * 6, [1] + [-1] * 6]


def test_refinedet_is_refused():
    shapes = [(1, 4), (1, 2), (1, 2, 4), (1, 2), (1, 4)]
    with pytest.raises(ProtolintError, match="RefineDet"):
        run_layer(
            "DetectionOutput", *map(np.zeros, shapes), detection_output_param={"num_classes": 2}
        )
