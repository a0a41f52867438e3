"""What a net means, by a plain interpreter that shares no pass, view or kernel with the compiler.

Each operator is lowered on its own, and its primitives are evaluated in NumPy one by one. The lowerings themselves
are checked against the records' answers and against finite differences.
"""

import numpy as np

import opgraph as og
from opgraph import ir
from opgraph.ir import random, value_of


def run(net, feeds, seed=0):
    """Every blob's last value."""
    blobs = {
        blob: np.asarray(x, net.definition.declared[blob].dtype if blob in net.definition.declared else None)
        for blob, x in feeds.items()
    }
    key, draws = ir.constant(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]), 0
    for op in net.ops:
        schema, inputs = og.registry[op.type], [blobs[blob] for blob in op.inputs]
        args = schema.parse_args(op.args)
        if schema.lowering_rule:
            keys = {"key": random.derive(key, draws)} if schema.is_random else {}
            draws += schema.is_random
            results = schema.lower(args, list(map(ir.constant, inputs)), len(op.outputs), **keys)
            values = [np.broadcast_to(value_of(y), y.shape) for y in results]
        else:
            specs = schema.infer(args, list(map(og.TensorSpec.of, inputs)), len(op.outputs))
            values = [np.zeros([getattr(dim, "bound", dim) for dim in spec.shape], spec.dtype) for spec in specs]
            function = schema.kernels["cpu", "reference"].function
            count = function(*inputs, *values, **dict(args))
            cuts = [tuple(slice(count if isinstance(dim, str) else None) for dim in spec.shape) for spec in specs]
            values = [y[cut] for y, cut in zip(values, cuts, strict=True)]
        blobs.update(zip(op.outputs, values, strict=False))
    return blobs


def evaluate(net, outputs, feeds):
    blobs = run(net, feeds)
    return [blobs[blob] for blob in outputs]
