"""The layers that run a Single Shot MultiBox Detector."""

import numpy as np

from protolint.layers import ssd as specs

from ..arrays import constant_array, empty
from ..kernels.boxes import decode, prior_boxes, suppress
from .base import Array, Context, Diffs, Layer, Layout
from .images import ImageLayer


class Normalize(ImageLayer):
    type = "Normalize"
    spec: specs.Normalize
    reads_bottoms = True

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        x = self.image(bottoms[0])
        gain = context.saved = 1 / np.sqrt(self._dots(x, x) + self.spec.eps)
        y = np.multiply(x, gain, out=empty(x.shape))
        y *= self.params[0].value
        return [self.blob(y)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        gain, scale = context.saved, self.params[0]
        diff, unit = self.image(diffs[0]), self.image(bottoms[0]) * gain
        by_channel = np.einsum("hwnc,hwnc->c", diff, unit)
        context.accumulate(scale, by_channel.sum() if self.spec.channel_shared else by_channel)
        diff = diff * scale.value
        return [self.blob((diff - unit * self._dots(diff, unit)) * gain)]

    def _dots(self, a: Array, b: Array) -> Array:
        dots: Array = np.vecdot(a, b)[..., None]
        return dots.sum((0, 1)) if self.spec.across_spatial else dots


class NormalizeBBox(Normalize):
    type = "NormalizeBBox"


class Permute(Layer):
    type = "Permute"
    spec: specs.Permute
    strided = repeats = True
    reads_bottoms = reads_tops = False

    def arrange(self) -> None:
        self._axes = self.spec.axes(self.bottom_shapes[0])
        self.per_sample = self._axes[:1] == [0]

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return [bottoms[0].transpose(self._axes)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        return [diffs[0].transpose(np.argsort(self._axes))]


class PriorBox(Layer):
    type = "PriorBox"
    spec: specs.PriorBox
    layout = Layout.ANY
    strided = repeats = True
    reads_bottoms = reads_tops = False

    def arrange(self) -> None:
        self._boxes = constant_array(prior_boxes(self.spec, self.bottom_shapes))

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return [self._boxes]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        return []


class DetectionOutput(Layer):
    type = "DetectionOutput"
    spec: specs.DetectionOutput
    dynamic = True

    def setup(self) -> None:
        if len(self.bottom_shapes) > 3:
            raise self.error("cannot be run with RefineDet's fourth and fifth bottoms")
        if not self.node.message.detection_output_param.normalized_bbox:
            raise self.error("cannot be run with OpenCV's `normalized_bbox: false`")

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        count = self.bottom_shapes[2][2] // 4
        priors, variances = bottoms[2].reshape(-1, count, 1, 4)[:2]
        found = []
        for image, (offsets, scores) in enumerate(zip(*bottoms[:2], strict=True)):
            offsets = offsets.reshape(count, -1, 4)
            if not self.spec.variance_encoded_in_target:
                offsets = offsets * variances
            boxes = decode(offsets, priors, self.spec.code_type)
            if self.spec.clip:
                boxes = boxes.clip(0, 1)
            found.append(self._detect(image, boxes, scores.reshape(count, -1)))
        rows = np.concatenate(found)
        if not len(rows):  # Caffe has no empty blobs here: each image gets a row of -1.
            rows = np.full((len(found), 7), -1)
            rows[:, 0] = range(len(found))
        return [rows[None, None]]

    def _detect(self, image: int, boxes: Array, scores: Array) -> Array:
        """An image's rows, by class and then by falling score. `boxes` is (priors, 1 or C, 4)."""
        spec, found = self.spec, [np.empty((0, 7))]
        for label, column in enumerate(np.ascontiguousarray(scores.T)):
            candidates = np.flatnonzero(column > spec.confidence_threshold)
            if label == spec.background_label or not len(candidates):
                continue
            candidates = candidates[_best(column[candidates], spec.top_k)]
            own = boxes[candidates, 0 if spec.share_location else label]
            kept = suppress(own, spec.nms_threshold, spec.eta, spec.keep_top_k)
            heads = np.broadcast_to((image, label), (len(kept), 2))
            found.append(np.column_stack([heads, column[candidates[kept]], own[kept]]))
        rows = np.concatenate(found)
        best: Array = rows[np.sort(_best(rows[:, 2], spec.keep_top_k))]
        return best


def _best(scores: Array, most: int) -> Array:
    """The indices of the highest scores, in order. A negative `most` is no limit."""
    indices = np.arange(len(scores))
    if 0 < most < len(scores):
        indices = np.flatnonzero(scores >= np.partition(scores, -most)[-most])
    return indices.take(np.argsort(-scores[indices], kind="stable")[: most if most >= 0 else None])
