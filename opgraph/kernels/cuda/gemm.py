"""The tiled matrix product. It reads its operands through tables of offsets, so a convolution is implicit."""

import math
from typing import Any

import numpy as np

from opgraph.dtypes import BFLOAT16, DType, accumulator_of
from opgraph.ir import math as m
from opgraph.kernels.buffers import View
from opgraph.kernels.cuda import halves, maps
from opgraph.kernels.cuda.launching import Function, Kernel, offsets_of, refused
from opgraph.kernels.cuda.machine import RESIDENT_BLOCKS, TILE_SIDE, cuda, device_function, load, store
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import DeviceLaunch
from opgraph.sizes import ceil_divide, lifted

_CELLS = 4  # a thread computes this many rows and columns
_TILE, _THREADS = TILE_SIDE * _CELLS, TILE_SIDE * TILE_SIDE
_PADDED_TILE = _TILE + 1  # so that a column of shared memory spreads over the banks
_LEAST_DEPTH, _MOST_DEPTH = 16 * TILE_SIDE, 4096
_MOST_PARTIAL_SUMS = 2**24


def launches(product: Instruction) -> list[DeviceLaunch]:
    (a, b), (c,), gemm = product.reads, product.outputs, product.primitive
    (batch, rows, columns), depth = gemm.sizes(c.shape), gemm.depth
    tiles = batch * ceil_divide(rows, _TILE) * ceil_divide(columns, _TILE)
    chunk = _chunk(depth, tiles, c.size)
    chunks = ceil_divide(depth, chunk)
    target = c if chunks == 1 else View.allocate((chunks, c.size), c.dtype)
    operands: list[View | int] = []
    for x, axes in zip((a, b), gemm.operand_axes(b.ndim), strict=True):
        along_depth = math.prod(x.shape[axes[2]]) > 1 and 1 in map(abs, x.strides[axes[2]])
        operands += [x, *(offsets_of(x, each) for each in axes), int(along_depth)]
    arguments = target, batch, rows, columns, depth, chunk, *operands
    launch = Kernel(_tiled_product, (a.dtype,)).launch(*arguments, blocks=tiles * chunks, threads=_THREADS)
    return [launch, *(maps.reducing(m.add, target, c) if chunks != 1 else [])]


@lifted
def _chunk(depth: int, tiles: int, results: int) -> int:
    """Depth is cut where there are few tiles, as in a weight's gradient. That keeps a long sum accurate too."""
    to_fill_the_gpu = max(ceil_divide(depth * tiles, RESIDENT_BLOCKS), _LEAST_DEPTH)
    return min(to_fill_the_gpu, max(_MOST_DEPTH, depth * results // _MOST_PARTIAL_SUMS))


def _tiled_product(dtype: DType) -> Function:
    number, fetch = accumulator_of(dtype).type, _fetching(dtype)

    def product(status: int, c: int, batch: int, rows: int, columns: int, depth: int, chunk: int, *ab: int) -> None:
        if refused(status):
            return
        left = cuda.shared.array((TILE_SIDE, _PADDED_TILE), number)
        right = cuda.shared.array((TILE_SIDE, _PADDED_TILE), number)
        totals = cuda.local.array((_CELLS, _CELLS), number)
        y, x = divmod(cuda.threadIdx.x, TILE_SIDE)
        tile, first_column = divmod(cuda.blockIdx.x, (columns + _TILE - 1) // _TILE)
        result, first_row = divmod(tile, (rows + _TILE - 1) // _TILE)
        first_row, first_column = first_row * _TILE, first_column * _TILE
        part, matrix = divmod(result, batch)
        a, b = _matrix(matrix, *ab[:5]), _matrix(matrix, *ab[5:])
        for i in range(_CELLS):
            for j in range(_CELLS):
                totals[i, j] = number(0)

        k, stop = part * chunk, min(depth, (part + 1) * chunk)
        while k < stop:
            fetch(a, first_row, rows, k, stop, y, x, left)
            fetch(b, first_column, columns, k, stop, y, x, right)
            cuda.syncthreads()
            for step in range(TILE_SIDE):
                for i in range(_CELLS):
                    for j in range(_CELLS):
                        totals[i, j] += left[step, y + i * TILE_SIDE] * right[step, x + j * TILE_SIDE]
            cuda.syncthreads()
            k += TILE_SIDE

        for i in range(_CELLS):
            for j in range(_CELLS):
                row, column = first_row + y + i * TILE_SIDE, first_column + x + j * TILE_SIDE
                if row < rows and column < columns:
                    store(number, c, (result * rows + row) * columns + column, totals[i, j])

    return product


@device_function
def _matrix(index: int, data: int, batch_offsets: int, outer_offsets: int, depth_offsets: int, along_depth: int) -> Any:
    return data, load(np.int64, batch_offsets, index), outer_offsets, depth_offsets, along_depth


def _fetching(dtype: DType) -> Any:
    stored, number = np.uint16 if dtype == BFLOAT16 else dtype.type, accumulator_of(dtype).type
    widened = halves.FUNCTIONS["from_bfloat16"] if dtype == BFLOAT16 else number

    def fetch(matrix: Any, first: int, size: int, first_k: int, stop: int, y: int, x: int, tile: Any) -> None:
        """One thread's part of a tile. Neighbouring threads load along whichever axis lies together in memory."""
        data, corner, outer_offsets, depth_offsets, along_depth = matrix
        for cell in range(_CELLS):
            i, k = (y + cell * TILE_SIDE, x) if along_depth else (x + cell * TILE_SIDE, y)
            if first + i < size and first_k + k < stop:
                offset = load(np.int64, outer_offsets, first + i) + load(np.int64, depth_offsets, first_k + k)
                tile[k, i] = widened(load(stored, data, corner + offset))
            else:
                tile[k, i] = number(0)

    return device_function(fetch)
