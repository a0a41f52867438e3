"""Transposing by squares that fit the registers."""

from opgraph.kernels.cpu import simd
from opgraph.kernels.cpu.axes import list_multiples
from opgraph.kernels.cpu.calling import native
from opgraph.kernels.cpu.intrinsics import Pointer, at, stack_words


@native
def transpose_block(source: Pointer, stride: int, rows: int, columns: int, target: Pointer, target_stride: int) -> None:
    """Both have contiguous rows. At an edge, the last square overlaps the one before it."""
    lanes = simd.lanes(source)
    if min(rows, columns) < lanes:
        for row in range(rows):
            for column in range(columns):
                target[column * target_stride + row] = source[row * stride + column]
        return
    offsets = stack_words(lanes)
    list_multiples(stride, lanes, 0, offsets)
    for down in range((rows + lanes - 1) // lanes):
        for across in range((columns + lanes - 1) // lanes):
            row, column = min(down * lanes, rows - lanes), min(across * lanes, columns - lanes)
            corner = at(target, column * target_stride + row)
            simd.transpose_square(at(source, row * stride + column), offsets, corner, target_stride)
