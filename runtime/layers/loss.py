"""The losses that have no softmax in them."""

from operator import setitem
from typing import NamedTuple

import numpy as np

from protolint.layers import loss as specs

from ..arrays import empty
from ..kernels.blocks import block_totals
from ..kernels.channels import constant, in_blocks
from ..kernels.copying import zeros
from ..tape import do, put
from .activation import sigmoid, softplus
from .base import Array, Context, Diffs, Layer, Layout
from .indices import checked_indices, flat_positions

LOG_FLOOR = 1e-20  # Caffe takes the logarithm of no smaller probability.


def normalizer(spec: specs.NormalizedLoss, counted: Array, batch: int) -> float:
    """What a summed loss is divided by, given which of its terms are not ignored."""
    if spec.normalization == "PRE_FIXED":  # R-FCN's addition.
        return max(1.0, float(spec.layer.loss_param.pre_fixed_normalizer))
    valid = int(np.count_nonzero(counted))
    divisors = {"FULL": counted.size, "VALID": valid, "BATCH_SIZE": batch, "NONE": 1}
    return max(1, divisors[spec.normalization])


class Evaluated(NamedTuple):
    totals: Array  # Their sum is the loss, before it is divided.
    gradient: Array  # Of that sum, for the first bottom.
    counted: Array | None = None  # Which terms are not ignored, if the divisor depends on that.


class Loss(Layer):
    """A subclass gives the loss and its gradient at once, as they share most of their work."""

    recycles = repeats = True
    reads_bottoms = reads_tops = False
    symmetric = False  # The second bottom's gradient is the negative of the first's.

    def evaluate(self, bottoms: list[Array]) -> Evaluated:
        raise NotImplementedError

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        totals, gradient, counted = self.evaluate(bottoms)
        top, divisor = empty(()), empty(())
        do(self._divide, totals, counted, top, divisor)
        if context.differentiated:
            context.saved = gradient.reshape(-1), divisor
        return [top]

    def _divide(self, totals: Array, counted: Array | None, top: Array, divisor: Array) -> None:
        batch = self.bottom_shapes[0][0]
        divisor[...] = by = batch if counted is None else normalizer(self.spec, counted, batch)
        top[...] = sum(totals.tolist()) / by

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        gradient, divisor = context.saved
        factor = do(np.divide, diffs[0], divisor, out=empty(()))
        gradients: list[Array | None] = [None] * len(self.bottom_shapes)
        if self.node.propagate_down[0]:
            gradients[0] = _scaled(gradient, factor)
        if self.symmetric and self.node.propagate_down[1]:
            gradients[1] = _scaled(gradient, do(np.negative, factor, out=empty(())))
        return gradients


def _scaled(values: Array, factor: Array) -> Array:
    result = empty(values.shape)
    in_blocks(lambda run: do(np.multiply, values[run], factor, out=result[run]), values, arrays=0)
    return result


class PointwiseLoss(Loss):
    """Holds each prediction against its own target, so the order of the axes does not matter."""

    def arrange(self) -> None:
        alike = len(set(self.bottom_shapes)) == 1
        self.layout = Layout.ANY if alike else Layout.PLAIN


class EuclideanLoss(PointwiseLoss):
    type = "EuclideanLoss"
    symmetric = True

    def evaluate(self, bottoms: list[Array]) -> Evaluated:
        def squares(a: Array, b: Array, out: Array) -> float:
            return float(np.dot(np.subtract(a, b, out=out), out)) / 2

        a, b = (bottom.reshape(-1) for bottom in bottoms)
        return Evaluated(block_totals(squares, a, b, difference := empty(a.shape)), difference)


class SigmoidCrossEntropyLoss(PointwiseLoss):
    type = "SigmoidCrossEntropyLoss"
    spec: specs.SigmoidCrossEntropyLoss

    def evaluate(self, bottoms: list[Array]) -> Evaluated:
        ignored = self.spec.ignore_label

        def entropy(score: Array, target: Array, gradient: Array, counted: Array) -> float:
            losses = softplus(score) - score * target
            np.subtract(sigmoid(score), target, out=gradient)
            if ignored is not None:
                np.not_equal(np.trunc(target), ignored, out=counted)
                losses *= counted
                gradient *= counted
            return float(losses.sum())

        scores, targets = (bottom.reshape(-1) for bottom in bottoms)
        gradient, counted = empty(scores.shape), put(empty(scores.shape, bool), True)
        return Evaluated(
            block_totals(entropy, scores, targets, gradient, counted), gradient, counted
        )


class SmoothL1Loss(PointwiseLoss):
    """Fast R-CNN's. A third bottom weighs the differences, and a fourth their losses."""

    type = "SmoothL1Loss"
    symmetric = True

    def setup(self) -> None:
        if len(self.node.tops) > 1 or "loss_param" in self.node.message:
            raise self.error("cannot be run with R-FCN's second top or `loss_param`")

    def evaluate(self, bottoms: list[Array]) -> Evaluated:
        a, b, *weights = (bottom.reshape(-1) for bottom in bottoms)
        if any(weight.size != a.size for weight in weights):
            raise self.error("needs a weight for each prediction")
        gradient = empty(a.shape)
        return Evaluated(block_totals(self._smooth, gradient, a, b, *weights), gradient)

    def _smooth(self, gradient: Array, a: Array, b: Array, *weights: Array) -> float:
        inside, outside = (*weights, np.float32(1), np.float32(1))[:2]
        curvature = self.node.message.smooth_l1_loss_param.sigma**2
        difference = (a - b) * inside
        slope = np.clip(difference * curvature, -1, 1)
        gradient[...] = slope * inside * outside
        return float((slope * (difference - slope / (2 * curvature)) * outside).sum())


def _scores_and_labels(bottoms: list[Array]) -> tuple[Array, Array]:
    """A row for each item, all of whose values are its classes' scores, and its true class."""
    scores = bottoms[0].reshape(len(bottoms[0]), -1)
    return scores, bottoms[1].reshape(-1)[: len(scores)]


def _label_positions(layer: Layer, scores: Array, labels: Array) -> Array:
    classes = scores.shape[1]
    return flat_positions(scores, checked_indices(layer, labels, classes, "label", "classes"))


class HingeLoss(Loss):
    type = "HingeLoss"
    spec: specs.HingeLoss

    def evaluate(self, bottoms: list[Array]) -> Evaluated:
        def hinge(block: Array, labels: Array, out: Array) -> float:
            own, slopes = _label_positions(self, block, labels), out.reshape(-1)
            margins = 1 + block.ravel()
            margins[own] = 1 - block.take(own)
            np.maximum(margins, constant(0, len(margins)), out=margins)
            if self.spec.norm == "L1":
                total = np.dot(margins, np.greater(margins, 0, out=slopes))
            else:
                total = np.dot(margins, np.multiply(margins, 2, out=slopes)) / 2
            slopes[own] *= -1
            return float(total)

        scores, labels = _scores_and_labels(bottoms)
        gradient = empty(scores.shape)
        return Evaluated(block_totals(hinge, scores, labels, gradient), gradient)


class MultinomialLogisticLoss(Layer):
    """Its gradient is zero but for one value in each row, so it keeps only those."""

    type = "MultinomialLogisticLoss"
    recycles = repeats = True
    reads_bottoms = reads_tops = False

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        probabilities, labels = _scores_and_labels(bottoms)
        context.saved = empty(labels.shape, np.intp), empty(labels.shape)
        do(self._score, probabilities, labels, *context.saved, top := empty(()))
        return [top]

    def _score(self, scores: Array, labels: Array, own: Array, slopes: Array, top: Array) -> None:
        own[...] = _label_positions(self, scores, labels)
        likelihoods = np.maximum(scores.take(own), LOG_FLOOR)
        top[...] = -np.log(likelihoods).sum() / len(own)
        np.divide(-1 / len(own), likelihoods, out=slopes)

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        own, slopes = context.saved
        gradient = zeros(self.bottom_shapes[0])
        do(
            setitem,
            gradient.reshape(-1),
            own,
            do(np.multiply, slopes, diffs[0], out=empty(own.shape)),
        )
        return [gradient, None]


class ContrastiveLoss(Loss):
    type = "ContrastiveLoss"
    spec: specs.ContrastiveLoss
    symmetric = True

    def evaluate(self, bottoms: list[Array]) -> Evaluated:
        count = len(bottoms[0])
        a, b, labels = (bottom.reshape(len(bottom), -1)[:count] for bottom in bottoms)
        gradient = empty(a.shape)
        return Evaluated(block_totals(self._contrast, a, b, labels[:, 0], gradient), gradient)

    def _contrast(self, a: Array, b: Array, labels: Array, gradient: Array) -> float:
        similar = abs(labels) >= 1
        difference = np.subtract(a, b, out=gradient)
        squares = np.vecdot(difference, difference)
        if self.spec.legacy_version:
            losses = np.maximum(self.spec.margin - squares, 0)
            slopes = -np.sign(losses)
        else:
            distances = np.sqrt(squares)
            shortfalls = np.maximum(self.spec.margin - distances, 0)
            losses, slopes = shortfalls**2, -shortfalls / (distances + 1e-4)
        gradient *= np.where(similar, 1, slopes)[:, None]
        return float(np.where(similar, squares, losses).sum()) / 2
