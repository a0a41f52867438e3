"""The passes from a graph to a graph, one at a time."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ir
from opgraph.compiler.decompose import decompose
from opgraph.compiler.fold_pads import fold_pads
from opgraph.compiler.join_products import join_products
from opgraph.compiler.scatter_lookups import scatter_lookups
from opgraph.compiler.simplify import simplify
from opgraph.ir import math as m
from opgraph.ir.primitives.collectives import Allreduce
from opgraph.kernels.backends import open_device
from tests.support.graphs import applied, names, product, trace

CPU = open_device("cpu")
IDS = og.TensorSpec((6,), "int64")


@pytest.mark.parametrize(("dtype", "is_kept"), [("float32", True), ("float64", False)])
def test_decompose_keeps_what_the_back_end_has(dtype, is_kept):
    graph = applied(lambda graph: decompose(graph, CPU), trace(m.softplus, (5,), dtype=dtype))
    assert ("softplus" in names(graph)) == is_kept


def test_decompose_makes_a_convolution_a_product_of_windows():
    how = ir.Convolution(ir.Window((2, 2), (1, 1), (1, 1)), ((1, 0), (0, 1)), 1)
    graph = trace(lambda x, w: ir.convolve(x, w, how), (2, 4, 4, 3), (5, 2, 2, 3))
    assert {"windows", "contract"} <= set(names(applied(lambda graph: decompose(graph, CPU), graph)))


def test_decompose_names_a_primitive_that_nothing_can_run(monkeypatch):
    monkeypatch.setattr("opgraph.ir.core.PRIMITIVES", {})

    class Unheard(ir.Primitive):
        pass

    with pytest.raises(og.KernelError, match="cpu has no kernel for unheard of float32"):
        decompose(trace(Unheard(), (5,)), CPU)


def test_simplify_merges_equal_work_to_any_depth():
    graph = applied(simplify, trace(lambda x: m.sin(x * 2) + m.sin(x * 2) + x * 3, (5,)))
    assert names(graph) == ["constant", "multiply", "sin", "add", "constant", "multiply", "add"]


def test_simplify_tells_the_zeros_apart():
    graph = applied(simplify, trace(lambda x: [x * 0.0, x * -0.0], (5,)))
    assert graph.outputs[0] is not graph.outputs[1]


@pytest.mark.parametrize(("size", "left"), [(10, []), (10**6, ["sqrt"])])
def test_simplify_folds_constants_unless_they_are_large(size, left):
    graph = applied(simplify, trace(lambda x: x + m.sqrt(ir.constant(np.arange(size), "float32")), (size,)))
    assert [name for name in names(graph) if name not in ("constant", "add")] == left


def test_simplify_keeps_each_collective():
    graph = trace(lambda x: [ir.Primitive.__call__(Allreduce(), x) for _ in range(2)], (5,))
    assert names(simplify(graph)) == ["allreduce", "allreduce"]


def sum_of_products(*xs):
    a, b, c = (product(x, y) for x, y in zip(xs[::2], xs[1::2], strict=True))
    return [a + b + c, a]


@pytest.mark.parametrize(("depth", "outputs", "products"), [(2, 1, 1), (50, 1, 3), (2, 2, 3)])
def test_join_products_joins_shallow_ones_that_nothing_else_reads(depth, outputs, products):
    graph = trace(lambda *xs: sum_of_products(*xs)[:outputs], *[(8, depth), (depth, 8)] * 3, dtype="float64")
    assert names(applied(join_products, graph)).count("contract") == products


@pytest.mark.parametrize(("outputs", "takes"), [(1, 0), (2, 1)])
def test_scatter_lookups_drops_a_lookup_that_nothing_else_reads(outputs, takes):
    def bags(table, ids, segments):
        rows = ir.take(table, ids)
        return [ir.sum_by_segment(rows * np.float32(0.5), segments, 2), rows][:outputs]

    assert names(applied(scatter_lookups, trace(bags, (4, 3), IDS, IDS))).count("take") == takes


@pytest.mark.parametrize(("function", "moves"), [(m.negative, True), (m.sin, True), (m.cos, False)], ids=str)
def test_fold_pads_moves_what_keeps_0_before_the_padding_with_the_sign_of_its_zeros(function, moves):
    how = ir.Convolution(ir.Window((2,), (1,), (1,)), ((0, 0),), 1)

    def padded_and_read_twice(x, w):
        y = function(ir.pad(x, [(0, 0), (1, 1), (0, 0)]))
        return [ir.convolve(y, w, how), m.signbit(y)]

    graph = applied(fold_pads, trace(padded_and_read_twice, (1, 4, 3), (2, 2, 3)))
    assert (graph.outputs[0].primitive.how.pads == ((1, 1),)) == moves
