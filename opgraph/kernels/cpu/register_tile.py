"""The innermost loops of the matrix product, as LLVM vector code."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from opgraph.dtypes import DType
from opgraph.kernels.cpu import host, machine_code, micro_kernels, simd
from opgraph.kernels.cpu.clamping import Clamp
from opgraph.kernels.cpu.intrinsics import at, call_function
from opgraph.kernels.cpu.jit import cgutils, native
from opgraph.kernels.cpu.micro_kernels import TILE_ROWS as TILE_ROWS, MicroKernel
from opgraph.kernels.cpu.prefetching import PAIR, Fetches
from opgraph.kernels.cpu.vector import INT64, Vector, begin_function, element_type, pin, prefetch_line

WIDEST = len(TILE_ROWS)  # in vectors. It is also the width of a panel of B.
TALLEST = max(TILE_ROWS)  # in rows
FEWEST_EXACT_ROWS = (TALLEST - 1) ** 2  # from this many on, no tile overhangs the last row
_SHORTEST = 2  # rows of the tile for a product of one or two rows, which is then bound by memory alone
_UNROLL = 4
_FETCH_EVERY = [4, 2, 1, 1] if WIDEST == 4 else [4, 4, 2]  # steps of depth between two prefetches, for each width
_FRACTION_BITS = 20  # of the prefetcher's position, which is a fixed-point number


class Left(NamedTuple):
    """A matrix whose element (i, k) is `data[row_offsets[i] + depth_offsets[k]]`."""

    data: Any
    row_offsets: Any
    rows: Any
    depth_offsets: Any
    depth: Any


class Matrix(NamedTuple):
    data: Any
    row_stride: Any


class Extras(NamedTuple):
    """What to prefetch during the product, and whether to apply `clamp` to its sums."""

    fetches: Fetches
    clamps: int
    clamp: Clamp


def multipliers(a: DType, b: DType | None = None) -> list[int]:
    """For operands of these dtypes, the address of the code for each width of panel, as `multiply_panel` takes them."""
    kernel = micro_kernels.chosen(a, a if b is None else b)
    return [_address_of(kernel, vectors) for vectors in range(1, WIDEST + 1)]


@native
def multiply_panel(multipliers: Any, a: Left, b: Matrix, vectors: int, c: Matrix, add: bool) -> None:
    """c = a b, or with `add` c += a b, where the rows of b and c are that many vectors long.

    With fewer than FEWEST_EXACT_ROWS rows, `a.row_offsets` and `c` need TALLEST spare ones.
    """
    multiply_and_fetch(multipliers, a, b, vectors, c, add, Fetches(a.depth_offsets, 0))


@native
def multiply_and_fetch(
    multipliers: Any, a: Left, b: Matrix, vectors: int, c: Matrix, add: bool, fetches: Fetches
) -> None:
    """`multiply_panel`, which meanwhile prefetches a list."""
    multiply_with_extras(multipliers, a, b, vectors, c, add, Extras(fetches, 0, Clamp(b.data, 0.0, 0.0)))


@native
def multiply_with_extras(
    multipliers: Any, a: Left, b: Matrix, vectors: int, c: Matrix, add: bool, extras: Extras
) -> None:
    fetches, clamps, clamp = extras
    call_function(multipliers[vectors - 1], (a, b, c, np.int64(add), fetches, np.int64(clamps), clamp))


@native
def panel_start(panel: int, vectors: int) -> int:
    """The first vector of a panel. One vector alone is slow, so the last panel takes a second from its neighbour."""
    start = panel * WIDEST
    return start - 1 if 0 < start == vectors - 1 else min(start, vectors)


@native
def multiply_whole(multipliers: Any, a: Left, b: Any, c: Any, stride: int, add: bool) -> None:
    """`multiply_panel` on each panel of b and c, whose rows are `stride` long: a whole number of vectors."""
    lanes = simd.lanes(b)
    vectors = stride // lanes
    for panel in range((vectors + WIDEST - 1) // WIDEST):
        left, right = panel_start(panel, vectors), panel_start(panel + 1, vectors)
        b_panel, c_panel = Matrix(at(b, left * lanes), stride), Matrix(at(c, left * lanes), stride)
        multiply_panel(multipliers, a, b_panel, right - left, c_panel, add)


def _address_of(kernel: MicroKernel, vectors: int) -> int:
    title = f"a {kernel.name} register tile of width {vectors}"
    return machine_code.address_of(title, f"{title}{kernel.operands}", lambda: (_assembly(kernel, vectors), "multiply"))


def _assembly(kernel: MicroKernel, vectors: int) -> str:
    data, offsets, number = element_type(kernel.accumulator).as_pointer(), INT64.as_pointer(), ir.DoubleType()
    left, matrix = Left(data, offsets, INT64, offsets, INT64), Matrix(data, INT64)
    extras = Fetches(offsets, INT64), INT64, Clamp(data, number, number)
    builder, (a, b, c, add, fetches, clamps, clamp) = begin_function("multiply", [left, matrix, matrix, INT64, *extras])
    finish = _Finish(cgutils.is_not_null(builder, add), cgutils.is_not_null(builder, clamps), clamp)

    height = kernel.tile_rows[vectors - 1]
    tiles = builder.udiv(builder.add(a.rows, INT64(height - 1)), INT64(height))
    ahead = _Prefetcher(builder, fetches, tiles, builder.udiv(a.depth, INT64(_FETCH_EVERY[vectors - 1])))

    with builder.if_else(builder.icmp_signed("<=", a.rows, INT64(_SHORTEST))) as (few, many):
        with few:
            _Tile(builder, kernel, _SHORTEST, vectors, ahead).multiply(a, b, c, INT64(0), finish)
        with many:  # The last few tiles are a row shorter, so that together they end at the last row.
            overhang = builder.sub(builder.mul(tiles, INT64(height)), a.rows)
            shorter_from = builder.sub(a.rows, builder.mul(overhang, INT64(height - 1)))
            shorter_from = builder.select(cgutils.is_neg_int(builder, shorter_from), INT64(0), shorter_from)
            for start, stop, rows in [(INT64(0), shorter_from, height), (shorter_from, a.rows, height - 1)]:
                with cgutils.for_range_slice(builder, start, stop, INT64(rows)) as (first, _):
                    _Tile(builder, kernel, rows, vectors, ahead).multiply(a, b, c, first, finish)
    builder.ret_void()
    return str(builder.module)


class _Finish(NamedTuple):
    adds: Any
    clamps: Any
    clamp: Clamp


class _Prefetcher:
    """Spreads a list's prefetches evenly over all tiles. It fetches at most one entry a turn, and drops the rest."""

    def __init__(self, builder: Any, fetches: Fetches, tiles: Any, turns_each: Any) -> None:
        self.builder, self.addresses = builder, fetches.addresses
        self.position = cgutils.alloca_once_value(builder, INT64(0))
        turns = builder.add(builder.mul(tiles, turns_each), INT64(1))
        pairs = builder.select(builder.icmp_signed("<", fetches.pairs, turns), fetches.pairs, turns)
        self.pace = builder.udiv(builder.shl(pairs, INT64(_FRACTION_BITS)), turns)

    def advance(self) -> None:
        builder, position = self.builder, self.builder.load(self.position)
        address = builder.load(builder.gep(self.addresses, [builder.lshr(position, INT64(_FRACTION_BITS))]))
        for offset in range(0, PAIR, host.CACHE_LINE):
            prefetch_line(builder, builder.inttoptr(builder.add(address, INT64(offset)), INT64.as_pointer()), level=2)
        builder.store(builder.add(position, self.pace), self.position)


class _Tile:
    """Sums that stay in registers."""

    def __init__(self, builder: Any, kernel: MicroKernel, rows: int, vectors: int, ahead: _Prefetcher) -> None:
        self.builder, self.kernel, self.vectors, self.ahead = builder, kernel, vectors, ahead
        self.dtype, self.lanes = kernel.accumulator, host.lanes(kernel.accumulator)
        self.zero = Vector.constant(builder, [0] * self.lanes, self.dtype)
        self.sums = [[cgutils.alloca_once_value(builder, self.zero.value) for _ in range(vectors)] for _ in range(rows)]

    def multiply(self, a: Left, b: Matrix, c: Matrix, first_row: Any, finish: _Finish) -> None:
        builder = self.builder
        rows = [builder.add(first_row, INT64(i)) for i in range(len(self.sums))]
        a_rows = [builder.gep(a.data, [builder.load(builder.gep(a.row_offsets, [i]))]) for i in rows]
        cells = [self._row(c, i) for i in rows]
        for row in cells:
            for cell in row[:: host.CACHE_LINE // host.VECTOR_BYTES]:
                prefetch_line(builder, cell, for_writing=True)
        unrolled = builder.and_(a.depth, INT64(-_UNROLL))
        with cgutils.for_range_slice(builder, INT64(0), unrolled, INT64(_UNROLL)) as (k, _):
            for i in range(_UNROLL):
                if i % _FETCH_EVERY[self.vectors - 1] == 0:
                    self.ahead.advance()
                self._add_outer_product(a, a_rows, b, builder.add(k, INT64(i)))
        with cgutils.for_range(builder, a.depth, start=unrolled) as rest:
            self._add_outer_product(a, a_rows, b, rest.index)
        self._store([*itertools.chain(*cells)], finish)

    def _add_outer_product(self, a: Left, a_rows: list[Any], b: Matrix, k: Any) -> None:
        builder, lanes, dtype, kernel = self.builder, self.lanes, self.dtype, self.kernel
        left, right = kernel.operands
        offset = builder.load(builder.gep(a.depth_offsets, [k]))
        for part in range(kernel.parts):
            factors = [kernel.part(Vector.load(builder, cell, lanes, dtype), right, part) for cell in self._row(b, k)]
            for a_row, totals in zip(a_rows, self.sums, strict=True):
                word = Vector.splat(builder, builder.load(builder.gep(a_row, [offset])), lanes, dtype)
                value = kernel.part(word, left, part)
                for factor, total in zip(factors, totals, strict=True):
                    builder.store(kernel.multiply_add(value, factor, self._value(total)).value, total)
                pin([self._value(total) for total in totals])

    def _store(self, cells: list[Any], finish: _Finish) -> None:
        """c is added at the end, so each block of depth is summed on its own, which keeps long sums accurate."""
        pairs = list(zip(cells, itertools.chain(*self.sums), strict=True))
        with self.builder.if_then(finish.adds):
            for cell, total in pairs:
                earlier = Vector.load(self.builder, cell, self.lanes, self.dtype)
                self.builder.store((earlier + self._value(total)).value, total)
        with self.builder.if_then(finish.clamps):
            for number, (_, total) in enumerate(pairs):
                column = INT64(number % self.vectors * self.lanes)
                self.builder.store(finish.clamp.applied(self._value(total), column).value, total)
        for cell, total in pairs:
            self._value(total).store(cell)

    def _row(self, matrix: Matrix, index: Any) -> list[Any]:
        first = self.builder.gep(matrix.data, [self.builder.mul(index, matrix.row_stride)])
        return [self.builder.gep(first, [INT64(j * self.lanes)]) for j in range(self.vectors)]

    def _value(self, total: Any) -> Vector:
        return self.zero.of(self.builder.load(total))
