"""Convolution of few channels, such as an image's, unfolded along the width only."""

from math import inf

from ..arrays import Array, empty
from ..tape import put
from ..threads import parallel, shares, spans
from .channels import Epilogue, blocks
from .convolution import MOVE, RUN, Learning, Operands, product_cost
from .copying import copy_into, put_runs
from .gemm import widened
from .im2col import Im2col
from .sums import stacked_products, summed
from .windows import clear_outside, extents, overlap, strided

_MOST_WEIGHTS = 200_000  # Each row of the output gives a gradient of them all.
_CHUNK = 1_000_000  # Elements of the strips and the output that are worked on at once.
_FEWEST_ROWS = 96  # In the product for one row of the output.


class Strips(Im2col):
    """A strip is the image's full height under one position of the kernel: (H, kernel width * C).

    Each window is then a contiguous run of a strip, so the columns are an overlapping view.
    """

    def cost(self) -> float:
        problem, window = self.problem, self.window
        if window.dilation != (1, 1) or self.groups > 1 or problem.weights > _MOST_WEIGHTS:
            return inf
        depth = problem.channels * window.taps
        runs = problem.positions * window.stride[0]
        inputs = problem.batch * problem.channels * window.size[0] * window.size[1]
        unfolding = runs * (RUN + MOVE * depth / window.kernel[0]) + 3 * MOVE * inputs
        product = product_cost(problem.positions, depth, problem.outputs)
        partial_sums = 2 * MOVE * problem.weights * problem.positions / self._rows(problem.batch)
        backward = problem.trains * (unfolding + product + partial_sums)
        return unfolding + 0.7 * product + backward + problem.propagates * self._fold_cost()

    def forward(self, x: Array, packed: Operands, finish: Epilogue) -> Array:
        y = empty((*self.window.out, len(x), self.problem.outputs))

        def convolve(span: slice) -> None:
            windows, piece = self._windows(x, span), y[:, span]
            for rows in blocks(piece, arrays=4):
                packed.forward(windows[rows], _by_row(piece[rows]))
                finish(piece[rows])

        parallel(convolve, self._spans(len(x)))
        return y

    def backward(
        self, dy: Array, packed: Operands | None, learning: Learning | None
    ) -> Array | None:
        if learning:
            images, pieces = learning.x, self._spans(dy.shape[2])
            outputs, depth = len(learning.dw), learning.dw[0].size
            # The result's columns should fill whole vectors: the outputs if they do, and else the
            # windows, which can be read past their ends.
            flipped = widened(outputs) == outputs > 16
            shape = (depth, outputs) if flipped else (outputs, widened(depth))
            terms = empty((len(pieces), *shape))

            def differentiate(index: int) -> None:
                windows = self._windows(images, pieces[index], 0 if flipped else shape[1] - depth)
                sides = _by_row(dy[:, pieces[index]]), windows
                left, right = sides[::-1] if flipped else sides
                stacked_products(left.swapaxes(1, 2), right, terms[index])

            parallel(differentiate, range(len(pieces)))
            total = summed(terms)
            self._store(total.T if flipped else total[:, :depth], learning.dw)
        return None if packed is None else super().backward(dy, packed, None)

    def _rows(self, batch: int) -> int:
        """The rows of one product: as many output columns as fit the cache, of every item."""
        window, problem = self.window, self.problem
        strip = window.stride[0] * window.kernel[1] * problem.channels
        rows = max(_FEWEST_ROWS, batch, _CHUNK // (window.out[0] * (strip + problem.outputs)))
        return min(rows, batch * window.out[1])

    def _spans(self, batch: int) -> list[slice]:
        width = self.window.out[1]
        threads = len(shares(width, self.problem.positions * self.problem.outputs))
        rounds = max(1, round(width * batch / self._rows(batch) / threads))
        return spans(width, min(width, rounds * threads))

    def arrange(self, x: Array) -> Array:
        """(N, H, W, C), padded."""
        seen = self.window.seen(self.window.whole)
        inner, source = zip(*map(overlap, seen, x.shape), strict=True)
        images = empty((x.shape[2], *extents(seen), x.shape[3]))
        spatial = images.transpose(1, 2, 0, 3)
        copy_into(spatial[inner], x[source])
        clear_outside(spatial, inner)
        return images

    def _windows(self, images: Array, span: slice, extra: int = 0) -> Array:
        """(H', output columns * N, taps * C + extra). The extra values are of no use."""
        (height, width), (down, across) = self.window.kernel, self.window.stride
        item, line, pixel, number = images.strides
        shape, run = (span.stop - span.start, *images.shape[:2]), width * images.shape[3]
        padded = empty((*shape[:2], shape[2] + -(-extra // run), run))
        strips = padded[:, :, : shape[2]]
        put(padded[:, :, shape[2] :], 0)
        step = across * pixel
        source = strided(images, strips.shape, (step, item, line, number), span.start * step)
        put_runs(strips, source)
        return strided(
            padded,
            (self.window.out[0], shape[0] * shape[1], height * run + extra),
            (down * run * number, strips.strides[1], number),
        )


def _by_row(piece: Array) -> Array:
    """(H', output columns * N, K)"""
    return piece.reshape(len(piece), -1, piece.shape[-1])
