"""The losses that have no softmax in them."""

import numpy as np

from protolint.layers import loss as specs

from ..arrays import empty
from ..kernels.blocks import blockwise, row_sums
from .activation import sigmoid, softplus
from .base import Array, Context, Diffs, Layer, Layout
from .indices import checked_indices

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
                factor = sign * float(diffs[0]) / divisor
                gradients[index] = np.multiply(gradient, factor, out=empty(gradient.shape))
        return gradients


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


class ItemLoss(Loss):
    """Takes all the values of an item as its classes' scores."""

    def scores_and_labels(self, bottoms: list[Array]) -> tuple[Array, tuple[Array, Array]]:
        """A row for each item, and an index that picks each row's true class."""
        scores = bottoms[0].reshape(len(bottoms[0]), -1)
        count, classes = scores.shape
        labels = checked_indices(self, bottoms[1].ravel()[:count], classes, "label", "classes")
        return scores, (np.arange(count), labels)


class HingeLoss(ItemLoss):
    type = "HingeLoss"
    spec: specs.HingeLoss

    def evaluate(self, bottoms: list[Array]) -> tuple[float, Array, float]:
        scores, own = self.scores_and_labels(bottoms)
        margins = 1 + scores
        margins[own] = 1 - scores[own]
        np.maximum(margins, 0, out=margins)
        if self.spec.norm == "L1":
            total, gradient = margins.sum(), (margins > 0).astype(np.float32)
        else:
            total, gradient = np.vdot(margins, margins), 2 * margins
        gradient[own] *= -1
        return total, gradient, len(scores)


class MultinomialLogisticLoss(ItemLoss):
    type = "MultinomialLogisticLoss"

    def evaluate(self, bottoms: list[Array]) -> tuple[float, Array, float]:
        probabilities, own = self.scores_and_labels(bottoms)
        likelihoods = np.maximum(probabilities[own], LOG_FLOOR)
        gradient = np.zeros_like(probabilities)
        gradient[own] = -1 / likelihoods
        return -np.log(likelihoods).sum(), gradient, len(probabilities)


class ContrastiveLoss(Loss):
    type = "ContrastiveLoss"
    spec: specs.ContrastiveLoss
    symmetric = True

    def evaluate(self, bottoms: list[Array]) -> tuple[float, Array, float]:
        count = len(bottoms[0])
        a, b, labels = (bottom.reshape(len(bottom), -1)[:count] for bottom in bottoms)
        difference = a - b
        squares = row_sums(difference * difference)
        if self.spec.legacy_version:
            losses = np.maximum(self.spec.margin - squares, 0)
            slopes = -np.sign(losses)
        else:
            distances = np.sqrt(squares)
            shortfalls = np.maximum(self.spec.margin - distances, 0)
            losses, slopes = shortfalls**2, -shortfalls / (distances + 1e-4)
        similar = abs(labels[:, 0]) >= 1
        difference *= np.where(similar, 1, slopes)[:, None]
        return np.where(similar, squares, losses).sum() / 2, difference, count
