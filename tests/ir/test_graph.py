import dataclasses

import numpy as np
import pytest

from opgraph import ir
from opgraph.ir import math as m
from opgraph.ir.primitives.views import Transpose
from tests.support.graphs import applied, names, trace


def test_a_graph_prints_with_its_attributes_and_all_its_outputs():
    graph = trace(lambda x: [m.exp(x.transpose(1, 0)) * 2, x.sum(0, keepdims=True)], (2, 3))
    assert [line.split("  #")[0] for line in str(graph).splitlines()] == [
        "graph(%0: float32[2, 3])",
        "  %1: float32[3, 2] = transpose[axes=(1, 0)](%0)",
        "  %2: float32[3, 2] = exp(%1)",
        "  %3: float32[] = constant[2.0]()",
        "  %4: float32[3, 2] = multiply(%2, %3)",
        "  %5: float32[1, 3] = sum[axes=(0,)](%0)",
        "  return %4, %5",
    ]


def test_graphs_tensors_and_primitives_are_frozen():
    graph = trace(lambda x: x.transpose(1, 0), (2, 3))
    for thing, field in (graph, "nodes"), (graph.nodes[0], "shape"), (graph.nodes[0].primitive, "axes"):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(thing, field, ())


def test_primitives_with_equal_attributes_are_equal():
    assert len({Transpose((1, 0)), Transpose((1, 0)), Transpose((0, 2, 1))}) == 2


def test_a_rule_reaches_the_nodes_that_it_makes_and_what_is_unused_goes():
    def rule(node):
        if node.primitive is m.tan:
            return m.sin(*node.inputs) / m.cos(*node.inputs)
        return m.sin(node.inputs[0] + np.pi / 2) if node.primitive is m.cos else None

    graph = applied(lambda graph: graph.rewritten(rule), trace(m.tan, (4,), dtype="float64"))
    assert sorted(names(graph)) == ["add", "constant", "divide", "sin", "sin"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda nodes: nodes[::-1], "comes before one of its inputs"),
        (lambda nodes: nodes + nodes[:1], "listed twice"),
        (lambda nodes: nodes[:1], "an output is not among the nodes"),
        (lambda nodes: (dataclasses.replace(nodes[0], shape=(5,)),), "its rules give"),
    ],
)
def test_the_verifier_finds_damage(damage, message):
    graph = trace(lambda x: m.sin(m.exp(x)), (4,))
    with pytest.raises(AssertionError, match=message):
        dataclasses.replace(graph, nodes=damage(graph.nodes)).verify()


def test_only_constants_have_a_value_before_the_graph_runs():
    assert ir.value_of(ir.iota((3,)) * 2 + 1).tolist() == [1, 3, 5]
    with pytest.raises(ir.NotYetKnown):
        ir.value_of(trace(m.exp, (3,)).outputs[0])


def test_a_rule_may_not_change_a_shape():
    with pytest.raises(AssertionError, match=r"exp became <traced float32\[1\]>"):
        trace(m.exp, (3,)).rewritten(lambda node: node.inputs[0][:1] if node.primitive is m.exp else None)


def test_two_primitives_may_not_share_a_name():
    with pytest.raises(AssertionError, match="two primitives are called log"):
        type("Log", (ir.Primitive,), {})
