"""Tells the forward pass of a training net from its backward pass and its optimizer.

Caffe2 marks only what gradient makers emit: not the loss's seed, the sums of gradients, or any of the optimizer.
"""

from opgraph.schema import OperatorDef, registry
from opgraph.schema.assignment import SingleAssignment, Value
from opgraph.schema.definitions import Role


def with_roles(ops: list[OperatorDef]) -> list[OperatorDef]:
    roles = [op.role for op in ops]
    start = next((index for index, op in enumerate(ops) if op.computes_gradient), None)
    if start is None:
        return ops
    values = SingleAssignment(ops)

    from_training: set[Value] = set()
    for index, op in enumerate(ops):
        if op.role == "forward" and (registry[op.type].family == "optim" or from_training & set(values.reads[index])):
            roles[index] = "update"
        if roles[index] != "forward":
            from_training.update(values.writes[index])

    read_by: dict[Value, set[Role]] = {}
    for index, op in reversed(list(enumerate(ops))):
        readers = set[Role]().union(*(read_by.get(value, ()) for value in values.writes[index]))
        only_serves_training = readers and "forward" not in readers and (index > start or op.type == "ConstantFill")
        if only_serves_training and op.role == "forward":
            roles[index] = "gradient" if "gradient" in readers else "update"
        for value in values.reads[index]:
            read_by.setdefault(value, set()).add(roles[index])
    return [op.model_copy(update={"role": role}) for op, role in zip(ops, roles, strict=True)]
