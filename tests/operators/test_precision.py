"""Integers never pass through floats, nor float64 through float32."""

import numpy as np
import pytest

import opgraph as og
from opgraph.operators import tracing
from tests.support import records

RECORDS = records.load_all()
FLOAT32, FLOAT64 = np.dtype("f4"), np.dtype("f8")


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


def test_bounds_of_integers_are_exact():
    x, bound = np.array([2**62, 2**62 + 3]), 2**62 + 1
    assert og.ops.Clip(x, min=bound, max=bound + 1).tolist() == [bound, bound + 1]
    assert og.ops.ReluN(x, n=bound).tolist() == [2**62, bound]


def dtypes_within(name, sample):
    """Of the operator's inputs and outputs, and of all the primitives between them."""
    schema = og.registry[name]
    args, specs = schema.parse_args(sample.args), list(map(og.TensorSpec.of, sample.inputs))
    traced = tracing.trace(schema, args, specs, sample.outputs or schema.default_output_count(args, specs))
    return ({x.dtype for x in nodes} for nodes in (traced.inputs + traced.outputs, traced.nodes))


# Dropout draws its mask in float32, so that it is the same in either precision.
@pytest.mark.parametrize("name", [name for name in RECORDS if og.registry[name].lowering_rule and name != "Dropout"])
def test_no_operator_goes_through_a_float_that_its_tensors_lack(name):
    for sample in RECORDS[name].samples:
        if sample.message is None:
            outer, inner = dtypes_within(name, sample)
            assert FLOAT32 in outer or FLOAT32 not in inner
            assert FLOAT64 not in inner or not outer.isdisjoint([FLOAT32, FLOAT64])
