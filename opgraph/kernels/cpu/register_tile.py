"""The innermost loops of the matrix product, as LLVM vector code."""

from typing import Any

from numba import types
from numba.core import cgutils

from opgraph.kernels.cpu import host
from opgraph.kernels.cpu.calling import WORDS, intrinsic, native
from opgraph.kernels.cpu.simd import vector_type
from opgraph.kernels.cpu.vector import INT64, Vector

# The rows of a tile that is 1, 2, ... vectors wide: what the registers hold beside one row of B and one value of A.
TILE_ROWS = (8, 6, 4) if host.VECTOR_REGISTERS == 16 else (8, 8, 8, 6)
WIDEST = len(TILE_ROWS)
TALLEST = max(TILE_ROWS)
_UNROLL = 4


@native
def next_width(vectors: int) -> int:
    """The width of the next panel, which leaves the others about as wide."""
    panels = (vectors + WIDEST - 1) // WIDEST
    return (vectors + panels - 1) // panels


@intrinsic
def multiply_panel(
    typing: Any,
    a: Any,
    row_offsets: Any,
    rows: Any,
    depth_offsets: Any,
    depth: Any,
    panel: Any,
    panel_stride: Any,
    width: Any,
    c: Any,
    c_stride: Any,
    add: Any,
) -> Any:
    """c[i] = (c[i] if add else 0) + the sum over k of a[row_offsets[i] + depth_offsets[k]] * panel[k].

    The panel's rows are `width` vectors long. Whole tiles are computed, so `row_offsets` and `c` need
    TALLEST spare rows.
    """
    word = types.int64

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        for vectors in range(1, WIDEST + 1):
            with builder.if_then(builder.icmp_signed("==", values[7], INT64(vectors))):
                _emit_tiles(builder, vector_type(a), vectors, *values[:7], *values[8:])
        return context.get_dummy_value()

    return types.none(a, WORDS, word, WORDS, word, panel, word, word, c, word, types.boolean), generate


def _emit_tiles(
    builder: Any,
    kind: Any,
    vectors: int,
    a: Any,
    row_offsets: Any,
    rows: Any,
    depth_offsets: Any,
    depth: Any,
    panel: Any,
    panel_stride: Any,
    c: Any,
    c_stride: Any,
    add: Any,
) -> None:
    height, lanes, dtype = TILE_ROWS[vectors - 1], kind.width, kind.element
    zero = Vector.constant(builder, [0] * lanes, dtype)
    totals = [[cgutils.alloca_once(builder, zero.value.type) for _ in range(vectors)] for _ in range(height)]
    with cgutils.for_range_slice(builder, INT64(0), rows, INT64(height)) as (first, _):
        indices = [builder.add(first, INT64(i)) for i in range(height)]
        a_rows = [builder.gep(a, [builder.load(builder.gep(row_offsets, [i]))]) for i in indices]
        for total in (total for row in totals for total in row):
            builder.store(zero.value, total)

        def level(k: Any, a_rows: list[Any] = a_rows) -> None:
            offset, b_row = (
                builder.load(builder.gep(depth_offsets, [k])),
                builder.gep(panel, [builder.mul(k, panel_stride)]),
            )
            b = [Vector.load(builder, builder.gep(b_row, [INT64(j * lanes)]), lanes, dtype) for j in range(vectors)]
            for a_row, row in zip(a_rows, totals, strict=True):
                value = Vector.splat(builder, builder.load(builder.gep(a_row, [offset])), lanes, dtype)
                for factor, total in zip(b, row, strict=True):
                    builder.store(value.intrinsic("fmuladd", factor, zero.of(builder.load(total))).value, total)

        unrolled = builder.and_(depth, INT64(-_UNROLL))
        with cgutils.for_range_slice(builder, INT64(0), unrolled, INT64(_UNROLL)) as (k, _):
            for i in range(_UNROLL):
                level(builder.add(k, INT64(i)))
        with cgutils.for_range(builder, depth, start=unrolled) as rest:
            level(rest.index)
        # Adding c last sums each block of depth apart, which keeps long sums accurate.
        c_rows = [builder.gep(c, [builder.mul(i, c_stride)]) for i in indices]
        cells = [
            (builder.gep(c_row, [INT64(j * lanes)]), row[j])
            for c_row, row in zip(c_rows, totals, strict=True)
            for j in range(vectors)
        ]
        with builder.if_then(add):
            for cell, total in cells:
                builder.store((Vector.load(builder, cell, lanes, dtype) + zero.of(builder.load(total))).value, total)
        for cell, total in cells:
            zero.of(builder.load(total)).store(cell)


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
