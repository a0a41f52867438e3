"""Loops and branches, whose sub-nets become sub-graphs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgraph.formats.onnx.exporters.builder import Builder, Subgraph, Value
from opgraph.formats.onnx.exporters.table import exports
from opgraph.schema import TensorSpec

_COUNT, _FLAG = TensorSpec((), "int64"), TensorSpec((), "bool")

exports("RandomKey", "NextKey")(lambda g, *_: g.constant(np.zeros((), np.uint64)))  # ONNX's noise takes no key


def _subgraph(g: Builder, specs: Sequence[TensorSpec], build: Callable[..., Sequence[Value]]) -> Subgraph:
    inputs = [Value(name := g.names.fresh("parameter"), spec.of_blob(name, None)) for spec in specs]
    with g.nested() as nodes:
        results = build(*inputs)
        outputs = [Value(g.copy(y), y.spec) for y in results]
    return Subgraph(nodes, inputs, outputs)


@exports("If")
def branch(g: Builder, args: Any, condition: Value, *operands: Value, outputs: int) -> Sequence[str]:
    if args.if_true.refusal or args.if_false.refusal:
        return g.add_net(args.if_false if args.if_true.refusal else args.if_true, operands)
    if_true = _subgraph(g, [], lambda: g.add_net(args.if_true, operands))
    if_false = _subgraph(g, [], lambda: g.add_net(args.if_false, operands))
    return g.add_many(outputs, "If", condition, then_branch=if_true, else_branch=if_false)


@exports("Scan")
def scan(g: Builder, args: Any, *inputs: Value, outputs: int) -> Sequence[str]:
    own, captured = inputs[: args.carries + args.scanned], inputs[args.carries + args.scanned :]
    carries = [x.spec.bare() for x in own[: args.carries]]
    rows = [x.spec.with_shape(x.shape[1:]) for x in own[args.carries :]]
    body = _subgraph(g, carries + rows, lambda *parameters: g.add_net(args.body, [*parameters, *captured]))
    counts = {"scan_input_directions": args.scanned, "scan_output_directions": outputs - args.carries}
    directions = {name: [1] * count for name, count in counts.items() if args.reverse and count}
    return g.add_many(outputs, "Scan", *own, body=body, num_scan_inputs=args.scanned, **directions)


@exports("While")
def while_loop(g: Builder, args: Any, *inputs: Value, outputs: int) -> Sequence[str]:
    firsts, captured = inputs[: args.carries], inputs[args.carries :]

    def test(carries: Sequence[Value]) -> Value:
        (flag,) = g.add_net(args.test, [*carries, *captured])
        return Value(g.reshape(flag, ()), _FLAG)

    def step(iteration: Value, flag: Value, *state: Value) -> list[Value]:
        carries = g.add_net(args.body, [*state[:-1], *captured])
        return [test(carries), *carries, Value(g.Add(state[-1], np.array(1)), _COUNT)]

    body = _subgraph(g, [_COUNT, _FLAG, *(x.spec for x in firsts), _COUNT], step)
    limit = None if args.max_steps is None else np.array(args.max_steps)
    return g.add_many(outputs, "Loop", limit, test(firsts), *firsts, np.array(0), body=body)
