"""Rules that sit beside a primitive must agree with its meaning."""

import numpy as np
import pytest

from opgraph import ir
from opgraph.ir import math as m
from opgraph.ir.primitives.elementwise import Function, Unary
from tests.support.graphs import product, trace

REAL = [each for each in ir.PRIMITIVES.values() if isinstance(each, Unary) and each.is_real]
X = np.linspace(0.1, 0.9, 9)


def at(function, x):
    return ir.interpret(trace(function, x.shape, dtype=x.dtype), [x])[0]


@pytest.mark.parametrize("function", REAL, ids=str)
def test_a_derivative_is_the_slope(function):
    slope = at(lambda x: ir.gradients(lambda v: [function(v)], [x], {0: ir.full(x.shape, 1, x.dtype)}, [0]), X)
    np.testing.assert_allclose(slope, (at(function, X + 1e-6) - at(function, X - 1e-6)) / 2e-6, rtol=1e-7)


@pytest.mark.parametrize("function", [each for each in REAL if each.decompose(ir.constant(1.0)) is not None], ids=str)
def test_a_decomposition_means_the_same(function):
    x = np.array([-np.inf, -700, -5, -0.0, 0.5, 30, 700, np.inf, np.nan])
    np.testing.assert_allclose(at(function.decompose, x), at(function, x), rtol=1e-12)


def test_a_function_is_entered_under_its_own_name():
    functions = {name: each for name, each in vars(m).items() if isinstance(each, Function)}
    assert len(functions) > 40
    assert all(ir.PRIMITIVES[name] is each for name, each in functions.items())


def test_costs():
    convolution = ir.Convolution(ir.Window((3, 3), (1, 1), (1, 1)), ((0, 0), (0, 0)), 1)
    graphs = {
        2 * 2 * 3 * 5: trace(product, (2, 3), (3, 5)),
        2 * (4 * 4 * 7) * (3 * 3 * 2): trace(lambda x, w: ir.convolve(x, w, convolution), (1, 6, 6, 2), (7, 3, 3, 2)),
        6 + 6: trace(lambda x: m.exp(x.transpose(1, 0)).sum(), (2, 3)),
    }
    for flops, graph in graphs.items():
        assert sum(node.primitive.flops(node, *node.inputs) for node in graph.nodes) == flops
