import numpy as np

from opgraph import ir
from opgraph.compiler.pipeline import compile_graph
from opgraph.dtypes import BYTE
from opgraph.ir import math as m
from opgraph.kernels.backends import open_device
from opgraph.kernels.reference.device import Reference
from opgraph.sizes import NO_VALUES
from tests.support.graphs import product, results_of, samples, trace


def test_one_graph_can_be_planned_for_several_back_ends():
    graph = trace(lambda x, w: [y := m.sigmoid(product(x, w)), (y * y).sum(0)], (5, 3), (3, 7))
    text, inputs = str(graph), samples(graph)
    for device in (open_device("cpu"), Reference(), open_device("cpu")):
        schedule = compile_graph(graph, results_of(graph), {}, device)
        arena = device.empty((schedule.arena_bytes,), BYTE)
        results = device.plan(schedule).at(NO_VALUES).run(arena, inputs)
        for got, want in zip(results, ir.interpret(graph, inputs), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5)
    assert str(graph) == text


def test_a_kernels_code_is_shown(python):
    code = "import sys, opgraph as og; sys.stderr = sys.stdout; og.ops.Sqrt([4.0])"
    assert "== a loop of sqrt" in (shown := python(code, OPGRAPH_DEBUG="kernels"))
    assert "llvm.sqrt" in shown
    assert python(code, OPGRAPH_DEBUG="") == ""
