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

    def with_axes(side: str, tensors: Sequence[Blob]) -> list[tuple[Blob, int, int]]:
        """Each tensor with the axis that is scanned, and the step along it: 1 or -1."""
        axes, directions = (node[f"scan_{side}_{kind}"] or [0] * len(tensors) for kind in ("axes", "directions"))
        require(len(axes) == len(directions) == len(tensors), f"it needs an axis and a direction for each scan {side}")
        return list(zip(tensors, axes, [-1 if backwards else 1 for backwards in directions], strict=True))

    def step(states: Sequence[Blob], rows: Sequence[Blob]) -> tuple[Any, Any]:
        results = body(*states, *rows)
        return results[:count], results[count:]

    with building(net):
        xs = [math.moveaxis(x, axis, 0)[::stride] for x, axis, stride in with_axes("input", blobs[count:])]
        states, ys = control_flow.scan(net, step, tuple(blobs[:count]), xs, None)
        ys = [math.moveaxis(y[::stride], 0, axis) for y, axis, stride in with_axes("output", ys)]
    return as_names([*states, *ys])


def loop(node: Node, add_graph: AddGraph) -> Sequence[str]:
    """Becomes a While or a Scan. Scan outputs need a Scan, so a While may run first to count its steps."""
    net, limit, condition = Recorder(node.builder), node.input(0), node.input(1)
    require(all(node.inputs[2:]), "a carry has no first value")
    body, firsts = _body(node, net, add_graph), tuple(map(net.blob, node.inputs[2:]))
    stacks = _has_scan_outputs(node["body"], node.inputs)

    def while_step(state: Sequence[Blob]) -> tuple[Any, ...]:
        iteration, went_on = state[:2]
        goes_on, *results = body(*state)
        return iteration + 1, goes_on.reshape(()) if condition else went_on, *results[: len(firsts)]

    def while_test(state: Sequence[Blob]) -> Any:
        iteration, goes_on = state[:2]
        return goes_on & (iteration < most)

    def scan_step(carries: Sequence[Blob], iteration: Blob) -> tuple[Any, Any]:
        _, *results = body(iteration, net.constant(True), *carries)
        return results[: len(firsts)], results[len(firsts) :]

    with building(net):
        length = net.blob(limit).reshape(()) if limit else None
        most = 2**63 - 1 if length is None else length
        never_breaks = not condition or (node.integers(condition) == [True] and _passes_on_its_condition(node["body"]))
        is_scan = length is not None and never_breaks and (stacks or net.spec(length).peek)
        if not is_scan:
            start = net.constant(0), net.blob(condition).reshape(()) if condition else net.constant(True), *firsts
            length, _, *lasts = control_flow.while_loop(net, while_test, while_step, start)
            if not stacks:
                return as_names(lasts)
        carries, ys = control_flow.scan(net, scan_step, firsts, math.arange(length), None)
    return as_names([*carries, *ys])


def may_run_twice(node: onnx.NodeProto) -> bool:
    """Whether it is a Loop that may become both a While and a Scan."""
    has_condition = any(node.input[1:2])
    return node.op_type == "Loop" and has_condition and any(_has_scan_outputs(x.g, node.input) for x in node.attribute)


def _has_scan_outputs(body: onnx.GraphProto, inputs: Sequence[str]) -> bool:
    return len(body.output) > 1 + len(inputs[2:])  # which follow the condition and the carries


def _passes_on_its_condition(body: onnx.GraphProto) -> bool:
    copies = {value.name for value in body.input[1:2]}
    for node in body.node:
        if node.op_type == "Identity" and not copies.isdisjoint(node.input):
            copies.update(node.output)
    return any(value.name in copies for value in body.output[:1])


LOOPS = {"Scan": scan, "Loop": loop}
