"""Losses, and Accuracy: layers that hold predictions against targets and give one number."""

from collections.abc import Sequence
from typing import ClassVar

from protolint.layers.base import Arity, InPlace, LayerError, Spec
from protolint.layers.dims import (
    Shape,
    count,
    counts_differ,
    differ,
    differing_axis,
    four_axes,
    show_dim,
)
from protolint.wording import shape_text


class Comparison(Spec):
    """The first bottom holds predictions, and the second their targets."""

    bottoms: ClassVar[Arity] = (2, 2)
    no_gradient: Sequence[int] = (1,)

    def partial_top_shapes(self, bottoms: list[Shape | None]) -> Sequence[Shape | None]:
        return [(), None][: len(self.layer.top) or 1]

    def check_labels(self, bottoms: list[Shape], wanted: Shape) -> None:
        """There must be as many labels as a blob of the wanted shape holds."""
        if counts_differ(wanted, bottoms[1]):
            raise self.wrong_labels(bottoms, wanted)

    def wrong_labels(self, bottoms: list[Shape], wanted: Shape) -> LayerError:
        scores, labels = bottoms[:2]
        help = f"use labels of shape {shape_text(wanted)}"
        if None not in scores and count(scores) == count(labels):
            help = f"give class indices, not one-hot vectors: {help}"
        elif len(scores) == 4 and scores[0] is not None and scores[0] == count(labels):
            help = "for one label per image, end with global pooling or an InnerProduct"
        return LayerError(
            "label-mismatch",
            f"{self.describe(0, scores)} needs {show_dim(count(wanted))} labels, one for each "
            f"prediction, but {self.describe(1, labels)} holds {show_dim(count(labels))}",
            at=("bottom", 1),
            bottoms=[0, 1],
            axis=differing_axis(scores, labels, first=2),
            help=help,
        )

    def check_classes(self, bottoms: list[Shape], axis: int) -> int:
        """Check for one label at each position off the class axis, and return that axis."""
        scores = bottoms[0]
        axis = self.canonical_axis(axis, scores)
        self.check_labels(bottoms, scores[:axis] + scores[axis + 1 :])
        return axis


class Accuracy(Comparison):
    """The share of items whose label is among the `top_k` highest scores.

    A second top gives the accuracy of each class.
    """

    type = "Accuracy"
    blocks = ("accuracy_param",)
    tops = (1, 2)
    no_gradient = (0, 1)

    def resolve(self) -> None:
        accuracy = self.layer.accuracy_param
        if len(self.layer.top) > 1:
            self.in_place = InPlace.ABORTS
        self.top_k: int = accuracy.top_k
        self.axis: int = accuracy.axis
        self.ignore_label: int | None = (
            accuracy.ignore_label if "ignore_label" in accuracy else None
        )

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        classes = bottoms[0][self.check_classes(bottoms, self.axis)]
        if classes is not None and self.top_k > classes:
            message = (
                f"`top_k` is {self.top_k}, but {self.describe(0, bottoms[0])} "
                f"has only {classes} classes"
            )
            raise self.error("out-of-bounds", message, "top_k", bottoms=[0])
        return [(), (classes,)][: len(self.layer.top)]


class Loss(Comparison):
    is_loss = True

    def check_batch(self, bottoms: list[Shape]) -> None:
        self.check_rank(bottoms, 0, 1, None)
        self.check_rank(bottoms, 1, 1, None)
        if differ(bottoms[0][0], bottoms[1][0]):
            raise self.mismatch(bottoms, 0, 1, "must have the same batch size", axis=0)

    def check_same_count(self, bottoms: list[Shape]) -> None:
        self.check_batch(bottoms)
        a, b = bottoms
        if counts_differ(a[1:], b[1:]):
            each = " and ".join(show_dim(count(shape[1:])) for shape in (a, b))
            why = f"must hold as many values for each item, and hold {each}"
            raise self.mismatch(bottoms, 0, 1, why, differing_axis(a, b))

    def allows_force_backward(self, bottom_index: int) -> bool:
        return bottom_index != 1


class NormalizedLoss(Loss):
    """A loss that reads `loss_param`."""

    in_place = InPlace.ABORTS
    default_normalization = "VALID"

    def resolve(self) -> None:
        loss = self.layer.loss_param
        self.ignore_label: int | None = loss.ignore_label if "ignore_label" in loss else None
        self.normalization: str = self.default_normalization  # Or FULL, BATCH_SIZE, NONE.
        if "normalization" in loss:
            self.normalization = loss.normalization
        elif "normalize" in loss:
            self.normalization = "VALID" if loss.normalize else "BATCH_SIZE"


class SoftmaxWithLoss(NormalizedLoss):
    """Softmax followed by the cross-entropy with integer labels: the loss for classification.

    Give it raw scores. It needs one label for each position off the class axis.
    """

    type = "SoftmaxWithLoss"
    blocks = ("softmax_param", "loss_param")
    tops = (1, 2)

    def resolve(self) -> None:
        super().resolve()
        self.axis: int = self.layer.softmax_param.axis
        # Its inner Softmax inherits the loss weights, and no number of them suits both layers.
        if len(self.layer.top) > 1 and self.fork is None:
            raise LayerError(
                "wrong-blob-count",
                "Caffe aborts on its second top, with or without `loss_weight`",
                at=("top", 1),
                help="remove that top, and add a Softmax layer for the probabilities",
            )

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_batch(bottoms)
        self.check_classes(bottoms, self.axis)
        return [(), bottoms[0]][: len(self.layer.top) or 1]


class InfogainLoss(NormalizedLoss):
    """SoftmaxWithLoss with a matrix that weighs each pair of true and predicted class.

    The matrix, classes x classes, comes from `source` or from a third bottom.
    """

    type = "InfogainLoss"
    blocks = ("infogain_loss_param", "loss_param")
    required = ("source",)
    bottoms = (2, 3)
    tops = (1, 2)
    no_gradient = (1, 2)

    def resolve(self) -> None:
        super().resolve()
        infogain = self.layer.infogain_loss_param
        self.axis: int = infogain.axis
        self.source: str = infogain.source
        if len(self.layer.bottom) < 3 and not self.source:
            raise self.missing("source", '"matrix.binaryproto"')
        if "normalize" in self.layer.loss_param:
            raise LayerError(
                "invalid-parameter",
                "it does not accept `normalize`",
                at=("loss_param", "normalize"),
                help="use `normalization: VALID` for true, or `BATCH_SIZE` for false",
            )

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_batch(bottoms)
        classes = bottoms[0][self.check_classes(bottoms, self.axis)]
        if len(bottoms) == 3 and counts_differ(bottoms[2], (classes, classes)):
            why = f"do not fit: the matrix must hold {shape_text((classes, classes))} values"
            raise self.mismatch(bottoms, 0, 2, why)
        return [(), bottoms[0]][: len(self.layer.top) or 1]


class SigmoidCrossEntropyLoss(NormalizedLoss):
    """Sigmoid followed by the cross-entropy with targets from 0 to 1: the multi-label loss.

    Give it raw scores, and a target for each of them.
    """

    type = "SigmoidCrossEntropyLoss"
    blocks = ("loss_param",)
    default_normalization = "BATCH_SIZE"

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_same_count(bottoms)
        return [()]


class EuclideanLoss(Loss):
    """Half the squared distance between two blobs, averaged over the batch."""

    type = "EuclideanLoss"
    in_place = InPlace.ABORTS
    no_gradient = ()

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_same_count(bottoms)
        return [()]

    def allows_force_backward(self, bottom_index: int) -> bool:
        return True


class HingeLoss(Loss):
    """The one-against-all hinge loss of a support vector machine, plain (L1) or squared (L2)."""

    type = "HingeLoss"
    blocks = ("hinge_loss_param",)

    def resolve(self) -> None:
        self.norm: str = self.layer.hinge_loss_param.norm

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_batch(bottoms)
        return [()]


class MultinomialLogisticLoss(Loss):
    """The cross-entropy of probabilities with integer labels. SoftmaxWithLoss is more stable."""

    type = "MultinomialLogisticLoss"
    backward_reads_bottom = True

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_batch(bottoms)
        self.check_rank(bottoms, 1, 1, 4)
        if counts_differ(bottoms[1][1:], ()):
            raise self.wrong_labels(bottoms, bottoms[0][:1])
        return [()]


class ContrastiveLoss(Loss):
    """Pulls similar pairs of vectors together, and pushes the others at least `margin` apart.

    The bottoms are two (N, C) blobs and N labels: 1 for similar, 0 for not.
    """

    type = "ContrastiveLoss"
    blocks = ("contrastive_loss_param",)
    bottoms = (3, 3)
    no_gradient = ()

    def resolve(self) -> None:
        contrastive = self.layer.contrastive_loss_param
        self.margin: float = contrastive.margin
        self.legacy_version: bool = contrastive.legacy_version

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_batch(bottoms)
        for index, bottom in enumerate(bottoms):
            self.check_rank(bottoms, index, 0, 4)
            free = 1 if index == 2 else 2
            wanted = bottom[:free] + (1,) * (len(bottom) - free)
            meaning = "one label for each pair" if index == 2 else "one vector for each item"
            self.check_shape(bottoms, index, wanted, meaning)
        a, b, labels = map(four_axes, bottoms)
        if differ(a[1], b[1]):
            raise self.mismatch(bottoms, 0, 1, "must hold vectors of the same length")
        if a[0] is not None and labels[0] is not None and labels[0] < a[0]:
            raise self.mismatch(bottoms, 0, 2, "must have the same batch size")
        return [()]

    def allows_force_backward(self, bottom_index: int) -> bool:
        return bottom_index != 2
