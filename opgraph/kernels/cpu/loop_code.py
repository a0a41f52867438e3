"""Machine code for a loop over one tile of rows and columns, in explicit vectors.

The function is `loop(int64 *operands, int64 rows, int64 columns)`. Each operand is three words: its address (or
a scalar's bits), and its strides in bytes between rows and between columns. All loads of a vector come before
its stores, so an output may lie where an input does at no cost.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from opgraph.dtypes import FLOAT64, DType
from opgraph.ir import math as m
from opgraph.ir.primitives.elementwise import Binary
from opgraph.ir.primitives.reductions import identity
from opgraph.kernels.cpu import host, machine_code, operations
from opgraph.kernels.cpu.jit import cgutils
from opgraph.kernels.cpu.vector import INT64, Vector, prefetch_line
from opgraph.kernels.instructions import Body
from opgraph.kernels.launches import Access

_BYTES = ir.IntType(8).as_pointer()
OPERAND_WORDS = 3
ROWS_AHEAD = 2  # how far an output is prefetched


@functools.cache
def body_address(body: Body, accesses: tuple[Access, ...]) -> int:
    names = dict.fromkeys(operation.primitive.name for operation in body.operations)
    title = f"a loop of {', '.join(names) or 'copies'}"
    return machine_code.address_of(title, f"{body}{accesses}", lambda: (assembly(body, accesses), "loop"))


def assembly(body: Body, accesses: tuple[Access, ...]) -> str:
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(INT64, [INT64.as_pointer(), INT64, INT64]), "loop")
    function.attributes.add("nounwind")
    builder = ir.IRBuilder(function.append_basic_block())
    _Loop(builder, body, accesses).emit()
    builder.ret(INT64(0))
    return str(module)


def _combining(reduction: Binary) -> Callable[[Vector, Vector], Vector]:
    return functools.partial(operations.apply, reduction)


def _total_dtype(reduction: Binary, dtype: DType) -> DType:
    """A row may be long, so floats are summed along it in float64."""
    return FLOAT64 if reduction is m.add and dtype.kind == "f" else dtype


class _Operand:
    def __init__(self, builder: Any, position: int, access: Access, dtype: str) -> None:
        self.builder, self.access, self.dtype = builder, access, np.dtype(dtype)
        start = OPERAND_WORDS * position
        words = (cgutils.gep(builder, builder.function.args[0], start + i) for i in range(OPERAND_WORDS))
        self.first, self.row_stride, self.column_stride = map(builder.load, words)

    def start_row(self, row: Any) -> None:
        builder = self.builder
        self.row = builder.add(self.first, builder.mul(row, self.row_stride))
        self.row_pointer = builder.inttoptr(self.row, _BYTES)

    def fixed_value(self) -> Vector:
        """The one lane of a scalar or uniform operand."""
        if self.access == "uniform":
            return Vector.load(self.builder, self.row_pointer, 1, self.dtype)
        bits = Vector.splat(self.builder, self.first, 1, np.uint64).cast(f"u{self.dtype.itemsize}")
        return bits != 0 if self.dtype == bool else bits.view(self.dtype)

    def load(self, column: Any, width: int, mask: Vector | None) -> Vector:
        if self.access == "counter":
            return self._addresses(column, width) >> 3  # its int64 elements lie from address 0 on
        if self._is_piecemeal(mask):
            lanes = [Vector.load(self.builder, pointer, 1, self.dtype) for pointer in self._each_pointer(column, width)]
            return Vector.joined(lanes)
        return Vector.load(self.builder, self.pointer(column, width), width, self.dtype, mask)

    def store(self, value: Vector, column: Any, mask: Vector | None) -> None:
        if self._is_piecemeal(mask):
            for lane, pointer in enumerate(self._each_pointer(column, value.width)):
                value.shuffle([lane]).store(pointer)
        else:
            value.store(self.pointer(column, value.width), mask)

    def _is_piecemeal(self, mask: Vector | None) -> bool:
        """Whether to move one element at a time, which is quicker than a gather or a scatter."""
        return self.access == "strided" and mask is None

    def _each_pointer(self, column: Any, width: int) -> list[Any]:
        pointers = [self.builder.gep(self.row_pointer, [self.builder.mul(column, self.column_stride)])]
        while len(pointers) < width:
            pointers.append(self.builder.gep(pointers[-1], [self.column_stride]))
        return pointers

    def pointer(self, column: Any, width: int) -> Any:
        if self.access == "strided":
            return self.builder.inttoptr(self._addresses(column, width).value, ir.VectorType(_BYTES, width))
        return self.builder.gep(self.row_pointer, [self.builder.mul(column, INT64(self.dtype.itemsize))])

    def _addresses(self, column: Any, width: int) -> Vector:
        builder = self.builder
        first = builder.add(self.row, builder.mul(column, self.column_stride))
        start, stride = (Vector.splat(builder, word, width, np.int64) for word in (first, self.column_stride))
        return start + Vector.constant(builder, range(width), np.int64) * stride


class _Loop:
    def __init__(self, builder: Any, body: Body, accesses: tuple[Access, ...]) -> None:
        self.builder, self.body = builder, body
        dtypes = [*body.input_dtypes, *(operation.dtype for operation in body.operations)]
        operand_dtypes = [*body.input_dtypes, *(dtypes[value] for value, _ in body.results)]
        operands = [_Operand(builder, i, *pair) for i, pair in enumerate(zip(accesses, operand_dtypes, strict=True))]
        self.inputs, self.outputs = operands[: len(body.input_dtypes)], operands[len(body.input_dtypes) :]
        sizes = {np.dtype(dtype).itemsize for dtype in dtypes}
        lane_bytes = 8 if sizes - {1} == {8} else 4  # one-byte values are mostly masks, which follow the others
        self.lanes = host.VECTOR_BYTES // lane_bytes
        slowest = max((operations.cycles(each.primitive, each.dtype) for each in body.operations), default=0)
        # Several vectors at a time hide the latency of a polynomial, and fill the registers with small integers.
        self.interleave = 4 if slowest == operations.POLYNOMIAL_CYCLES or sizes == {1} else 2
        if slowest == operations.LIBM_CYCLES or "strided" in accesses:
            self.interleave = 1
        self.fixed: dict[_Operand, Vector] = {}
        """The values of the inputs that do not change along a row."""
        self.totals: dict[_Operand, Any] = {}
        """The accumulators of the outputs that are reduced along a row."""

    def emit(self) -> None:
        builder = self.builder
        _, rows, columns = builder.function.args
        self._load_fixed("scalar")
        with cgutils.for_range(builder, rows) as loop:
            self.row = loop.index
            self._start_row()
            done = INT64(0)
            for width in dict.fromkeys([self.lanes * self.interleave, self.lanes]):
                stop = builder.and_(columns, INT64(-width))
                with cgutils.for_range_slice(builder, done, stop, INT64(width)) as (column, _):
                    self._prefetch(column, width)
                    self._emit_vector(column, width, None)
                done = stop
            with builder.if_then(builder.icmp_signed("<", done, columns)):
                self._emit_vector(done, self.lanes, Vector.first_lanes(builder, builder.sub(columns, done), self.lanes))
            self._finish_row()

    def _load_fixed(self, access: Access) -> None:
        self.fixed.update((x, x.fixed_value().shuffle([0] * self.lanes)) for x in self.inputs if x.access == access)

    def _start_row(self) -> None:
        for operand in self.inputs + self.outputs:
            operand.start_row(self.row)
        self._load_fixed("uniform")
        for y, (_, reduction) in zip(self.outputs, self.body.results, strict=True):
            if reduction and y.access == "uniform":
                first = self._identity(reduction, y, self.lanes).cast(_total_dtype(reduction, y.dtype))
                self.totals[y] = cgutils.alloca_once(self.builder, first.value.type)
                self.builder.store(first.value, self.totals[y])

    def _prefetch(self, column: Any, width: int) -> None:
        """Fetches the outputs' later rows. They may lie too far apart for the processor to do so by itself."""
        builder = self.builder
        for y in self.outputs:
            lines = width * y.dtype.itemsize // host.CACHE_LINE if y.access == "dense" else 0
            for line in range(lines):
                ahead = builder.add(builder.mul(y.row_stride, INT64(ROWS_AHEAD)), INT64(line * host.CACHE_LINE))
                prefetch_line(builder, builder.gep(y.pointer(column, width), [ahead]), for_writing=True)

    def _emit_vector(self, column: Any, width: int, mask: Vector | None) -> None:
        values = [
            self.fixed[x].shuffle([lane % self.lanes for lane in range(width)])
            if x in self.fixed
            else x.load(column, width, mask)
            for x in self.inputs
        ]
        for primitive, operands, _ in self.body.operations:
            values.append(operations.apply(primitive, *(values[operand] for operand in operands)))
        for y, (index, reduction) in zip(self.outputs, self.body.results, strict=True):
            value = values[index]
            if reduction is None:
                y.store(value, column, mask)
            elif y in self.totals:
                value = value if mask is None else mask.select(value, self._identity(reduction, y, width))
                earlier, folded = self._total(reduction, y), value.folded(_combining(reduction), self.lanes)
                total = _combining(reduction)(earlier, folded.cast(earlier.dtype))
                self.builder.store(total.value, self.totals[y])
            else:
                self._accumulate(reduction, y, value, column, mask)

    def _finish_row(self) -> None:
        for y, (_, reduction) in zip(self.outputs, self.body.results, strict=True):
            if reduction and y in self.totals:
                total = self._total(reduction, y).folded(_combining(reduction), 1)
                self._accumulate(reduction, y, total.cast(y.dtype), INT64(0), None)

    def _accumulate(self, reduction: Binary, y: _Operand, value: Vector, column: Any, mask: Vector | None) -> None:
        """Stores `value`, combined with what earlier rows of the tile left in the same place."""
        builder = self.builder
        revisited = builder.and_(cgutils.is_null(builder, y.row_stride), cgutils.is_not_null(builder, self.row))
        with builder.if_else(revisited) as (again, first_time):
            with again:
                earlier = y.load(column, value.width, mask)
                y.store(_combining(reduction)(earlier, value), column, mask)
            with first_time:
                y.store(value, column, mask)

    def _total(self, reduction: Binary, y: _Operand) -> Vector:
        return Vector(self.builder, self.builder.load(self.totals[y]), _total_dtype(reduction, y.dtype))

    def _identity(self, reduction: Binary, y: _Operand, width: int) -> Vector:
        return Vector.constant(self.builder, [identity(reduction, y.dtype)] * width, y.dtype)
