"""Pieces of lowerings that many operators share."""

from opgraph import ir
from opgraph.ir import Tensor, math as m


def along(values: Tensor, axis: int, ndim: int) -> Tensor:
    """Shaped to broadcast along one axis of a tensor with `ndim` axes."""
    return values.reshape(values.size, *[1] * (ndim - axis - 1))


def equal_parts(x: Tensor, count: int, axis: int = -1) -> list[Tensor]:
    size = x.shape[axis] // count
    return [x.cut(axis, i * size, (i + 1) * size) for i in range(count)]


def pad_axis(x: Tensor, axis: int, before: int, after: int, value: int = 0) -> Tensor:
    return ir.pad(x, [(before, after) if each == axis else (0, 0) for each in range(x.ndim)], value)


def at_label(rows: Tensor, label: Tensor, keepdims: bool = True) -> Tensor:
    """From each row of a matrix, the element of its class. A label out of range refuses the step."""
    count, classes = rows.shape
    valid = ir.checked(label, 0, classes - 1, "a label in {label}")
    is_label = ir.iota(rows.shape, 1) == valid.reshape(count, 1).astype("int64")
    return m.where(is_label, rows, 0).sum(1, keepdims)


def valid_indices(indices: Tensor, count: int, *, wrap: bool = False) -> Tensor:
    """As int64. One out of range refuses the step. With `wrap`, a negative one counts from the end."""
    valid = ir.checked(indices, -count if wrap else 0, count - 1, "an index in {indices}").astype("int64")
    return m.where(valid < 0, valid + count, valid) if wrap else valid
