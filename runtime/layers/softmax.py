"""Layers over an axis of classes: Softmax, the losses that include it, Accuracy and ArgMax."""

from math import prod

import numpy as np

from protolint.layers import activation, loss, reshaping

from ..arrays import empty, oriented, reuse
from ..data.paths import locate
from ..formats import blob_files
from ..kernels.blocks import blockwise, row_sums
from ..kernels.channels import constant
from ..kernels.copying import contiguous
from ..tape import do
from .base import Array, Context, Diffs, Layer, Layout
from .indices import checked_indices, flat_positions
from .loss import LOG_FLOOR, normalizer

_FLOAT = np.finfo(np.float32)
_SAFE_EXPONENT = 40  # Scores up to this size give no overflow, and no ratio that underflows.


def exponentials(scores: Array, out: Array) -> Array:
    """Write softmax's numerators for each row to `out`, and return the denominators."""
    sums = empty((len(scores),))

    def compute(block: Array, exps: Array, totals: Array) -> None:
        # The maximum of each short row would cost more than all the rest.
        if not -_SAFE_EXPONENT < block.min(initial=0) <= block.max(initial=0) < _SAFE_EXPONENT:
            block = block - np.take_along_axis(block, block.argmax(1)[:, None], 1)
        totals[...] = row_sums(np.exp(block, out=exps))

    blockwise(compute, scores, out, sums)
    return sums


def scale_rows(matrix: Array, factors: Array, out: Array) -> Array:
    blockwise(np.multiply, matrix, factors[:, None], out)
    return out


def softmax(scores: Array, out: Array) -> Array:
    sums = exponentials(scores, out)
    return scale_rows(out, do(np.reciprocal, sums, out=sums), out)


class OverClasses(Layer):
    """Sees its first bottom as a matrix: a row for each position, a column for each class."""

    def arrange(self) -> None:
        shape = self.bottom_shapes[0]
        self.axis = self.spec.axis % len(shape)
        spatial = len(shape) == 4 and self.axis == 1  # That layout has the classes last.
        self.layout = Layout.SPATIAL if spatial else Layout.PLAIN
        self._stored_axis = 3 if spatial else self.axis

    def rows(self, blob: Array) -> Array:
        if self._stored_axis != blob.ndim - 1:
            blob = contiguous(np.moveaxis(blob, self._stored_axis, -1))
        return blob.reshape(-1, blob.shape[-1])

    def blob(self, rows: Array, shape: tuple[int, ...]) -> Array:
        """Undo `rows`, for a blob that had the given shape in the layer's layout."""
        axis = self._stored_axis
        moved = rows.reshape(*shape[:axis], *shape[axis + 1 :], rows.shape[1])
        return moved if axis == len(shape) - 1 else np.moveaxis(moved, -1, axis)

    def labels(self, blob: Array) -> tuple[Array, Array]:
        """Each row's label, and whether it counts. An ignored label becomes 0."""
        shape, ignored = self.bottom_shapes[0], self.spec.ignore_label
        aligned = oriented(blob, self.layout).reshape(
            *shape[: self.axis], 1, *shape[self.axis + 1 :]
        )
        values = oriented(aligned, self.layout)
        labels = checked_indices(self, values, shape[self.axis], "label", "classes", ignored)
        if ignored is None:
            return labels, np.ones(len(labels), bool)
        counted = labels != ignored
        return labels * counted, counted


class Softmax(OverClasses):
    type = "Softmax"
    spec: activation.Softmax
    reads_bottoms = False
    recycles = repeats = True

    def arrange(self) -> None:
        super().arrange()
        self.per_sample = self.axis > 0

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        scores = self.rows(bottoms[0])
        return [self.blob(softmax(scores, reuse(scores)), bottoms[0].shape)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        def differentiate(diff: Array, top: Array, out: Array) -> None:
            np.multiply(diff - row_sums(diff * top)[:, None], top, out=out)

        diff = self.rows(diffs[0])
        gradient = reuse(diff)
        blockwise(differentiate, diff, self.rows(tops[0]), gradient)
        return [self.blob(gradient, diffs[0].shape)]


class SoftmaxLoss(OverClasses):
    reads_bottoms = reads_tops = False

    def weights(self, counted: Array) -> Array:
        """What each row's loss is multiplied by."""
        batch = prod(self.bottom_shapes[0][: self.axis])
        return counted * np.float32(1 / normalizer(self.spec, counted, batch))


class SoftmaxWithLoss(SoftmaxLoss):
    type = "SoftmaxWithLoss"
    spec: loss.SoftmaxWithLoss
    recycles = repeats = True

    def setup(self) -> None:
        if len(self.node.tops) > 1:
            raise self.error("cannot be run with R-FCN's further tops")

    def arrange(self) -> None:
        super().arrange()
        fields, classes = self.node.message.loss_param, self.bottom_shapes[0][self.axis]
        self._class_weights = None
        if getattr(fields, "weight_by_label_freqs", False):  # Only SegNet's schema has it.
            self._class_weights = np.array(fields.class_weighting, np.float32)
            if len(self._class_weights) != classes:
                raise self.error(f"needs a `class_weighting` for each of its {classes} classes")

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        scores = self.rows(bottoms[0])
        exps, total = empty(scores.shape), empty((1,))
        rows = exponentials(scores, exps), empty((len(scores),), np.intp), empty((len(scores),))
        do(self._score, exps, bottoms[1], *rows, total)
        if context.differentiated:
            context.saved = exps, rows, bottoms[0].shape
        return [total]

    def _score(
        self, exps: Array, blob: Array, sums: Array, positions: Array, weights: Array, total: Array
    ) -> None:
        """Write the flat position of each row's label, the row's weight, and the loss."""
        labels, counted = self.labels(blob)
        positions[...], weights[...] = flat_positions(exps, labels), self.weights(counted)
        if self._class_weights is not None:
            weights *= self._class_weights[labels]
        logs = np.log(np.maximum(exps.take(positions) / sums, _FLOAT.tiny))
        total[...] = 0 - (logs * weights).sum()

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        exps, (sums, positions, weights), shape = context.saved
        weights = do(np.multiply, weights, diffs[0], out=empty(sums.shape))
        factors = do(np.divide, weights, sums, out=empty(sums.shape))
        gradient = scale_rows(exps, factors, empty(exps.shape))
        do(np.subtract.at, gradient.reshape(-1), positions, weights)
        return [self.blob(gradient, shape), None]


class InfogainLoss(SoftmaxLoss):
    type = "InfogainLoss"
    spec: loss.InfogainLoss

    def setup(self) -> None:
        if len(self.bottom_shapes) < 3:
            path = locate(self.spec.source, self.node.span.source.path, "infogain matrix")
            self._matrix = blob_files.read_blob_file(path, "infogain matrix")

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        scores, shape = self.rows(bottoms[0]), bottoms[0].shape
        matrix = oriented(bottoms[2], self.layout) if len(bottoms) == 3 else self._matrix
        classes = scores.shape[1]
        if matrix.size != classes**2:
            raise self.error(
                f"has {classes} classes, so its matrix needs {classes**2} values, not {matrix.size}"
            )
        labels, counted = self.labels(bottoms[1])
        gains = matrix.reshape(classes, classes)[labels] * self.weights(counted)[:, None]
        probabilities = softmax(scores, empty(scores.shape))
        context.saved = probabilities, gains, shape
        total = 0 - (gains * np.log(np.maximum(probabilities, LOG_FLOOR))).sum()
        return [total, self.blob(probabilities, shape)][: len(self.top_shapes)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        probabilities, gains, shape = context.saved
        gradient = (probabilities * row_sums(gains)[:, None] - gains) * diffs[0]
        return [self.blob(gradient, shape), None, None][: len(self.bottom_shapes)]


class Accuracy(OverClasses):
    type = "Accuracy"
    spec: loss.Accuracy

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        scores = self.rows(bottoms[0])
        classes = scores.shape[1]
        labels, counted = self.labels(bottoms[1])
        own = scores.take(flat_positions(scores, labels))[:, None]
        # Counting the lower scores makes a tie a miss, as in Caffe, and a NaN too.
        lower = blockwise(
            lambda block, own: row_sums((block < own).astype(np.float32)), scores, own
        )
        hits = (np.concatenate(lower) >= classes - self.spec.top_k) & counted
        tops = [np.asarray(hits.sum() / max(counted.sum(), 1))]
        if len(self.top_shapes) > 1:
            seen = np.bincount(labels, counted, classes)
            tops.append(np.bincount(labels, hits, classes) / np.maximum(seen, 1))
        return tops


class ArgMax(OverClasses):
    type = "ArgMax"
    spec: reshaping.ArgMax

    def arrange(self) -> None:
        if self.spec.axis is not None:
            super().arrange()
        self.per_sample = self.spec.axis is None or self.axis > 0

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        x = bottoms[0]
        rows = x.reshape(len(x), -1) if self.spec.axis is None else self.rows(x)
        indices = np.concatenate(blockwise(self._largest, rows))
        if not self.spec.out_max_val:
            found = indices.astype(np.float32)
        elif self.spec.axis is None:
            found = np.hstack([indices, np.take_along_axis(rows, indices, 1)])
        else:
            found = np.take_along_axis(rows, indices, 1)
        return [found if self.spec.axis is None else self.blob(found, x.shape)]

    def _largest(self, rows: Array) -> Array:
        """The columns of each row's `top_k` values. Among equals, Caffe takes the last first."""
        left = rows.ravel()[::-1].copy().reshape(rows.shape)  # Quicker than reversing each row.
        np.maximum(left, constant(float(_FLOAT.min), left.size).reshape(left.shape), out=left)
        found = np.empty((len(rows), self.spec.top_k), np.intp)
        for column in found.T:
            column[...] = left.argmax(1)
            left.put(flat_positions(left, column), -np.inf)
        columns: Array = rows.shape[1] - 1 - found[::-1]
        return columns
