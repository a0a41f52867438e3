"""Integers never pass through floats, nor float64 through float32."""

import numpy as np
import pytest

import opgraph as og


@pytest.mark.parametrize("engine", ["tuned", "reference"])
def test_integer_powers_are_exact(engine):
    base, exponent = np.array([3, -7, 0, 0, -1, 1, 2, -1]), np.array([39, 21, 0, 64, 2**62 + 1, -5, -1, -3])
    assert og.ops.Pow(base, exponent, engine=engine).tolist() == [3**39, -(7**21), 1, 0, -1, 1, 0, -1]
    assert og.ops.Pow(np.array([2**20 + 1]), exponent=3, engine=engine).tolist() == [(2**20 + 1) ** 3]
    assert og.ops.Pow(np.uint8([3, 0]), exponent=0, engine=engine).tolist() == [1, 1]
    with pytest.raises(og.ShapeError, match=r"cannot be 0\.5"):
        og.ops.Pow(base, exponent=0.5)


@pytest.mark.parametrize("engine", ["tuned", "reference"])
def test_integer_products_are_exact(engine, rng):
    a, b = rng.integers(-(2**28), 2**28, (2, 1, 3, 19)), rng.integers(-(2**28), 2**28, (4, 19, 5))
    np.testing.assert_array_equal(og.ops.BatchMatMul(a, b, engine=engine), a @ b, strict=True)
    np.testing.assert_array_equal(og.ops.MatMul(b[0], b[1], trans_a=True, engine=engine), b[0].T @ b[1], strict=True)
