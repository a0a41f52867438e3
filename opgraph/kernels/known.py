"""The contents of a lazy tensor while the plan is made, for operators whose shapes depend on data."""

from typing import Any

from numpy.typing import NDArray

from opgraph.kernels import reference
from opgraph.kernels.lazy import Tensor, ancestors


class NotYetKnown(Exception):
    """The tensor must be computed first, so the planner ends the plan before the operator that asked."""


def value_of(tensor: Tensor) -> NDArray[Any]:
    while tensor.op == "marker":
        tensor = tensor.inputs[0]
    if tensor.op == "input":
        contents: NDArray[Any] = tensor.attrs[1]()
        return contents
    if not tensor.is_constant:
        raise NotYetKnown
    values: dict[Tensor, NDArray[Any]] = {}
    for node in ancestors([tensor]):
        values[node] = reference.evaluate(node.op, [values[x] for x in node.inputs], node.attrs, node.shape, node.dtype)
    return values[tensor]
