"""Convolution, its transpose, and the unfolding behind both."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from protolint.layers import convolution as specs

from ..arrays import empty, same_view
from ..kernels.channels import Epilogue, masked_sums
from ..kernels.choice import choose_kernel
from ..kernels.convolution import Learning, Problem
from ..kernels.copying import contiguous, zeros
from ..kernels.im2col import add_taps
from ..kernels.windows import Window
from ..tape import do, put
from .base import Array, Context, Diffs, Layer, Layout, Shape
from .scale import ChannelAffine


class _Windowed(Layer):
    """Kernels see (spatial..., N, C). With other than Caffe's usual four axes, that is a view."""

    spec: specs.Unfolding

    def _window(self, wide: Shape, narrow: Shape) -> Window:
        axis, kernel, stride, pad, dilation = self.spec.geometry(self.bottom_shapes[0])
        self._axis = axis
        self.layout = Layout.SPATIAL if (len(wide), axis) == (4, 1) else Layout.PLAIN
        self.per_sample = axis > 0
        if not kernel:
            return Window((1,), (1,), (1,), (1,), (0,), (1,))
        return Window(wide[axis + 1 :], narrow[axis + 1 :], kernel, stride, pad, dilation)

    def _inward(self, array: Array) -> Array:
        if self.layout is Layout.SPATIAL:
            return array
        spatial = array.shape[self._axis + 1 :] or (1,)
        return np.moveaxis(array.reshape(-1, array.shape[self._axis], *spatial), (0, 1), (-2, -1))

    def _outward(self, array: Array) -> Array:
        return array if self.layout is Layout.SPATIAL else np.moveaxis(array, (-2, -1), (0, 1))


class Filters:
    """A convolution's weights as its kernel wants them, with any layers that are folded in."""

    def __init__(
        self,
        convolution: "Convolution",
        folded: Sequence[ChannelAffine] = (),
        rectify: bool = False,
    ) -> None:
        self._rectify = rectify
        self._convolution = convolution
        self._folded = folded
        self.packed: Any = None
        self.epilogue = Epilogue(None, rectify)

    def sources(self) -> object:
        layers = self._convolution, *self._folded
        versions = [param.version() for layer in layers for param in layer.params]
        return self._convolution.kernel.packing, versions

    def prepare(self) -> None:
        self.packed = None
        weights, *biases = (param.value for param in self._convolution.params)
        bias = biases[0] if biases else None
        if self._folded:
            folded = empty(weights.shape), empty(weights.shape[:1])
            do(self._fold, weights, bias, *folded)
            weights, bias = folded
        self.packed = self._convolution.kernel.pack(weights)
        self.epilogue = Epilogue(bias, self._rectify)

    def _fold(self, weights: Array, bias: Array | None, folded: Array, offset: Array) -> None:
        gain = np.ones(len(weights), np.float32)
        offset[...] = 0 if bias is None else bias
        for layer in self._folded:
            scale, shift = layer.coefficients()
            gain *= scale
            offset[...] = offset * scale + shift
        np.multiply(
            weights.reshape(len(gain), -1), gain[:, None], out=folded.reshape(len(gain), -1)
        )


class Convolution(_Windowed):
    type = "Convolution"
    spec: specs.Convolution
    reads_tops = False
    recycles = repeats = prepares = True

    def setup(self) -> None:
        self._filters = Filters(self)

    def arrange(self) -> None:
        wide, narrow = self.bottom_shapes[0], self.top_shapes[0]
        if self.spec.upsamples:
            wide, narrow = narrow, wide
        window = self._window(wide, narrow)
        axis = self._axis
        problem = Problem(
            window,
            batch=max(1, prod(wide[:axis])),
            channels=wide[axis],
            outputs=narrow[axis],
            groups=self.groups(),
            trains=self.differentiated and self.node.params[0].lr_mult != 0,
            propagates=self.spec.upsamples or any(self.node.propagate_down) & self.differentiated,
        )
        self.kernel = choose_kernel(problem, self.settings.convolution)
        # Kernels for few channels rearrange the input anyway.
        self.strided = problem.channels < 8 and axis <= 1
        self.takes_turns = not self.kernel.rearranges
        self.per_sample &= not self.kernel.is_weight_bound

    def sources(self) -> object:
        return self._filters.sources()

    def prepare(self) -> None:
        self._filters.prepare()

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return [self.convolve(bottom, self._filters, context) for bottom in bottoms]

    def convolve(self, bottom: Array, filters: Filters, context: Context) -> Array:
        x = self.kernel.arrange(self._inward(bottom))
        if self.kernel.problem.trains:
            context.saved = bottom, x
        return self._outward(self.kernel.forward(x, filters.packed, filters.epilogue))

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        return [
            self.differentiate(diff, bottom, self._filters.packed if wanted else None, context)[0]
            for diff, bottom, wanted in zip(diffs, bottoms, self.node.propagate_down, strict=True)
        ]

    def differentiate(
        self,
        diff: Array,
        bottom: Array,
        packed: Any,
        context: Context,
        rectified: Array | None = None,
    ) -> Diffs:
        """The gradient of the bottom, if there is `packed`, and that of the convolution's result.

        `rectified` is the top, if a ReLU made it.
        """
        weights, *biases = self.params
        dy = contiguous(self._inward(diff))
        signs = None if rectified is None else contiguous(self._inward(rectified))
        learners = [bias for bias in biases if bias.learns]
        if learners or signs is not None:
            dy, sums = masked_sums(dy, signs, *[None] * len(learners))
            for bias, gradient in zip(learners, sums, strict=True):
                context.accumulate(bias, gradient)
        dw = context.ledger.room(weights) if weights.learns else None
        dx = self._gradients(dy, bottom, packed, dw, context)
        if dw is not None:
            context.accumulate(weights, dw)
        return [None if dx is None else self._outward(dx), self._outward(dy)]

    def _gradients(
        self, dy: Array, bottom: Array, packed: Any, dw: Array | None, context: Context
    ) -> Array | None:
        if dw is None:
            return self.kernel.backward(dy, packed, None)
        # The forward pass's input serves, unless the user has edited the bottom since.
        is_kept = context.saved and same_view(context.saved[0], bottom)
        x = context.saved[1] if is_kept else self.kernel.arrange(self._inward(bottom))
        return self.kernel.backward(dy, packed, Learning(x, dw))

    def groups(self) -> int:
        return self.spec.group


class Deconvolution(Convolution):
    """The passes of a convolution from the top to the bottom, with their roles swapped."""

    type = "Deconvolution"

    def convolve(self, bottom: Array, filters: Filters, context: Context) -> Array:
        top = self.kernel.backward(contiguous(self._inward(bottom)), filters.packed, None)
        assert top is not None
        top = contiguous(top)
        filters.epilogue(top)
        return self._outward(top)

    def _gradients(
        self, dy: Array, bottom: Array, packed: Any, dw: Array | None, context: Context
    ) -> Array | None:
        x = self.kernel.arrange(dy)
        if dw is not None:
            self.kernel.backward(contiguous(self._inward(bottom)), None, Learning(x, dw))
        return None if packed is None else self.kernel.forward(x, packed, Epilogue())


class Im2col(_Windowed):
    type = "Im2col"
    reads_bottoms = reads_tops = False
    recycles = repeats = True

    def arrange(self) -> None:
        self._geometry = self._window(self.bottom_shapes[0], self.top_shapes[0])
        self.layout = Layout.PLAIN  # The top's channels are whole planes of the bottom.

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        window = self._geometry
        x = self._inward(bottoms[0])
        columns = zeros((*x.shape[-2:], window.taps, *window.out))
        for column, (outputs, inputs) in zip(
            _by_tap(columns), window.reaches(window.whole), strict=True
        ):
            put(column[outputs], x[inputs])
        return [columns]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        window = self._geometry
        channels = self.bottom_shapes[0][self._axis]
        columns = diffs[0].reshape(-1, channels, window.taps, *window.out)
        gradient = zeros((*columns.shape[:2], *window.size))
        dx = np.moveaxis(gradient, (0, 1), (-2, -1))
        add_taps(window, dx, _by_tap(columns), window.whole)
        return [gradient]


def _by_tap(columns: Array) -> Array:
    """From (N, C, taps, outputs...) to (taps, outputs..., N, C)."""
    return np.moveaxis(columns, (0, 1), (-2, -1))
