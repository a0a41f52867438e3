"""What a net means, by a plain interpreter that shares no pass, view or kernel with the compiler.

Each operator is lowered on its own, and its primitives are evaluated in NumPy one by one. Loops and branches are
Python's. The lowerings themselves are checked against the records' answers and against finite differences.
"""

import numpy as np

import opgraph as og
from opgraph import ir
from opgraph.ir import interpreter, random


def run(net, feeds, seed=0):
    """Every blob's last value."""
    return Oracle(seed).run(net, feeds)


def evaluate(net, outputs, feeds):
    blobs = run(net, feeds)
    return [blobs[blob] for blob in outputs]


class Oracle:
    def __init__(self, seed=0):
        self._key = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]

    def run(self, net, feeds):
        declared = net.definition.declared
        blobs = {blob: np.asarray(x, declared[blob].dtype if blob in declared else None) for blob, x in feeds.items()}
        return self._run(net.ops, blobs, self._key)

    def apply(self, op, inputs, **key):
        """The outputs of an operator that has a lowering and no sub-net."""
        schema = og.registry[op.type]
        results = schema.lower(schema.parse_args(op.args), list(map(ir.constant, inputs)), len(op.outputs), **key)
        return self.interpret(ir.Graph.of([], results), [])

    def interpret(self, graph, arrays):
        values = dict(zip(graph.inputs, arrays, strict=True))
        for node in graph.nodes:
            values[node] = self.compute(node, [values[x] for x in node.inputs])
        return [np.broadcast_to(values[y], y.shape) for y in graph.outputs]

    def compute(self, node, arrays):
        return interpreter.evaluate(node.primitive, arrays, node.dtype)

    def _run(self, ops, blobs, key):
        draws = 0
        for op in ops:
            schema, inputs = og.registry[op.type], [blobs[blob] for blob in op.inputs]
            if schema.holds_nets:
                values = {"Scan": self._scan, "While": self._while, "If": self._if}[op.type](op, inputs)
            elif schema.draws(op.args):
                values = self.apply(op, inputs, key=random.derive(ir.constant(key), draws))
                draws += 1
            elif schema.lowering_rule:
                values = self.apply(op, inputs)
            else:
                values = _by_reference_kernel(op, inputs)
            blobs.update(zip(op.outputs, values, strict=False))
        return blobs

    def _call(self, net, inputs):
        blobs = dict(zip(net.inputs, inputs, strict=True))
        self._run(net.ops, blobs, blobs.get(net.key))
        return [blobs[blob] for blob in net.outputs]

    def _scan(self, op, inputs):
        args = og.registry[op.type].parse_args(op.args)
        count, end = args.carries, args.carries + args.scanned
        carries, xs, captured = inputs[:count], inputs[count:end], inputs[end:]
        stacks, steps = list(map(_zeros, _specs_of_outputs(op, inputs)[count:])), range(len(xs[0]))
        for step in reversed(steps) if args.reverse else steps:
            results = self._call(args.body, [*carries, *(x[step, ...] for x in xs), *captured])
            carries = results[:count]
            for stack, row in zip(stacks, results[count:], strict=True):
                stack[step] = row
        return [*carries, *stacks]

    def _while(self, op, inputs):
        args = og.registry[op.type].parse_args(op.args)
        carries, captured, steps = inputs[: args.carries], inputs[args.carries :], 0
        while steps != args.max_steps and self._call(args.test, [*carries, *captured])[0]:
            carries = self._call(args.body, [*carries, *captured])
            steps += 1
        return [*carries, np.array(steps, np.int64)]

    def _if(self, op, inputs):
        condition, *operands = inputs
        return self._call(op.subnets["if_true" if condition else "if_false"], operands)


def _specs_of_outputs(op, inputs):
    schema = og.registry[op.type]
    return schema.infer(schema.parse_args(op.args), list(map(og.TensorSpec.of, inputs)), len(op.outputs))


def _zeros(spec):
    return np.zeros([getattr(dim, "bound", dim) for dim in spec.shape], spec.dtype)


def _by_reference_kernel(op, inputs):
    schema, specs = og.registry[op.type], _specs_of_outputs(op, inputs)
    values = list(map(_zeros, specs))
    count = schema.kernels["cpu", "reference"].function(*inputs, *values, **dict(schema.parse_args(op.args)))
    cuts = [tuple(slice(count if isinstance(dim, str) else None) for dim in spec.shape) for spec in specs]
    return [y[cut] for y, cut in zip(values, cuts, strict=True)]
