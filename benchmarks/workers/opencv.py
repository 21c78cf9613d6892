"""Measures OpenCV 4's `dnn` module."""

from typing import Any

import cv2
from common import draw_inputs, median_ms, serve


def measure(job: Any) -> Any:
    cv2.setNumThreads(job["threads"])
    net = cv2.dnn.readNetFromCaffe(job["net"], job["weights"])
    images = draw_inputs(job)["data"]

    def forward() -> None:
        net.setInput(images)
        net.forward()

    return {"ms": median_ms(forward, job["seconds"])}


serve(measure)
