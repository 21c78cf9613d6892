"""The matrices of Winograd's convolution, and its transform of the weights."""

from functools import cache, lru_cache
from math import inf
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Shape, constant_array, empty
from ..tape import do
from ..threads import parallel, shares, spans
from .gemm import apply_small

# A smaller tile has the first few, and so uses the same transformed weights.
# The bias is added at the first, which must therefore be 1.
POINTS = (1, inf, 0, -1, 0.5, -2, 2, -0.5)
_FILTER_BLOCK = 150_000  # Weights that are transformed at once.


class Transform(NamedTuple):
    """The matrices of one axis, for tiles of m outputs and t = m + kernel - 1 inputs."""

    inputs: Array  # (t, t)
    weights: Array  # (t, kernel)
    outputs: Array  # (m, t)
    spreading: Array  # (t, m): the transpose of `outputs`.


@cache
def transform(m: int, kernel: int, mirrored: bool = False) -> Transform:
    """Mirrored, it convolves with the reversed kernel, given the same transformed weights."""
    t = m + kernel - 1

    def evaluation(terms: int) -> Array:
        highest, powers = np.eye(terms)[-1], np.arange(terms)
        return np.array([highest if point == inf else point**powers for point in POINTS[:t]])

    order = slice(None, None, -1 if mirrored else 1)
    inputs, outputs = np.linalg.inv(evaluation(t)).T[:, order], evaluation(m).T[order]
    matrices = inputs, evaluation(kernel), outputs, outputs.T
    return Transform(*(constant_array(matrix.round(12)) for matrix in matrices))


def transformed_filters(mixer: Array, filters: Array) -> Array:
    """From (taps, ..., rows, columns), where the taps lie side by side, to (points, ...)."""
    (points, taps), (*leading, rows, columns) = mixer.shape, filters.shape[1:]
    result = empty((points, *filters.shape[1:]))
    # OpenBLAS reads the filters where they lie, if both sides are transposed. That is slow with
    # many points, so then it only turns a block round, by a product with the identity.
    is_direct = points < 4 * taps
    first = constant_array(mixer.T if is_direct else np.eye(taps)).T

    def transform_block(index: tuple[int | slice, ...]) -> None:
        source, target = filters[index], result[index]
        turned = target if is_direct else empty(source.shape)
        do(np.matmul, first, np.moveaxis(source, 0, -2), out=np.moveaxis(turned, 0, -2))
        if not is_direct:
            apply_small(mixer, turned.reshape(taps, -1), target.reshape(points, -1))

    threads = len(shares(rows, 4 * filters.size))
    if filters.size <= _FILTER_BLOCK and threads == 1:
        transform_block(())
    else:
        count = threads * -(-taps * rows * columns // (_FILTER_BLOCK * threads))
        runs = spans(rows, min(rows, count))
        sheets = np.ndindex(*leading)
        parallel(transform_block, [(slice(None), *sheet, run) for sheet in sheets for run in runs])
    return result


@cache
def filter_transform(tile: Shape, kernel: Shape) -> Array:
    """(points, taps)"""
    return constant_array(
        np.kron(*(transform(*axis).weights for axis in zip(tile, kernel, strict=True)))
    )


@lru_cache(256)
def overlap_sum(m: int, kernel: int, pad: int, size: int, tiles: int) -> Array:
    """(size, t * tiles): the transpose of the input transform along a whole axis."""
    inputs = transform(m, kernel).inputs
    t = len(inputs)
    matrix = np.zeros((max(pad + size, tiles * m + t), t, tiles), np.float32)
    for tile in range(tiles):
        matrix[tile * m : tile * m + t, :, tile] = inputs.T
    return constant_array(matrix[pad : pad + size].reshape(size, -1))
