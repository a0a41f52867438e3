"""A group of instructions as one loop: a body, and the views that it reads and writes."""

from collections.abc import Sequence

from opgraph.dtypes import name_of
from opgraph.ir.primitives.elementwise import Cast
from opgraph.ir.primitives.views import inverse_of
from opgraph.kernels.buffers import View
from opgraph.kernels.instructions import Argument, Body, Gemm, Instruction, Map, Operation


def as_map(members: Sequence[Instruction], stored: Sequence[Instruction]) -> Map:
    """Only the `stored` members' results reach memory."""
    computed = {member.outputs[0] for member in members}
    inputs: list[Argument] = []
    numbers: dict[View, int] = {}
    for x in (x for member in members for x in member.inputs):
        if isinstance(x, View) and x not in computed and x not in numbers:
            numbers[x] = len(inputs)
            inputs.append(x)
    # Each use of a scalar is an operand of its own, so the code does not depend on which are equal.
    scalars = [x for member in members for x in member.inputs if not isinstance(x, View)]
    scalar_numbers = iter(range(len(inputs), len(inputs) + len(scalars)))
    inputs += scalars

    operations: list[Operation] = []
    for member in members:
        operands = tuple(numbers[x] if isinstance(x, View) else next(scalar_numbers) for x in member.inputs)
        y = member.outputs[0]
        is_copy = member.primitive == Cast(member.inputs[0].dtype)
        if member.is_reduction or is_copy:  # its operand is stored, or combined, as it is
            numbers[y] = operands[0]
        else:
            numbers[y] = len(inputs) + len(operations)
            operations.append(Operation(member.primitive, operands, name_of(y.dtype)))
    results = tuple((numbers[y.outputs[0]], y.primitive.combiner if y.is_reduction else None) for y in stored)
    body, shape = Body(tuple(name_of(x.dtype) for x in inputs), tuple(operations), results), members[0].shape
    return Map(body, shape, inputs, [_spanning(member, shape) for member in stored])


def _spanning(member: Instruction, shape: tuple[int, ...]) -> View:
    """The member's result as a view of the loop's whole shape."""
    y = member.outputs[0]
    reduced = member.primitive.axes if member.is_reduction else ()
    strides = tuple(0 if axis in reduced else stride for axis, stride in enumerate(y.strides))
    return y._replace(shape=shape, strides=strides)


def as_epilogue(product: Instruction[Gemm], work: Map, result: View) -> Map | None:
    """The map over the product's (*batch, rows, columns), if all its operands can be walked that way."""
    matrices = product.primitive.matrices(product.outputs[0])
    in_memory = matrices.transpose(matrices.order).shape
    back = inverse_of(matrices.order)
    walked = {}
    for view in (x for x in [*work.inputs, *work.outputs] if isinstance(x, View)):
        reshaped = view.transpose(result.order).reshape(in_memory)
        if reshaped is None:
            return None
        walked[view] = reshaped.transpose(back)
    return work.with_views(matrices.shape, walked.__getitem__)
