"""Each way of cutting up a matrix product, at its real thresholds, against double precision."""

from unittest import mock

import numpy as np
import pytest

from protolint.runtime.kernels import panels, products, sums
from protolint.runtime.threads import Team
from tests.runtime.nets import assert_close, normal

SHAPES = [
    ((), 5, 7, 3),
    ((), 33, 700, 450),
    ((), 17, 4500, 131),
    ((), 9, 4501, 77),
    ((), 9, 77, 4501),
    ((), 16, 9000, 10),
    ((), 120, 4000, 185),
    ((), 37, 200, 53),
    ((), 301, 130, 1100),
    ((), 56, 3001, 250),
    ((), 300, 900, 300),
    ((9, 2), 70, 90, 200),
    ((3,), 200, 64, 2100),
]


def operands(leading, rows, inner, columns):
    left, right = normal(*leading, rows, inner), normal(*leading, inner, columns, seed=1)
    return left, right, left.astype(float) @ right.astype(float)


def transposed(matrix):
    return np.ascontiguousarray(matrix.mT).mT


@pytest.fixture(params=[(1, True), (2, True), (3, True), (2, False)], autouse=True)
def machine(request):
    threads, is_favoured = request.param
    with (
        mock.patch.object(panels, "favours_small_products", lambda: is_favoured),
        mock.patch.object(sums, "favours_small_products", lambda: is_favoured),
        mock.patch.object(products, "favours_small_products", lambda: is_favoured),
        Team(threads).working(),
    ):
        yield


@pytest.mark.parametrize("shape", SHAPES)
def test_products_with_weights(shape):
    left, right, expected = operands(*shape)
    for matrix in (right, transposed(right)):
        assert_close(panels.Panels(matrix).times(left), expected)
        assert_close(panels.Panels(matrix, lazy=True).times(left), expected)
        assert_close(products.thin_product(left, matrix), expected)
        if left.ndim == 2:
            assert_close(products.product(left, matrix), expected)


def test_a_stack_of_weights_may_have_one_more_axis_of_the_same_length():
    left, right = normal(12, 211, 100), normal(12, 12, 100, 70)
    expected = left.astype(float) @ right
    assert_close(panels.Panels(right).times(left, np.empty(expected.shape, np.float32)), expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_products_over_positions(shape):
    left, right, expected = operands(*shape)
    for matrix in (right, transposed(right)):
        assert_close(sums.summed_products(transposed(left), matrix), expected)
