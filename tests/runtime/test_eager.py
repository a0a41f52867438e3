import numpy as np
import pytest

import opgraph as og
from tests.support.nets import f32


def test_call_and_ops():
    x = f32(0, 1)
    np.testing.assert_allclose(og.call("Sin", x), np.sin(x), rtol=1e-6)
    assert [og.ops.Scale(x, scale=scale)[1] for scale in (2, 3)] == [2, 3]
    assert len(og.ops.SoftmaxWithLoss([[1.0, 2.0]], [1])) == 2


def test_numbers_and_lists_take_the_dtype_beside_them():
    assert og.ops.Add(np.ones(2), 0.1).tolist() == [1.1, 1.1]
    assert og.ops.Mul(2, f32(3)).dtype == og.ops.Sin([0, 1]).dtype == np.float32
    assert og.ops.Add([1], [2]).dtype == np.int64


def test_numbers_keep_their_digits_beside_float64_and_in_a_cast():
    assert og.ops.Add(np.zeros(1), 1e300).tolist() == [1e300]
    assert og.ops.Cast([0.1], to="float64").tolist() == [0.1]
    assert og.ops.Cast([2.0**24 + 1], to="int32").tolist() == [2**24 + 1]
    assert og.ops.Add([2**64 - 2, 1], 1).tolist() == [2**64 - 1, 2]
    assert og.ops.Add(np.zeros(2, "i8"), [2**53 + 1, 1.0]).tolist() == [2**53 + 1, 1]
    # The rate has a port of its own, which takes either float.
    assert og.ops.MomentumSGDUpdate(np.ones(1), np.zeros(1), [0.1], np.zeros(1))[0].tolist() == [0.1]


def test_any_strides_and_byte_order():
    x = np.arange(6, dtype="f4").reshape(2, 3)
    for same_shape in (x, np.asfortranarray(x), x[::-1], x.astype(">f4"), np.broadcast_to(x[0], (2, 3))):
        np.testing.assert_array_equal(og.ops.Negative(same_shape), -same_shape)


def test_an_unknown_operator():
    assert not hasattr(og.ops, "Tahn")
    with pytest.raises(og.Error, match="Did you mean 'Tanh'"):
        og.ops.Tahn(f32(1))
