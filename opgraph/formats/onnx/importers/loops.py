"""Converters of Scan and Loop."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import onnx

from opgraph import math
from opgraph.formats.onnx.importers.node import Node, require
from opgraph.formats.onnx.importers.recorder import Recorder
from opgraph.net import control_flow
from opgraph.tensor_code import Blob, as_names
from opgraph.tensor_code.builder import building

AddGraph: TypeAlias = Callable[[onnx.GraphProto, Sequence[str]], list[str]]
"""Converts a sub-graph on these inputs, and gives its outputs."""


def _body(node: Node, net: Recorder, add_graph: AddGraph) -> Callable[..., list[Blob]]:
    graph = node["body"]
    require(isinstance(graph, onnx.GraphProto), "its body is missing")
    return lambda *inputs: list(map(net.blob, add_graph(graph, as_names(inputs))))


def scan(node: Node, add_graph: AddGraph) -> Sequence[str]:
    require(node.version > 8, "Scan of opset 8, which has a batch axis, is not supported")
    net, scanned = Recorder(node.builder), node["num_scan_inputs"]
    require(isinstance(scanned, int) and 0 < scanned <= len(node.inputs) and all(node.inputs), "it has nothing to scan")
    body, blobs, count = _body(node, net, add_graph), list(map(net.blob, node.inputs)), len(node.inputs) - scanned

    def arrangements(side: str, tensors: Sequence[Blob]) -> list[tuple[Blob, int, int]]:
        axes, directions = (node[f"scan_{side}_{kind}"] or [0] * len(tensors) for kind in ("axes", "directions"))
        require(len(axes) == len(directions) == len(tensors), f"it needs an axis and a direction for each scan {side}")
        return list(zip(tensors, axes, directions, strict=True))

    def step(states: Sequence[Blob], rows: Sequence[Blob]) -> tuple[Any, Any]:
        results = body(*states, *rows)
        return results[:count], results[count:]

    with building(net):
        xs = [math.moveaxis(x, axis, 0)[:: -1 if back else 1] for x, axis, back in arrangements("input", blobs[count:])]
        states, ys = control_flow.scan(net, step, tuple(blobs[:count]), xs, None)
        ys = [math.moveaxis(y[:: -1 if back else 1], 0, axis) for y, axis, back in arrangements("output", ys)]
    return as_names([*states, *ys])


def loop(node: Node, add_graph: AddGraph) -> Sequence[str]:
    """One that only counts is a scan. Any other with scan outputs runs twice: first to find its length."""
    net, (limit, condition) = Recorder(node.builder), map(node.input, range(2))
    require(all(node.inputs[2:]), "a carry has no first value")
    body, firsts = _body(node, net, add_graph), tuple(map(net.blob, node.inputs[2:]))
    stacks = len(node["body"].output) > 1 + len(firsts)

    def step(state: Sequence[Blob]) -> tuple[Any, ...]:
        goes_on, *results = body(*state)
        return state[0] + 1, goes_on.reshape(()) if condition else state[1], *results[: len(firsts)]

    def stacking(carries: Sequence[Blob], iteration: Blob) -> tuple[Any, Any]:
        _, *results = body(iteration, net.constant(True), *carries)
        return results[: len(firsts)], results[len(firsts) :]

    with building(net):
        length = net.blob(limit).reshape(()) if limit else None
        only_counts = not condition or (node.integers(condition) == [True] and _passes_on_its_condition(node["body"]))
        if length is None or not only_counts or not (stacks or net.spec(length).peek):
            start = net.constant(0), net.blob(condition).reshape(()) if condition else net.constant(True), *firsts
            most = 2**63 - 1 if length is None else length
            length, _, *lasts = control_flow.while_loop(net, lambda state: state[1] & (state[0] < most), step, start)
            if not stacks:
                return as_names(lasts)
        carries, ys = control_flow.scan(net, stacking, firsts, math.arange(length), None)
    return as_names([*carries, *ys])


def _passes_on_its_condition(body: onnx.GraphProto) -> bool:
    copies = {value.name for value in body.input[1:2]}
    for node in body.node:
        if node.op_type == "Identity" and not copies.isdisjoint(node.input):
            copies.update(node.output)
    return any(value.name in copies for value in body.output[:1])


LOOPS = {"Scan": scan, "Loop": loop}
