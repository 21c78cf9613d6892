"""The arena hands out no memory twice, and reuses what has died."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from protolint.runtime.arrays import Arena, drawing_on, empty


@given(st.lists(st.tuples(st.integers(1, 200_000), st.integers(0, 7)), max_size=40))
def test_living_views_never_overlap(requests):
    views = {}
    with drawing_on(Arena()):
        for size, slot in requests:
            views[slot] = empty((size, 1))[::2].T
            others = [view for key, view in views.items() if key != slot]
            assert not any(np.may_share_memory(views[slot], other) for other in others)


def test_dead_neighbours_merge_into_one_block():
    with drawing_on(Arena()):
        arrays = [empty((100_000,)) for _ in range(4)]
        start = arrays[0].ctypes.data
        arrays[0] = arrays[2] = None
        arrays[1] = None
        assert empty((300_000,)).ctypes.data == start
        assert start % 64 == 0
