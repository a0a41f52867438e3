"""Machine code that transforms one strip of an image to its points, or back."""

import functools
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from opgraph.kernels.cpu import host, machine_code
from opgraph.kernels.cpu.jit import cgutils
from opgraph.kernels.cpu.vector import INT64, Vector, begin_function, whole_or_masked
from opgraph.kernels.cpu.winograd import transforms
from opgraph.kernels.cpu.winograd.transforms import PATCH

DTYPE = np.dtype(np.float32)
LANES = host.lanes(DTYPE)
Grid = list[list[Any]]


class Pixels(NamedTuple):
    """An image. Strides count elements."""

    data: Any
    outside: Any
    """Stands for every pixel beyond the edges, so padding is never copied."""
    height: Any
    width: Any
    stride: Any
    channels: Any


class Cells(NamedTuple):
    """Where a strip's points lie."""

    data: Any
    point_stride: Any
    square_stride: Any


def address_of(side: int, *, to_points: bool) -> int:
    """The address of `transform(pixels, cells, top, left, step, squares)`, whose first square begins at (top, left)."""
    title = f"Winograd's transform {'of' if to_points else 'to'} {side} x {side} squares"
    return machine_code.address_of(title, title, lambda: (_assembly(side, to_points), "transform"))


def _assembly(side: int, to_points: bool) -> str:
    floats = ir.FloatType().as_pointer()
    kinds = Pixels(floats, floats, INT64, INT64, INT64, INT64), Cells(floats, INT64, INT64), INT64, INT64, INT64, INT64
    builder, (image, cells, top, left, step, squares) = begin_function("transform", kinds)
    with cgutils.for_range(builder, squares) as square:
        pixels = _pixels(builder, image, top, builder.add(left, builder.mul(square.index, step)), side)
        points = _points(builder, cells, square.index)
        with cgutils.for_range_slice(builder, INT64(0), image.channels, INT64(LANES)) as (channel, _):
            if to_points:
                emit = functools.partial(_transform, builder, transforms.to_points, pixels, points, channel)
                whole_or_masked(builder, builder.sub(image.channels, channel), LANES, emit)
            else:  # both sides are scratch memory, of whole vectors
                _transform(builder, functools.partial(transforms.from_points, side=side), points, pixels, channel, None)
    builder.ret_void()
    return str(builder.module)


def _pixels(builder: Any, image: Pixels, top: Any, left: Any, side: int) -> Grid:
    def pixel(row: Any, column: Any) -> Any:
        within = builder.icmp_unsigned("<", row, image.height), builder.icmp_unsigned("<", column, image.width)
        offset = builder.mul(builder.add(builder.mul(row, image.width), column), image.stride)
        return builder.select(builder.and_(*within), builder.gep(image.data, [offset]), image.outside)

    rows, columns = ([builder.add(first, INT64(i)) for i in range(side)] for first in (top, left))
    return [[pixel(row, column) for column in columns] for row in rows]


def _points(builder: Any, cells: Cells, square: Any) -> Grid:
    first = builder.gep(cells.data, [builder.mul(square, cells.square_stride)])
    points = [builder.gep(first, [builder.mul(INT64(i), cells.point_stride)]) for i in range(PATCH * PATCH)]
    return [points[row * PATCH : (row + 1) * PATCH] for row in range(PATCH)]


def _transform(builder: Any, along_one_axis: Any, sources: Grid, targets: Grid, channel: Any, mask: Any) -> None:
    def load(cell: Any) -> Vector:
        return Vector.load(builder, builder.gep(cell, [channel]), LANES, DTYPE, mask)

    columns = [along_one_axis([load(cell) for cell in column]) for column in zip(*sources, strict=True)]
    for row, cells in zip(zip(*columns, strict=True), targets, strict=True):
        for result, cell in zip(along_one_axis(list(row)), cells, strict=True):
            result.store(builder.gep(cell, [channel]))
