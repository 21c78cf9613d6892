"""SSD's boxes. A box is (left, top, right, bottom) on the last axis, in units of the image."""

import numpy as np

from protolint.layers.ssd import PriorBox

from ..arrays import Array, Shape

_CHUNK = 64  # Candidates whose overlaps are worked out at once.


def prior_boxes(spec: PriorBox, bottoms: list[Shape]) -> Array:
    """A PriorBox layer's top, (1, 2, boxes * 4), which depends only on its bottoms' shapes."""
    sizes = [(*shape, 1, 1, 1, 1)[2:4] for shape in bottoms]
    (rows, columns), (height, width) = sizes[0], spec.image_size or sizes[1]
    step_y, step_x = spec.step or (height / rows, width / columns)
    x, y = np.meshgrid(np.arange(columns), np.arange(rows))
    offsets = np.array(spec.offsets or [(spec.offset, spec.offset)])[:, ::-1]
    # The axes are position, box, offset, and x or y.
    centres = (np.stack([x, y], -1).reshape(-1, 1, 1, 2) + offsets) * (step_x, step_y)
    halves = np.array(spec.boxes)[:, None] / 2
    corners = np.concatenate([centres - halves, centres + halves], -1) / ((width, height) * 2)
    if spec.clip:
        corners = corners.clip(0, 1)
    both = np.array([corners, np.broadcast_to(spec.variances, corners.shape)], np.float32)
    return both.reshape(1, 2, -1)


def decode(offsets: Array, priors: Array, code_type: str) -> Array:
    """The boxes that offsets stand for, once they have been scaled by the priors' variances."""
    if code_type == "CORNER":
        return np.asarray(priors + offsets)
    sizes = priors[..., 2:] - priors[..., :2]
    if code_type == "CORNER_SIZE":
        return np.asarray(priors + offsets * np.tile(sizes, 2))
    centres = (priors[..., :2] + priors[..., 2:]) / 2 + offsets[..., :2] * sizes
    halves = np.exp(offsets[..., 2:]) * sizes / 2
    return np.concatenate([centres - halves, centres + halves], -1)


def suppress(boxes: Array, threshold: float, eta: float, most: int) -> list[int]:
    """Of boxes in order of merit, the first `most` that overlap no kept one above `threshold`.

    Each kept box multiplies a threshold above 0.5 by `eta`.
    """
    kept: list[int] = []
    for start in range(0, len(boxes), _CHUNK):
        chunk = boxes[start : start + _CHUNK]
        overlaps = _overlaps(np.concatenate([chunk, boxes[kept]]), chunk)
        worst = overlaps[len(chunk) :].max(0, initial=0)
        for index in range(len(chunk)):
            if len(kept) == most:
                return kept
            if worst[index] <= threshold:
                kept.append(start + index)
                np.maximum(worst, overlaps[index], out=worst)
                threshold *= eta if threshold > 0.5 else 1
    return kept


def _overlaps(a: Array, b: Array) -> Array:
    """Intersection over union, for each box of `a` with each of `b`."""
    a, b = a.T[:, :, None], np.ascontiguousarray(b.T)[:, None]
    sides = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared = sides[0] * sides[1]
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    ratios: Array = np.divide(shared, union, out=shared, where=shared > 0)
    return ratios
