"""Convolution of few channels, such as an image's, unfolded along the width only."""

from math import inf

from ..arrays import Array, empty, odd_lines
from ..threads import aligned_spans, parallel, shares
from .channels import Epilogue, blocks
from .convolution import MOVE, RUN, Learning, Operands, product_cost
from .copying import copy_into
from .gemm import favours_small_products
from .im2col import Im2col, as_planes
from .sums import stacked_products, summed
from .windows import strided

_MOST_WEIGHTS = 200_000  # Each row of the output gives a gradient of them all.
_STRIP = 16_384  # Elements of the columns of one product, which BLAS reads across their grain.
_SHORTEST = 64  # Positions in one product.
_NARROW = 48  # Outputs.


class Strips(Im2col):
    """A strip is what one tap of a kernel's row reads from a line of one channel: W' * N values.

    They lie in the order (line, tap, channel), so the columns of each row of the output are an
    overlapping view.
    """

    def cost(self) -> float:
        problem, window = self.problem, self.window
        if window.dilation != (1, 1) or self.groups > 1 or problem.weights > _MOST_WEIGHTS:
            return inf
        depth, run = problem.channels * window.taps, problem.batch * window.out[1]
        copied = problem.positions * window.stride[0] * window.kernel[1] * problem.channels
        unfolding = copied * (MOVE + RUN / run)
        arranging = 4 * MOVE * problem.batch * problem.channels * window.size[0] * window.size[1]
        product = product_cost(problem.positions, depth, problem.outputs)
        partial_sums = 2 * MOVE * problem.weights * problem.positions / min(run, 256)
        backward = problem.trains * (unfolding + 0.8 * product + partial_sums)
        # The forward pass reads the columns across their grain, which is slow once they are deep.
        forward = arranging + unfolding + (0.75 + max(0, depth - 256) / 400) * product
        return forward + backward + problem.propagates * self._fold_cost()

    @property
    def transposes_both_sides(self) -> bool:
        """BLAS then fills its vectors with positions, and not with the few outputs."""
        outputs = self.problem.outputs
        return favours_small_products() and outputs % 32 != 0 and outputs < _NARROW

    def arrange(self, x: Array) -> Array:
        return as_planes(self.window, x)

    def forward(self, x: Array, packed: Operands, finish: Epilogue) -> Array:
        y = empty((*self.window.out, x.shape[-1], self.problem.outputs))

        def convolve(span: slice) -> None:
            columns, piece = self._columns_by_row(x, span).mT, _by_row(y)[:, span]
            for rows in blocks(piece, arrays=4):
                packed.forward(columns[rows], piece[rows])
                finish(piece[rows])

        parallel(convolve, self._spans(x.shape[-1]))
        return y

    def backward(
        self, dy: Array, packed: Operands | None, learning: Learning | None
    ) -> Array | None:
        if learning:
            planes, pieces = learning.x, self._spans(dy.shape[2])
            terms = empty((len(pieces), learning.dw[0].size, len(learning.dw)))

            def differentiate(index: int) -> None:
                columns = self._columns_by_row(planes, pieces[index])
                stacked_products(columns, _by_row(dy)[:, pieces[index]], terms[index])

            parallel(differentiate, range(len(pieces)))
            self._store(summed(terms).T, learning.dw)
        return None if packed is None else super().backward(dy, packed, None)

    def _spans(self, batch: int) -> list[slice]:
        """Of the W' * N positions in a row of the output."""
        problem, length = self.problem, self.window.out[1] * batch
        most = max(_SHORTEST, _STRIP // (problem.channels * self.window.taps))
        threads = len(shares(length, length * self.window.out[0] * problem.outputs))
        return aligned_spans(length, threads * max(1, round(length / (most * threads))))

    def _columns_by_row(self, planes: Array, span: slice) -> Array:
        """(rows of the output, taps * C, positions of the span)"""
        (height, width), (down, across) = self.window.kernel, self.window.stride
        channel, line, phase, pixel, number = planes.strides
        rows, run = self.window.out[0], span.stop - span.start
        padded = empty(((rows - 1) * down + height, width, len(planes), odd_lines(run)))
        for tap in range(min(across, width)):  # Taps that lie a stride apart read the same phase.
            strips, offset = padded[:, tap::across, :, :run], span.start * number + tap * phase
            copy_into(strips, strided(planes, strips.shape, (line, pixel, channel, number), offset))
        steps = down * padded.strides[0], padded.strides[2], number
        return strided(padded, (rows, height * width * len(planes), run), steps)


def _by_row(piece: Array) -> Array:
    """(rows, W' * N, K)"""
    return piece.reshape(len(piece), -1, piece.shape[-1])
