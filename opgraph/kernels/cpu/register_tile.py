"""The innermost loops of the matrix product, as LLVM vector code."""

import itertools
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from opgraph.kernels.cpu import host
from opgraph.kernels.cpu.calling import WORDS, intrinsic, native
from opgraph.kernels.cpu.simd import VectorType, vector_type
from opgraph.kernels.cpu.vector import INT64, Vector

# The rows of a tile that is 1, 2, ... vectors wide: what the registers hold beside one row of B and one value of A.
TILE_ROWS = (8, 6, 4) if host.VECTOR_REGISTERS == 16 else (8, 8, 8, 6)
WIDEST = len(TILE_ROWS)
TALLEST = max(TILE_ROWS)
_UNROLL = 4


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


@native
def next_width(vectors: int) -> int:
    """The width of the next panel, which leaves the others about as wide."""
    panels = (vectors + WIDEST - 1) // WIDEST
    return (vectors + panels - 1) // panels


@intrinsic
def multiply_panel(typing: Any, a: Any, b: Any, width: Any, c: Any, add: Any) -> Any:
    """c = a b, or with `add` c += a b, where the rows of b and c are `width` vectors long.

    Whole tiles are computed, so `a.row_offsets` and `c` need TALLEST spare rows.
    """
    kind = vector_type(b[0])

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        a, b, c = (cgutils.unpack_tuple(builder, values[i]) for i in (0, 1, 3))
        for vectors in range(1, WIDEST + 1):
            with builder.if_then(builder.icmp_signed("==", values[2], INT64(vectors))):
                tile = _Tile(builder, kind, vectors)
                tile.multiply(Left(*a), Matrix(*b), Matrix(*c), add=values[4])
        return context.get_dummy_value()

    return types.none(a, b, types.int64, c, types.boolean), generate


class _Tile:
    """Sums that stay in registers."""

    def __init__(self, builder: Any, kind: VectorType, vectors: int) -> None:
        self.builder, self.kind, self.vectors, self.height = builder, kind, vectors, TILE_ROWS[vectors - 1]
        self.zero = Vector.constant(builder, [0] * kind.width, kind.element)
        self.sums = [
            [cgutils.alloca_once(builder, self.zero.value.type) for _ in range(vectors)] for _ in range(self.height)
        ]

    def multiply(self, a: Left, b: Matrix, c: Matrix, add: Any) -> None:
        builder = self.builder
        with cgutils.for_range_slice(builder, INT64(0), a.rows, INT64(self.height)) as (first, _):
            indices = [builder.add(first, INT64(i)) for i in range(self.height)]
            a_rows = [builder.gep(a.data, [builder.load(builder.gep(a.row_offsets, [i]))]) for i in indices]
            for total in itertools.chain(*self.sums):
                builder.store(self.zero.value, total)
            unrolled = builder.and_(a.depth, INT64(-_UNROLL))
            with cgutils.for_range_slice(builder, INT64(0), unrolled, INT64(_UNROLL)) as (k, _):
                for i in range(_UNROLL):
                    self._add_level(a, a_rows, b, builder.add(k, INT64(i)))
            with cgutils.for_range(builder, a.depth, start=unrolled) as rest:
                self._add_level(a, a_rows, b, rest.index)
            self._store([cell for i in indices for cell in self._row(c, i)], add)

    def _add_level(self, a: Left, a_rows: list[Any], b: Matrix, k: Any) -> None:
        builder, lanes, dtype = self.builder, self.kind.width, self.kind.element
        offset = builder.load(builder.gep(a.depth_offsets, [k]))
        factors = [Vector.load(builder, cell, lanes, dtype) for cell in self._row(b, k)]
        for a_row, totals in zip(a_rows, self.sums, strict=True):
            value = Vector.splat(builder, builder.load(builder.gep(a_row, [offset])), lanes, dtype)
            for factor, total in zip(factors, totals, strict=True):
                builder.store(value.intrinsic("fmuladd", factor, self._value(total)).value, total)

    def _store(self, cells: list[Any], add: Any) -> None:
        """Adding c last sums each block of depth apart, which keeps long sums accurate."""
        pairs = list(zip(cells, itertools.chain(*self.sums), strict=True))
        with self.builder.if_then(add):
            for cell, total in pairs:
                earlier = Vector.load(self.builder, cell, self.kind.width, self.kind.element)
                self.builder.store((earlier + self._value(total)).value, total)
        for cell, total in pairs:
            self._value(total).store(cell)

    def _row(self, matrix: Matrix, index: Any) -> list[Any]:
        first = self.builder.gep(matrix.data, [self.builder.mul(index, matrix.row_stride)])
        return [self.builder.gep(first, [INT64(j * self.kind.width)]) for j in range(self.vectors)]

    def _value(self, total: Any) -> Vector:
        return self.zero.of(self.builder.load(total))


@intrinsic
def transpose_square(typing: Any, source: Any, row_offsets: Any, target: Any, target_stride: Any) -> Any:
    """Reads a vector at each of the first `lanes` offsets, and writes their transpose."""
    kind = vector_type(source)
    lanes, half = kind.width, kind.width // 2

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source, offsets, target, stride = values
        pointers = (builder.gep(source, [builder.load(builder.gep(offsets, [INT64(i)]))]) for i in range(lanes))
        rows = [Vector.load(builder, pointer, lanes, kind.element) for pointer in pointers]
        step = half
        while step:  # swaps the off-diagonal blocks of each size
            low = [i if not i & step else lanes + i - step for i in range(lanes)]
            high = [lane + step for lane in low]
            rows = [rows[i & ~step].shuffle(high if i & step else low, rows[i | step]) for i in range(lanes)]
            step //= 2
        for i, row in enumerate(rows):
            row.store(builder.gep(target, [builder.mul(INT64(i), stride)]))
        return context.get_dummy_value()

    return types.none(source, WORDS, target, types.int64), generate
