"""What a net holds, counting only the operators that its outputs need."""

from opgraph.schema.assignment import needed_ops

_CONTROL_FLOW = {"Scan": "scan", "While": "while_loop", "If": "cond"}


def features_of(ops, outputs, is_nested=False):
    """A move gives its feature as the name of its last operator."""
    found = set()
    for op in needed_ops(ops, outputs).values():
        if op.name:
            found |= {op.name, op.name.partition(",")[0]}
        if op.type in _CONTROL_FLOW:
            found |= {_CONTROL_FLOW[op.type], "nested control flow"} if is_nested else {_CONTROL_FLOW[op.type]}
        for body in op.subnets.values():
            found |= features_of(body.ops, body.outputs, is_nested=True)
    return found
