"""The tuned kernels at sizes that cross every edge of their blocks, against the oracle."""

import numpy as np
import pytest

import opgraph as og
from opgraph.kernels.cpu import host
from tests.support.families import CASES, check


@pytest.mark.parametrize(("dtype", "threads"), [("f4", 1), ("f4", 16), ("f8", 2)])
@pytest.mark.parametrize(("name", "shapes", "args"), CASES)
def test_against_the_oracle(name, shapes, args, dtype, threads):
    check(name, shapes, args, dtype, threads)


@pytest.mark.parametrize("vector_bytes", [64, pytest.param(16, marks=pytest.mark.slow)], ids=["AVX-512", "NEON"])
def test_the_tiles_of_other_processors(python, vector_bytes):
    """LLVM runs vectors of any width on this processor, so their logic can be tested anywhere."""
    code = f"""
        import importlib.util, sys
        name = "opgraph.kernels.cpu.host"
        host = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, "{{}}"))
        host.__spec__.loader.exec_module(host)
        host.VECTOR_BYTES, host.VECTOR_REGISTERS = {vector_bytes}, 32
        sys.modules[name] = host
        from tests.support.families import CASES, check
        for case in CASES:
            check(*case, "f4", 2)
        from opgraph.kernels.cpu import register_tile
        print(register_tile.WIDEST)
    """
    assert python(code.format(host.__file__)) == "4\n"


def test_ties_in_a_pool_go_to_the_first():
    for engine in ("tuned", "reference"):
        dx = og.ops.MaxPoolGradient(np.ones((1, 1, 2, 3)), np.array([[[[1.0, 2.0]]]]), kernel=2, engine=engine)
        assert dx.tolist() == [[[[1, 2, 0], [0, 0, 0]]]]


def test_a_pool_keeps_a_nan():
    x = np.zeros((4, 1, 2, 2), "f4")
    x.reshape(4, 4)[range(4), range(4)] = np.nan
    assert np.isnan(og.ops.MaxPool(x, kernel=2)).all()


def test_a_long_sum_stays_accurate():
    x = np.full(20_000_000, 0.1, "f4")
    assert og.ops.AveragedLoss(x) == pytest.approx(0.1, rel=5e-6)
    assert og.ops.AddGradient(x[:2], x.reshape(-1, 2), x.reshape(-1, 2), wrt=[0]) == pytest.approx([1e6, 1e6], rel=5e-6)
