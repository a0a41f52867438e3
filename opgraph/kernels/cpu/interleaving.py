"""Copies that interleave a few rows into one, such as a shuffle of channels, or RGB planes into pixels."""

import math
from typing import NamedTuple

from opgraph.dtypes import FLOATS, DType
from opgraph.kernels.buffers import View, coalesce
from opgraph.kernels.cpu import calling, host, machine_code
from opgraph.kernels.cpu.axes import Axes, axes_of, list_offsets
from opgraph.kernels.cpu.intrinsics import Pointer, at, call_function, stack_words
from opgraph.kernels.cpu.jit import cgutils, native
from opgraph.kernels.cpu.vector import INT64, Vector, begin_function, element_type
from opgraph.kernels.launches import NativeLaunch
from opgraph.sizes import ceil_divide, is_concrete

_MOST_ROWS = 8
_AT_ONCE = 32  # groups of rows in a task


class Batch(NamedTuple):
    data: Pointer
    axes: Axes


def copy_launch(source: View, target: View) -> NativeLaunch | None:
    """For views with their axes in the target's order. None unless the copy is of that kind."""
    sizes, (reads, writes) = coalesce(source.shape, [source.strides, target.strides])
    if source.dtype.name not in FLOATS or len(sizes) < 2 or not is_concrete(sizes[-1]):
        return None
    *outer, length, rows = sizes
    if (reads[-2], *writes[-2:]) != (1, rows, 1) or rows > _MOST_ROWS or length < host.lanes(source.dtype):
        return None
    title, count = f"an interleaving of {rows} {source.dtype} rows", math.prod(outer)
    code = machine_code.address_of(title, title, lambda: (_assembly(source.dtype, rows), "interleave"))
    sides = Batch(source, axes_of(outer, reads[:-2])), Batch(target, axes_of(outer, writes[:-2]))
    tasks, parallel = ceil_divide(count, _AT_ONCE), host.worth_sharing(source.size, 0.4)
    return calling.launch(interleave, code, *sides, count, reads[-1], length, tasks=tasks, parallel=parallel)


@native
def interleave(task: int, worker: int, code: int, x: Batch, y: Batch, count: int, stride: int, length: int) -> None:
    sources, targets = stack_words(_AT_ONCE), stack_words(_AT_ONCE)
    own = min(_AT_ONCE, count - task * _AT_ONCE)
    list_offsets(x.axes, task * _AT_ONCE, own, sources)
    list_offsets(y.axes, task * _AT_ONCE, own, targets)
    for i in range(own):
        call_function(code, (at(x.data, sources[i]), stride, length, at(y.data, targets[i])))


def _assembly(dtype: DType, rows: int) -> str:
    data, lanes = element_type(dtype).as_pointer(), host.lanes(dtype)
    builder, (source, stride, length, target) = begin_function("interleave", [data, INT64, INT64, data])
    last = builder.sub(length, INT64(lanes))  # the last vector may overlap the one before it
    with cgutils.for_range_slice(builder, INT64(0), length, INT64(lanes)) as (start, _):
        column = builder.select(builder.icmp_signed("<", start, last), start, last)
        cells = (builder.gep(source, [builder.add(column, builder.mul(stride, INT64(row)))]) for row in range(rows))
        vectors = [Vector.load(builder, cell, lanes, dtype) for cell in cells]
        lacking = (1 << (rows - 1).bit_length()) - rows  # `joined` takes a power of two of them
        joined = Vector.joined(vectors + vectors[:lacking])
        interleaved = joined.shuffle([row * lanes + lane for lane in range(lanes) for row in range(rows)])
        interleaved.store(builder.gep(target, [builder.mul(column, INT64(rows))]))
    builder.ret_void()
    return str(builder.module)
