"""SIMD values that emit LLVM instructions as they are computed with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from opgraph.dtypes import HALVES, DType
from opgraph.kernels.cpu import host
from opgraph.kernels.cpu.jit import cgutils

Operand: TypeAlias = "Vector | float"

INT32, INT64 = ir.IntType(32), ir.IntType(64)
_BOOL = np.dtype(bool)


def element_type(dtype: DType) -> Any:
    """Halves are kept as their bits."""
    if dtype.kind == "f" and dtype not in HALVES:
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)


def begin_function(name: str, kinds: Sequence[Any]) -> tuple[Any, list[Any]]:
    """Starts a function that returns nothing, and gives its builder and its arguments.

    A named tuple of types is passed as a struct, and comes back as the same named tuple of values.
    """
    types = [ir.LiteralStructType(kind) if isinstance(kind, tuple) else kind for kind in kinds]
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), types), name)
    builder = ir.IRBuilder(function.append_basic_block())
    return builder, [
        type(kind)(*cgutils.unpack_tuple(builder, x)) if isinstance(kind, tuple) else x
        for kind, x in zip(kinds, function.args, strict=True)
    ]


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def prefetch_line(builder: Any, pointer: Any, *, for_writing: bool = False, level: int = 1) -> None:
    """Starts to fetch a cache line into that level of the cache. Any address is harmless."""
    as_data = 1
    flags = map(INT32, (int(for_writing), 4 - level, as_data))
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(pointer, ir.IntType(8).as_pointer()), *flags)


def _mangled(vector_type: Any) -> str:
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def _arithmetic(on_floats: str, on_integers: str, *, swap: bool = False) -> Callable[[Vector, Operand], Vector]:
    def method(self: Vector, other: Operand) -> Vector:
        operands = (self.like(other).value, self.value) if swap else (self.value, self.like(other).value)
        return self.of(getattr(self.builder, on_floats if self.is_float else on_integers)(*operands))

    return method


def _comparison(symbol: str) -> Callable[[Vector, Operand], Vector]:
    def method(self: Vector, other: Operand) -> Vector:
        builder = self.builder
        if self.is_float:
            compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if self.dtype.kind == "i" else builder.icmp_unsigned
        return self.of(compare(symbol, self.value, self.like(other).value), _BOOL)

    return method


class Vector:
    """A vector of any width: LLVM splits one that is wider than the registers. No fast-math flag is ever set."""

    count: Any = None
    """For a mask of the first lanes, how many."""

    def __init__(self, builder: Any, value: Any, dtype: DTypeLike) -> None:
        self.builder, self.value, self.dtype = builder, value, np.dtype(dtype)
        self.width: int = value.type.count
        self.is_float = not isinstance(value.type.element, ir.IntType)

    @classmethod
    def constant(cls, builder: Any, numbers: Sequence[float], dtype: DTypeLike) -> Vector:
        kind = ir.VectorType(element_type(np.dtype(dtype)), len(numbers))
        return cls(builder, ir.Constant(kind, [kind.element(number) for number in numbers]), dtype)

    @classmethod
    def splat(cls, builder: Any, scalar: Any, width: int, dtype: DTypeLike) -> Vector:
        one = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, INT32(0))
        return cls(builder, one, dtype).shuffle([0] * width)

    @staticmethod
    def joined(parts: Sequence[Vector]) -> Vector:
        if len(parts) == 1:
            return parts[0]
        low, high = Vector.joined(parts[: len(parts) // 2]), Vector.joined(parts[len(parts) // 2 :])
        return low.shuffle(range(2 * low.width), high)

    @classmethod
    def first_lanes(cls, builder: Any, count: Any, width: int) -> Vector:
        """A mask of the first `count` lanes, where `count` is a word below `width`."""
        limit = cls.splat(builder, builder.trunc(count, INT32), width, np.int32)
        mask = cls.constant(builder, range(width), np.int32) < limit
        mask.count = count
        return mask

    @classmethod
    def load(cls, builder: Any, pointer: Any, width: int, dtype: DType, mask: Vector | None = None) -> Vector:
        """From consecutive elements, or from a vector of pointers. Lanes outside the mask are 0, and not read."""
        if dtype == _BOOL:
            return cls.load(builder, pointer, width, np.dtype(np.uint8), mask) != 0
        kind = ir.VectorType(element_type(dtype), width)
        if mask is None and not isinstance(pointer.type, ir.VectorType):
            return cls(builder, builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1), dtype)
        return cls(builder, _masked(builder, kind, pointer, mask, None), dtype)

    def store(self, pointer: Any, mask: Vector | None = None) -> None:
        if self.dtype == _BOOL:
            self.cast(np.uint8).store(pointer, mask)
        elif mask is None and not isinstance(pointer.type, ir.VectorType):
            self.builder.store(self.value, self.builder.bitcast(pointer, self.value.type.as_pointer()), align=1)
        elif mask is not None and not isinstance(pointer.type, ir.VectorType) and not host.HAS_MASK_REGISTERS:
            self._store_first(pointer, mask.count)
        else:
            _masked(self.builder, self.value.type, pointer, mask, self.value)

    def _store_first(self, pointer: Any, count: Any) -> None:
        """Stores `count` lanes in plain stores: perhaps half a vector, then perhaps a quarter, and so on.

        Without mask registers, a masked store takes some 20 cycles.
        """
        builder, half = self.builder, self.width // 2
        low, high = self.shuffle(range(half)), self.shuffle(range(half, self.width))
        step = builder.and_(count, INT64(half))
        takes_low = cgutils.is_not_null(builder, step)
        with builder.if_then(takes_low):
            low.store(pointer)
        if half > 1:
            following = builder.gep(builder.bitcast(pointer, self.value.type.element.as_pointer()), [step])
            self.of(builder.select(takes_low, high.value, low.value))._store_first(following, count)

    def of(self, value: Any, dtype: DTypeLike | None = None) -> Vector:
        """An LLVM value as a vector, by default of this one's dtype."""
        return Vector(self.builder, value, self.dtype if dtype is None else dtype)

    def like(self, operand: Operand) -> Vector:
        """A number as a constant of this width and dtype. A vector stays as it is."""
        if isinstance(operand, Vector):
            return operand
        number = float(operand) if self.is_float else int(operand)
        return Vector.constant(self.builder, [number] * self.width, self.dtype)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swap=True)
    __and__, __or__, __xor__ = _arithmetic("", "and_"), _arithmetic("", "or_"), _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ["<", "<=", ">", ">="])
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __rshift__(self, count: Operand) -> Vector:
        shift = self.builder.ashr if self.dtype.kind == "i" else self.builder.lshr
        return self.of(shift(self.value, self.like(count).value))

    def __neg__(self) -> Vector:
        return self.of(self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __invert__(self) -> Vector:
        return self ^ -1

    def __abs__(self) -> Vector:
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def intrinsic(self, name: str, *others: Operand) -> Vector:
        operands = [self.value, *(self.like(other).value for other in others)]
        return self.of(call(self.builder, f"llvm.{name}.{_mangled(self.value.type)}", self.value.type, *operands))

    def fma(self, factor: Operand, addend: Operand) -> Vector:
        """self * factor + addend, rounded once."""
        return self.intrinsic("fma", factor, addend)

    def select(self, if_true: Operand, if_false: Operand) -> Vector:
        model = if_true if isinstance(if_true, Vector) else if_false
        assert isinstance(model, Vector)
        return model.of(self.builder.select(self.value, model.like(if_true).value, model.like(if_false).value))

    def at_least(self, bound: Operand) -> Vector:
        """The maximum, in one instruction. A NaN in this vector is kept, but a NaN in the bound is ignored."""
        return (self < bound).select(bound, self)

    def at_most(self, bound: Operand) -> Vector:
        return (self > bound).select(bound, self)

    def any(self) -> Any:
        bits = self.builder.bitcast(self.value, ir.IntType(self.width))
        return self.builder.icmp_unsigned("!=", bits, bits.type(0))

    def view(self, dtype: DTypeLike) -> Vector:
        """The same bits as another dtype."""
        kind = ir.VectorType(element_type(np.dtype(dtype)), self.width)
        return self.of(self.builder.bitcast(self.value, kind), dtype)

    def reinterpreted(self, dtype: DTypeLike) -> Vector:
        """The same bits, cut into lanes of another size."""
        width = self.width * self.dtype.itemsize // np.dtype(dtype).itemsize
        kind = ir.VectorType(element_type(np.dtype(dtype)), width)
        return self.of(self.builder.bitcast(self.value, kind), dtype)

    def cast(self, to: DTypeLike) -> Vector:
        dtype, builder = np.dtype(to), self.builder
        if dtype == self.dtype:
            return self
        if dtype == _BOOL:
            return self != 0
        kind = ir.VectorType(element_type(dtype), self.width)
        if self.is_float and dtype.itemsize <= 2:  # LLVM would saturate these a lane at a time
            limits = np.iinfo(dtype.name)
            raised = (self == self).select(self, 0).at_least(limits.min) if limits.min else (self > 0).select(self, 0)
            within = raised.at_most(limits.max)
            return self.of(builder.fptosi(within.value, ir.VectorType(INT32, self.width)), np.int32).cast(dtype)
        if self.is_float and dtype.kind != "f":  # saturating, as the plain conversion is undefined out of range
            name = f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat.{_mangled(kind)}.{_mangled(self.value.type)}"
            return self.of(call(builder, name, kind, self.value), dtype)
        signed, narrower = self.dtype.kind == "i", dtype.itemsize < self.dtype.itemsize
        if self.is_float:
            convert = builder.fptrunc if narrower else builder.fpext
        elif dtype.kind == "f":
            convert = builder.sitofp if signed else builder.uitofp
        else:
            convert = builder.trunc if narrower else builder.sext if signed else builder.zext
        return self.of(convert(self.value, kind), dtype)

    def shuffle(self, lanes: Sequence[int], other: Vector | None = None) -> Vector:
        """The given lanes of this vector followed by `other`."""
        indices = Vector.constant(self.builder, lanes, np.int32).value
        return self.of(self.builder.shuffle_vector(self.value, (self if other is None else other).value, indices))

    def folded(self, combine: Callable[[Vector, Vector], Vector], width: int) -> Vector:
        """Halves combined until `width` lanes are left."""
        if self.width == width:
            return self
        half = self.width // 2
        return combine(self.shuffle(range(half)), self.shuffle(range(half, self.width))).folded(combine, width)

    def libm(self, name: str, *others: Vector) -> Vector:
        """A function of the C library, called for each lane."""
        result, kind = self.value, self.value.type.element
        for lane in map(INT32, range(self.width)):
            scalars = [self.builder.extract_element(each.value, lane) for each in (self, *others)]
            scalar = call(self.builder, f"{name}f" if self.dtype == "float32" else name, kind, *scalars)
            result = self.builder.insert_element(result, scalar, lane)
        return self.of(result)

    def unless(self, rare: Vector, exact: Callable[[], Vector]) -> Vector:
        """This vector, but `exact()` in the `rare` lanes. That is computed only if there are any."""
        builder, usual = self.builder, self.builder.block
        with builder.if_then(rare.any(), likely=False):
            mended = rare.select(exact(), self)
            unusual = builder.block
        merged = builder.phi(self.value.type)
        merged.add_incoming(self.value, usual)
        merged.add_incoming(mended.value, unusual)
        return self.of(merged)


def pin(vectors: Sequence[Vector]) -> None:
    """A scheduling barrier: these are computed before whatever is pinned or loaded later. It emits no instruction.

    Without it, LLVM reorders a loop that needs every register, and the loop then spills or stalls.
    """
    builder = vectors[0].builder
    lanes = [  # one from each register, as a float, since an integer would first be moved out of it
        builder.extract_element(vector.view(f"f{vector.dtype.itemsize}").value, INT32(lane))
        for vector in vectors
        for lane in range(0, vector.width, host.lanes(vector.dtype))
    ]
    constraints = ",".join([host.VECTOR_CONSTRAINT] * len(lanes))
    builder.asm(ir.FunctionType(ir.VoidType(), [lane.type for lane in lanes]), "", constraints, lanes, side_effect=True)


def whole_or_masked(
    builder: Any, count: Any, width: int, emit: Callable[[Vector | None], Any]
) -> list[tuple[Any, Any]]:
    """Branches to `emit(None)` if `count` fills a vector, and else to `emit(mask)`. Gives each result and its block.

    A masked access is slow on some processors, even when every lane is on.
    """
    arms = []
    with builder.if_else(builder.icmp_signed(">=", count, INT64(width)), likely=True) as (whole, partial):
        with whole:
            arms.append((emit(None), builder.block))
        with partial:
            arms.append((emit(Vector.first_lanes(builder, count, width)), builder.block))
    return arms


def _masked(builder: Any, kind: Any, pointer: Any, mask: Vector | None, stored: Any) -> Any:
    """A masked load or gather, or with `stored` a masked store or scatter."""
    scattered = isinstance(pointer.type, ir.VectorType)
    lanes = (Vector.constant(builder, [1] * kind.count, bool) if mask is None else mask).value
    suffix = f"{_mangled(kind)}.v{kind.count}p0" if scattered else f"{_mangled(kind)}.p0"
    pointer = pointer if scattered else builder.bitcast(pointer, kind.as_pointer())
    if stored is None:
        name = f"llvm.masked.{'gather' if scattered else 'load'}.{suffix}"
        return call(builder, name, kind, pointer, INT32(1), lanes, kind(None))
    name = f"llvm.masked.{'scatter' if scattered else 'store'}.{suffix}"
    return call(builder, name, ir.VoidType(), stored, pointer, INT32(1), lanes)
