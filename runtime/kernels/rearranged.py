"""Strided and dilated convolutions, as plain ones on a rearranged image."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..arrays import Array, Shape, empty
from ..tape import put
from ..threads import parallel, shares
from .channels import Epilogue
from .convolution import CALL, MOVE, RUN, Kernel, Learning, Problem
from .copying import contiguous, put_runs
from .windows import Window, clear_outside, overlap

Chooser = Callable[[Problem], Kernel]


class _Rearranged(Kernel):
    _inner: Kernel

    @property
    def rows(self) -> int:
        return self._inner.rows

    @property
    def rearranges(self) -> bool:
        return self._inner.rearranges

    @property
    def packing(self) -> object:
        return super().packing, self._inner.packing


class SpaceToDepth(_Rearranged):
    """Each block of stride x stride pixels becomes one pixel with more channels.

    The kernel shrinks by the same factor and moves one pixel at a time, which suits Winograd, and
    leaves a deconvolution far fewer taps to add up.
    """

    def __init__(self, problem: Problem, choose: Chooser) -> None:
        super().__init__(problem)
        window, (down, across) = self.window, self.window.stride
        kernel = tuple(-(-k // s) for k, s in zip(window.kernel, window.stride, strict=True))
        self._size = tuple(out + k - 1 for out, k in zip(window.out, kernel, strict=True))
        plain = Window(self._size, window.out, kernel, (1, 1), (0, 0), (1, 1))
        self._inner = choose(
            replace(problem, window=plain, channels=problem.channels * down * across)
        )

    @staticmethod
    def suits(window: Window) -> bool:
        return window.dilation == (1, 1) and window.stride != (1, 1) and window.taps > 1

    def cost(self) -> float:
        problem, inner = self.problem, self._inner.problem
        elements = inner.batch * inner.channels * self._size[0] * self._size[1]
        run = self.group_channels if self.group_channels >= 4 else self.window.stride[1]
        moving = elements * (2.5 * MOVE + 1.5 * RUN / run) + 10 * CALL
        passes = 1 + problem.trains + problem.propagates
        return self._inner.cost() + passes * moving + problem.trains * 16 * MOVE * inner.weights

    def pack(self, weights: Array) -> Any:
        whole, blocks = self._filters()
        put(whole, 0)
        put(whole[..., : weights.shape[2], : weights.shape[3]], weights)
        return self._inner.pack(contiguous(blocks).reshape(len(weights), -1, *blocks.shape[-2:]))

    def forward(self, x: Array, packed: Any, finish: Epilogue) -> Array:
        return self._inner.forward(x, packed, finish)

    def backward(self, dy: Array, packed: Any, learning: Learning | None) -> Array | None:
        window, (down, across), inner = self.window, self.window.stride, self._inner
        deep = learning and Learning(
            learning.x,
            empty((self.problem.outputs, inner.group_channels, *inner.window.kernel)),
        )
        dx = inner.backward(dy, packed, deep)
        if learning and deep:
            whole, blocks = self._filters()
            put(blocks, deep.dw.reshape(blocks.shape))
            put(learning.dw, whole[..., : window.kernel[0], : window.kernel[1]])
        if dx is None:
            return None
        image = empty(
            (self._size[0] * down, self._size[1] * across, dy.shape[2], self.problem.channels)
        )
        blocks = self._blocks(image)
        _assign(blocks, contiguous(dx).reshape(blocks.shape))
        return _framed(image, tuple(-pad for pad in window.pad), window.size)

    def _filters(self) -> tuple[Array, Array]:
        """Room for weights that fill whole blocks, and a view in the inner kernel's order."""
        (rows, columns), (down, across) = self._inner.window.kernel, self.window.stride
        whole = empty((self.problem.outputs, self.group_channels, rows * down, columns * across))
        blocks = whole.reshape(*whole.shape[:2], rows, down, columns, across)
        return whole, blocks.transpose(0, *self._order(1, 3, 5), 2, 4)

    def _order(self, channel: int, row: int, column: int) -> Shape:
        """The order within a new pixel, which ends with the longer contiguous run."""
        return (row, column, channel) if self.group_channels >= 4 else (channel, row, column)

    def _blocks(self, image: Array) -> Array:
        """A view (H / stride, W / stride, N, groups, the three axes of a new pixel...)."""
        (rows, columns), (down, across) = self._size, self.window.stride
        blocks = image.reshape(rows, down, columns, across, image.shape[2], self.groups, -1)
        return blocks.transpose(0, 2, 4, 5, *self._order(6, 1, 3))

    def arrange(self, x: Array) -> Array:
        size = tuple(n * stride for n, stride in zip(self._size, self.window.stride, strict=True))
        blocks = self._blocks(_framed(x, self.window.pad, size))
        deep = _assign(empty(blocks.shape), blocks).reshape(*blocks.shape[:3], -1)
        return self._inner.arrange(deep)


class SpaceToBatch(_Rearranged):
    """A dilated kernel sees one of dilation x dilation interleaved images. Each becomes an item."""

    def __init__(self, problem: Problem, choose: Chooser) -> None:
        super().__init__(problem)
        window, (down, across) = self.window, self.window.dilation
        size, out, pad = (
            (-(-height // down), -(-width // across))
            for height, width in (window.size, window.out, window.pad)
        )
        plain = Window(size, out, window.kernel, (1, 1), pad, (1, 1))
        self._inner = choose(replace(problem, window=plain, batch=problem.batch * down * across))

    @staticmethod
    def suits(window: Window) -> bool:
        steps = window.dilation
        is_aligned = not any(pad % step for pad, step in zip(window.pad, steps, strict=True))
        return window.stride == (1, 1) and steps != (1, 1) and is_aligned

    def cost(self) -> float:
        problem = self._inner.problem
        moving = 2 * MOVE * problem.positions * (problem.channels + problem.outputs) + 10 * CALL
        return self._inner.cost() + (1 + problem.trains + problem.propagates) * moving

    def pack(self, weights: Array) -> Any:
        return self._inner.pack(weights)

    def forward(self, x: Array, packed: Any, finish: Epilogue) -> Array:
        return self._woven(self._inner.forward(x, packed, finish), self.window.out)

    def backward(self, dy: Array, packed: Any, learning: Learning | None) -> Array | None:
        dx = self._inner.backward(self._unwoven(dy), packed, learning)
        return None if dx is None else self._woven(dx, self.window.size)

    def arrange(self, x: Array) -> Array:
        return self._inner.arrange(self._unwoven(x))

    def _unwoven(self, image: Array) -> Array:
        down, across = self.window.dilation
        rows, columns = -(-image.shape[0] // down), -(-image.shape[1] // across)
        image = _framed(image, (0, 0), (rows * down, columns * across))
        strands = image.reshape(rows, down, columns, across, *image.shape[2:]).swapaxes(1, 2)
        return contiguous(strands).reshape(rows, columns, -1, image.shape[3])

    def _woven(self, items: Array, size: Shape) -> Array:
        (rows, columns, _, channels), (down, across) = items.shape, self.window.dilation
        image = contiguous(items.reshape(rows, columns, down, across, -1, channels).swapaxes(1, 2))
        return image.reshape(rows * down, columns * across, -1, channels)[: size[0], : size[1]]


def _framed(image: Array, corner: Shape, size: Shape) -> Array:
    """The image at `corner` of a frame of zeros, cut off at its edges. A view, if that will do."""
    box = (slice(-start, length - start) for start, length in zip(corner, size, strict=True))
    inner, source = zip(*map(overlap, box, image.shape), strict=True)
    part = image[source]
    if part.shape[:2] == size:
        return part
    if image.strides[3] > image.strides[1]:  # It lies plane by plane, as a net's input does.
        frame = empty((*image.shape[2:], *size)).transpose(2, 3, 0, 1)
    else:
        frame = empty((*size, *image.shape[2:]))
    _assign(frame[inner], part)
    clear_outside(frame, inner)
    return frame


def _assign(target: Array, source: Array) -> Array:
    parallel(lambda rows: put_runs(target[rows], source[rows]), shares(len(target), target.size))
    return target
