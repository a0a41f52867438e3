"""Machine code that transforms one strip of an image to its points, or back."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from opgraph.kernels.cpu import host, machine_code
from opgraph.kernels.cpu.simd import whole_or_masked
from opgraph.kernels.cpu.vector import INT64, Vector
from opgraph.kernels.cpu.winograd import transforms
from opgraph.kernels.cpu.winograd.transforms import PATCH

DTYPE = np.dtype(np.float32)
LANES = host.lanes(DTYPE)


class Strip(NamedTuple):
    """The arguments of that code: three pointers, then words that count elements or pixels."""

    image: Any
    outside: Any
    """Stands for every pixel beyond the image's edges, so padding is never copied."""
    points: Any
    height: Any
    width: Any
    pixel_stride: Any
    channels: Any
    top: Any
    left: Any
    step: Any
    squares: Any
    point_stride: Any
    square_stride: Any


def address_of(side: int, *, to_points: bool) -> int:
    title = f"Winograd's transform {'of' if to_points else 'to'} {side} x {side} squares"
    return machine_code.address_of(title, title, lambda: (_assembly(side, to_points), "transform"))


def _assembly(side: int, to_points: bool) -> str:
    parameters = [*[ir.FloatType().as_pointer()] * 3, *[INT64] * (len(Strip._fields) - 3)]
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), parameters), "transform")
    builder, strip = ir.IRBuilder(function.append_basic_block()), Strip(*function.args)
    with cgutils.for_range(builder, strip.squares) as square:
        pixels, points = _pixels(builder, strip, square.index, side), _points(builder, strip, square.index)
        with cgutils.for_range_slice(builder, INT64(0), strip.channels, INT64(LANES)) as (channel, _):
            if to_points:
                emit = functools.partial(_transform, builder, transforms.to_points, pixels, points, channel)
                whole_or_masked(builder, builder.sub(strip.channels, channel), LANES, emit)
            else:  # both sides are scratch memory, of whole vectors
                _transform(builder, functools.partial(transforms.from_points, side=side), points, pixels, channel, None)
    builder.ret_void()
    return str(function.module)


def _pixels(builder: Any, strip: Strip, square: Any, side: int) -> list[list[Any]]:
    def pixel(row: Any, column: Any) -> Any:
        inside = builder.and_(
            builder.icmp_unsigned("<", row, strip.height), builder.icmp_unsigned("<", column, strip.width)
        )
        offset = builder.mul(builder.add(builder.mul(row, strip.width), column), strip.pixel_stride)
        return builder.select(inside, builder.gep(strip.image, [offset]), strip.outside)

    left = builder.add(strip.left, builder.mul(square, strip.step))
    rows, columns = ([builder.add(first, INT64(i)) for i in range(side)] for first in (strip.top, left))
    return [[pixel(row, column) for column in columns] for row in rows]


def _points(builder: Any, strip: Strip, square: Any) -> list[list[Any]]:
    first = builder.gep(strip.points, [builder.mul(square, strip.square_stride)])
    points = [builder.gep(first, [builder.mul(INT64(i), strip.point_stride)]) for i in range(PATCH * PATCH)]
    return [points[row * PATCH :][:PATCH] for row in range(PATCH)]


def _transform(
    builder: Any,
    along_one_axis: Callable[[list[Vector]], list[Vector]],
    sources: Sequence[Sequence[Any]],
    targets: Sequence[Sequence[Any]],
    channel: Any,
    mask: Vector | None,
) -> None:
    def load(cell: Any) -> Vector:
        return Vector.load(builder, builder.gep(cell, [channel]), LANES, DTYPE, mask)

    columns = [along_one_axis([load(cell) for cell in column]) for column in zip(*sources, strict=True)]
    for row, cells in zip(zip(*columns, strict=True), targets, strict=True):
        for result, cell in zip(along_one_axis(list(row)), cells, strict=True):
            result.store(builder.gep(cell, [channel]))
