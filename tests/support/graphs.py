"""Small graphs, for testing one pass at a time."""

import numpy as np

from opgraph import ir
from opgraph.compiler.bufferize import bufferize
from opgraph.ir.primitives.sources import Input
from opgraph.kernels.schedule import Result
from opgraph.schema import TensorSpec


def trace(function, *shapes, dtype="float32"):
    """A shape stands for an input of that `dtype`. A TensorSpec has its own."""
    specs = [each if isinstance(each, TensorSpec) else TensorSpec(each, dtype) for each in shapes]
    inputs = [Input(spec.shape, spec.dtype)() for spec in specs]
    outputs = function(*inputs)
    return ir.Graph.of(inputs, outputs if isinstance(outputs, list) else [outputs])


def names(code):
    """Of the primitives of a graph, or of instructions."""
    return [each.primitive.name for each in getattr(code, "nodes", code)]


def samples(graph):
    """Integers are 0 or 1, so that they can serve as indices."""
    rng = np.random.default_rng(0)
    draws = (rng.standard_normal(x.shape) if x.dtype.kind == "f" else rng.integers(0, 2, x.shape) for x in graph.inputs)
    return [np.asarray(draw, x.dtype) for draw, x in zip(draws, graph.inputs, strict=True)]


def applied(graph_pass, graph):
    """What the pass makes, once it is known to be valid, to mean the same, and to have left `graph` alone."""
    text, result = str(graph), graph_pass(graph)
    result.verify()
    assert str(graph) == text
    for got, want in zip(ir.interpret(result, samples(graph)), ir.interpret(graph, samples(graph)), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)
    return result


def results_of(graph, destinations=None):
    destinations = destinations or [None] * len(graph.outputs)
    outputs = zip(graph.outputs, destinations, strict=True)
    return [Result("y", TensorSpec(y.shape, y.dtype), y.shape, destination) for y, destination in outputs]


def instructions_of(function, *shapes):
    """The instructions, the inputs' buffers and the outputs'."""
    graph = trace(function, *shapes)
    return bufferize(graph, results_of(graph), has_epilogues=True)


def product(a, b):
    return ir.contract(a, "mk", b, "kn", "mn")
