"""The losses that have no softmax in them."""

import numpy as np

from protolint.layers import loss as specs

from ..arrays import empty
from ..kernels.blocks import blockwise
from ..kernels.channels import constant
from ..kernels.copying import zeros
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


class Loss(Layer):
    """A subclass gives the loss and its gradient at once, as they share most of their work."""

    reads_bottoms = reads_tops = False
    symmetric = False  # The second bottom's gradient is the negative of the first's.

    def evaluate(self, bottoms: list[Array]) -> tuple[float, Array, float]:
        """A sum, its gradient for the first bottom, and what both are to be divided by."""
        raise NotImplementedError

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        total, gradient, divisor = self.evaluate(bottoms)
        if context.differentiated:
            context.saved = gradient, divisor
        return [np.asarray(total / divisor)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        gradient, divisor = context.saved
        signs = (1, -1) if self.symmetric else (1,)
        gradients: list[Array | None] = [None] * len(self.bottom_shapes)
        for index, sign in enumerate(signs):
            if self.node.propagate_down[index]:
                gradients[index] = _scaled(gradient.reshape(-1), sign * float(diffs[0]) / divisor)
        return gradients


def _scaled(values: Array, factor: float) -> Array:
    result = empty(values.shape)
    blockwise(lambda block, out: np.multiply(block, factor, out=out), values, result)
    return result


class PointwiseLoss(Loss):
    """Holds each prediction against its own target, so the order of the axes does not matter."""

    def arrange(self) -> None:
        alike = len(set(self.bottom_shapes)) == 1
        self.layout = Layout.ANY if alike else Layout.PLAIN


class EuclideanLoss(PointwiseLoss):
    type = "EuclideanLoss"
    symmetric = True

    def evaluate(self, bottoms: list[Array]) -> tuple[float, Array, float]:
        def squares(a: Array, b: Array, out: Array) -> float:
            return float(np.dot(np.subtract(a, b, out=out), out))

        difference = empty((bottoms[0].size,))
        total = sum(blockwise(squares, bottoms[0].ravel(), bottoms[1].ravel(), difference))
        return total / 2, difference, self.bottom_shapes[0][0]


class SigmoidCrossEntropyLoss(PointwiseLoss):
    type = "SigmoidCrossEntropyLoss"
    spec: specs.SigmoidCrossEntropyLoss

    def evaluate(self, bottoms: list[Array]) -> tuple[float, Array, float]:
        ignored = self.spec.ignore_label

        def entropy(score: Array, target: Array, gradient: Array, counted: Array) -> float:
            losses = softplus(score) - score * target
            np.subtract(sigmoid(score), target, out=gradient)
            if ignored is not None:
                np.not_equal(np.trunc(target), ignored, out=counted)
                losses *= counted
                gradient *= counted
            return float(losses.sum())

        gradient, counted = empty((bottoms[0].size,)), np.ones(bottoms[0].size, bool)
        total = sum(blockwise(entropy, bottoms[0].ravel(), bottoms[1].ravel(), gradient, counted))
        return total, gradient, normalizer(self.spec, counted, self.bottom_shapes[0][0])


class SmoothL1Loss(PointwiseLoss):
    """Fast R-CNN's. A third bottom weighs the differences, and a fourth their losses."""

    type = "SmoothL1Loss"
    symmetric = True

    def setup(self) -> None:
        if len(self.node.tops) > 1 or "loss_param" in self.node.message:
            raise self.error("cannot be run with R-FCN's second top or `loss_param`")

    def evaluate(self, bottoms: list[Array]) -> tuple[float, Array, float]:
        a, b, *weights = (bottom.ravel() for bottom in bottoms)
        if any(weight.size != a.size for weight in weights):
            raise self.error("needs a weight for each prediction")
        inside, outside = (*weights, np.float32(1), np.float32(1))[:2]
        curvature = self.node.message.smooth_l1_loss_param.sigma**2
        difference = (a - b) * inside
        slope = np.clip(difference * curvature, -1, 1)
        losses = slope * (difference - slope / (2 * curvature)) * outside
        return losses.sum(), slope * inside * outside, self.bottom_shapes[0][0]


def _scores_and_labels(layer: Layer, bottoms: list[Array]) -> tuple[Array, Array]:
    """A row for each item, all of whose values are its classes' scores, and its true class."""
    scores = bottoms[0].reshape(len(bottoms[0]), -1)
    count, classes = scores.shape
    return scores, checked_indices(layer, bottoms[1].ravel()[:count], classes, "label", "classes")


class HingeLoss(Loss):
    type = "HingeLoss"
    spec: specs.HingeLoss

    def evaluate(self, bottoms: list[Array]) -> tuple[float, Array, float]:
        def hinge(block: Array, labels: Array, out: Array) -> float:
            own, slopes = flat_positions(block, labels), out.reshape(-1)
            margins = 1 + block.ravel()
            margins[own] = 1 - block.take(own)
            np.maximum(margins, constant(0, len(margins)), out=margins)
            if self.spec.norm == "L1":
                total = np.dot(margins, np.greater(margins, 0, out=slopes))
            else:
                total = np.dot(margins, np.multiply(margins, 2, out=slopes)) / 2
            slopes[own] *= -1
            return float(total)

        scores, labels = _scores_and_labels(self, bottoms)
        gradient = empty(scores.shape)
        return sum(blockwise(hinge, scores, labels, gradient)), gradient, len(scores)


class MultinomialLogisticLoss(Layer):
    """Its gradient is zero but for one value in each row, so it keeps only those."""

    type = "MultinomialLogisticLoss"
    reads_bottoms = reads_tops = False

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        probabilities, labels = _scores_and_labels(self, bottoms)
        own = flat_positions(probabilities, labels)
        likelihoods = np.maximum(probabilities.take(own), LOG_FLOOR)
        context.saved = own, likelihoods
        return [-np.log(likelihoods).sum() / len(own)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        own, likelihoods = context.saved
        gradient = zeros(self.bottom_shapes[0])
        gradient.put(own, -float(diffs[0]) / len(own) / likelihoods)
        return [gradient, None]


class ContrastiveLoss(Loss):
    type = "ContrastiveLoss"
    spec: specs.ContrastiveLoss
    symmetric = True

    def evaluate(self, bottoms: list[Array]) -> tuple[float, Array, float]:
        count = len(bottoms[0])
        a, b, labels = (bottom.reshape(len(bottom), -1)[:count] for bottom in bottoms)
        gradient = empty(a.shape)
        total = sum(blockwise(self._contrast, a, b, abs(labels[:, 0]) >= 1, gradient))
        return total / 2, gradient, count

    def _contrast(self, a: Array, b: Array, similar: Array, gradient: Array) -> float:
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
        return float(np.where(similar, squares, losses).sum())
