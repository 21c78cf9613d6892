"""Small SSD heads. Run with a Python that has OpenCV 4, this records what OpenCV makes of them:

python -m tests.runtime.layers.ssd_cases
"""

import itertools
from pathlib import Path

import numpy as np

from tests.runtime.oracle.builder import Builder

RECORDING = Path(__file__).with_name("opencv_ssd.npz")
CLASSES = 3
# Each gives six boxes at a position.
PRIORS = [
    {"min_size": 12, "max_size": 20, "aspect_ratio": [2, 3], "variance": [0.1, 0.1, 0.2, 0.2]},
    {"min_size": [8, 17], "aspect_ratio": [2, 2], "clip": True, "step": 9, "offset": 0.25},
    {"min_size": [9, 21], "max_size": [14, 30], "aspect_ratio": 3, "flip": False, "variance": 0.3},
    {"min_size": 10, "aspect_ratio": 2, "offset_h": [0.2, 0.7], "offset_w": [0.5, 0.1]},
    {"width": [5, 9, 12, 20, 7, 30], "height": [8, 9, 4, 25, 16, 11], "step_h": 7, "step_w": 6},
]
OUTPUTS = [
    {"code_type": "CENTER_SIZE", "nms_param": {"nms_threshold": 0.45, "top_k": 100}},
    {"code_type": "CORNER", "nms_param": {"nms_threshold": 0.2}, "background_label_id": 1},
    {"code_type": "CENTER_SIZE", "nms_param": {"nms_threshold": 0.3}, "share_location": False},
]


def heads():
    """Each net's text and inputs. Its outputs are `priors` and `detections`."""
    for seed, (prior, output) in enumerate(itertools.product(PRIORS, OUTPUTS)):
        net, boxes = Builder(), 4 * 5 * 6
        net.backward = False
        sets = 1 if output.get("share_location", True) else CLASSES
        maps = [net.input([1, 2, 4, 5]), net.input([1, 3, 40, 44])]
        net.add(
            "PriorBox",
            maps,
            ["priors"],
            prior_box_param={"flip": True, "clip": False, "variance": 0.1, **prior},
        )
        bottoms = [net.input([1, boxes * sets * 4]), net.input([1, boxes * CLASSES]), "priors"]
        fields = {"num_classes": CLASSES, "share_location": True, "background_label_id": 0}
        fields |= {"keep_top_k": 40, "confidence_threshold": 0.3, **output}
        net.add("DetectionOutput", bottoms, ["detections"], detection_output_param=fields)
        random = np.random.RandomState(seed)
        yield net.text(), {k: random.uniform(-1, 1, s).astype("f4") for k, s in net.shapes.items()}


if __name__ == "__main__":
    import cv2

    results = {}
    for index, (text, inputs) in enumerate(heads()):
        net = cv2.dnn.readNetFromCaffe(np.frombuffer(text.encode(), np.uint8))
        for name, array in inputs.items():
            net.setInput(array, name)
        priors, detections = net.forward(["priorbox0", "detectionoutput1"])
        results |= {f"priors{index}": priors, f"detections{index}": detections}
    np.savez_compressed(RECORDING, **results)
