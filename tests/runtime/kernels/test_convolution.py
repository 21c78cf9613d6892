"""Every kernel that offers to solve a problem, against a loop over the taps in double precision."""

from contextlib import ExitStack, contextmanager
from math import inf
from unittest import mock

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from protolint.runtime import threads
from protolint.runtime.kernels import (
    convolution,
    depthwise,
    gemm,
    panels,
    products,
    strips,
    sums,
    transforms,
    winograd,
)
from protolint.runtime.kernels.channels import Epilogue
from protolint.runtime.kernels.choice import candidates, choose_kernel
from protolint.runtime.kernels.convolution import Learning, Problem
from protolint.runtime.kernels.windows import Window
from tests.runtime.nets import assert_close, normal


def problem_of(size, kernel, stride, pad, dilation, batch, channels, outputs, groups):
    axes = zip(size, kernel, stride, pad, dilation, strict=True)
    out = tuple(int((n + 2 * p - d * (k - 1) - 1) / s) + 1 for n, k, s, p, d in axes)
    window = Window(size, out, kernel, stride, pad, dilation)
    return Problem(window, batch, channels, outputs, groups, trains=True, propagates=True)


@st.composite
def problems(draw):
    rank = draw(st.sampled_from([1, 2, 2, 2, 2, 2, 3]))

    def per_axis(low, high, usual=None):
        if usual and draw(st.booleans()):
            return (usual,) * rank
        return draw(st.tuples(*[st.integers(low, high)] * rank))

    geometry = (
        per_axis(1, 40 // rank),
        per_axis(1, 7 if rank < 3 else 3, draw(st.sampled_from([1, 3, 5]))),
        per_axis(1, 4, 1),
        per_axis(0, 3),
        per_axis(1, 3, 1) if draw(st.booleans()) else (1,) * rank,
    )
    groups = draw(st.integers(1, 3))
    widths = draw(st.sampled_from([(1, 1), (1, 2), (3, 8), (5, 4), (8, 7)]))
    batch = draw(st.integers(1, 3))
    problem = problem_of(*geometry, batch, groups * widths[0], groups * widths[1], groups)
    assume(min(problem.window.out) > 0)
    return problem


def reference(problem, x, weights, dy):
    window, groups = problem.window, problem.groups
    x, weights, dy = (array.astype(float) for array in (x, weights, dy))
    padded = np.pad(x, [(pad, pad + 30) for pad in window.pad] + [(0, 0)] * 2)
    y, dx, dw = np.zeros_like(dy), np.zeros_like(padded), np.zeros_like(weights)
    for tap in np.ndindex(window.kernel):
        steps = zip(tap, window.dilation, window.stride, window.out, strict=True)
        at = tuple(slice(t * d, t * d + s * n, s) for t, d, s, n in steps)
        for c, k in zip(
            threads.spans(problem.channels, groups),
            threads.spans(problem.outputs, groups),
            strict=True,
        ):
            matrix, pixels = weights[k, :, *tap], padded[*at, :, c]
            y[..., k] += pixels @ matrix.T
            dx[*at, :, c] += dy[..., k] @ matrix
            dw[k, :, *tap] = np.tensordot(dy[..., k], pixels, [range(x.ndim - 1)] * 2)
    return y, dx[tuple(slice(p, p + n) for p, n in zip(window.pad, window.size, strict=True))], dw


@contextmanager
def everywhere(name, value):
    with ExitStack() as stack:
        for module in (gemm, panels, products, sums):
            if hasattr(module, name):
                stack.enter_context(mock.patch.object(module, name, value))
        yield


@settings(max_examples=max(80, settings().max_examples))
@given(problems(), st.integers(1, 3), st.sampled_from([1e-4, 1e-2, 1]), st.booleans())
def test_every_kernel_equals_the_reference(problem, team, shrink, is_plain):
    window = problem.window
    x = normal(*window.size, problem.batch, problem.channels)
    dy = normal(*window.out, problem.batch, problem.outputs, seed=1)
    weights = normal(problem.outputs, problem.channels // problem.groups, *window.kernel)
    bias = normal(problem.outputs, seed=2)
    expected = reference(problem, x, weights, dy)
    boxes = convolution.boxes
    with (
        mock.patch.object(convolution, "boxes", lambda s, n: boxes(s, max(3, int(n * shrink)))),
        mock.patch.object(convolution, "_chunks", convolution._chunks.__wrapped__),
        mock.patch.object(convolution, "WORTH_SHARING", 0),
        mock.patch.object(convolution, "_MANY_WEIGHTS", 300),
        mock.patch.object(panels, "_DEEPEST", 20 if shrink < 1 else 2048),
        mock.patch.object(transforms, "_FILTER_BLOCK", int(150_000 * shrink)),
        mock.patch.multiple(winograd, _BAND=int(300_000 * shrink), _SHORT_TILES=10),
        mock.patch.object(depthwise, "_LONG_EDGE", int(8192 * shrink**2)),
        mock.patch.multiple(strips, _STRIP=int(16_384 * shrink), _SHORTEST=16),
        mock.patch.object(products, "_LARGE", 100),
        mock.patch.multiple(sums, _RUN=8, _SHALLOW=40, _IN_PLACE=200, _SMALL_RESULT=50),
        everywhere("favours_small_products", lambda: not is_plain),
        everywhere("CACHED", int(2**17 * shrink)),
        everywhere("SMALL_PRODUCT", int(1e6 * shrink)),
        mock.patch.object(threads, "_WORTH_A_THREAD", 64),
        threads.Team(team).working(),
    ):
        for kernel in candidates(problem):
            if kernel.cost() < inf:
                packed = kernel.pack(weights)
                y = kernel.forward(kernel.arrange(x), packed, Epilogue(bias))
                rectified = kernel.forward(kernel.arrange(x), packed, Epilogue(bias, True))
                dw = np.full_like(weights, np.nan)
                dx = kernel.backward(dy, packed, Learning(kernel.arrange(x), dw))
                assert_close(y, expected[0] + bias)
                assert np.array_equal(rectified, np.maximum(y, 0))
                assert_close(dx, expected[1])
                assert_close(dw, expected[2])


def test_the_cost_model_picks_the_obvious_kernels():
    def chosen(kernel, stride, channels, groups=1, method="auto"):
        square = [(value, value) for value in (28, kernel, stride, kernel // 2, 1)]
        return type(choose_kernel(problem_of(*square, 16, channels, 96, groups), method)).__name__

    assert chosen(3, 1, 96) == "Winograd"
    assert chosen(3, 1, 96, method="im2col") in ("Im2col", "Strips")
    assert chosen(7, 2, 3) == "Strips"
    assert chosen(1, 1, 96) == "Pointwise"
    assert chosen(3, 2, 96, groups=96) == "Depthwise"
