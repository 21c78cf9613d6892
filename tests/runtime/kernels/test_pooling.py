"""MAX pooling in bands, against a loop over the windows. Small integers make many ties."""

from unittest import mock

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from protolint.runtime.kernels import pooling
from protolint.runtime.kernels.windows import Window
from protolint.runtime.threads import spans


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(pairs(1, 14), pairs(1, 5), pairs(1, 4), pairs(0, 2), st.integers(1, 14), st.integers(1, 4))
def test_bands_equal_the_reference(size, kernel, stride, pad, count, chains):
    out = tuple(
        -((k - n - 2 * p) // s) + 1 for n, k, s, p in zip(size, kernel, stride, pad, strict=True)
    )
    assume(min(out) > 0 and pad[0] < kernel[0] and pad[1] < kernel[1])
    window = Window(size, out, kernel, stride, pad, (1, 1))
    random = np.random.default_rng(0)
    x, dy = (random.integers(-3, 3, (*s, 2, 3)).astype(np.float32) for s in (size, out))
    y, dx, positions = np.full_like(dy, pooling.LOWEST), np.zeros_like(x), np.full(dy.shape, -1)
    for at in np.ndindex(dy.shape):
        top, left = (at[axis] * stride[axis] - pad[axis] for axis in (0, 1))
        for row in range(max(top, 0), min(top + kernel[0], size[0])):
            for column in range(max(left, 0), min(left + kernel[1], size[1])):
                if x[row, column, *at[2:]] > y[at]:
                    y[at], positions[at] = x[row, column, *at[2:]], row * size[1] + column
        if positions[at] >= 0:
            dx[*divmod(positions[at], size[1]), *at[2:]] += dy[at]

    bands = pooling._bands(window, min(count, out[0]))
    with (
        mock.patch.object(pooling, "_bands_for", return_value=bands),
        mock.patch.object(pooling, "shares", lambda length, _: spans(length, min(length, chains))),
    ):
        result, winners = pooling.max_pool_with_winners(window, x)
        assert (result == y).all()
        assert (pooling.max_pool(window, x) == y).all()
        assert (pooling.winner_positions(window, winners) == positions).all()
        assert (pooling.max_pool_gradient(window, dy, winners) == dx).all()
