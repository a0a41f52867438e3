"""The multiply-add at the heart of a product, for each kind of operand, and the best one that the host has.

Narrow operands come as 32-bit *words*, each with two bfloat16s or four bytes that follow one another in the depth. A
micro-kernel adds the dot product of two words to a sum, in every lane. All other code treats words as floats.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from opgraph.dtypes import BFLOAT16, BYTE, FLOAT32, FLOAT64, INT8, DType, accumulator_of
from opgraph.kernels.cpu import host, machine_code
from opgraph.kernels.cpu.vector import Vector, begin_function, element_type

# The rows of a tile that is 1, 2, ... vectors wide: what the registers hold beside one row of B and one value of A.
TILE_ROWS = (8, 6, 4) if host.VECTOR_REGISTERS == 16 else (8, 8, 8, 6)
_WITH_A_SPARE_REGISTER = (8, 5, 3) if host.VECTOR_REGISTERS == 16 else TILE_ROWS


class MicroKernel(NamedTuple):
    name: str
    operands: tuple[DType, DType]
    multiply_add: Callable[[Vector, Vector, Vector], Vector]
    """Takes a part of A's words, the same part of B's, and the sums. Returns the new sums."""
    parts: int = 1
    """How many such steps a word takes."""
    part: Callable[[Vector, DType, int], Vector] = lambda words, dtype, number: words
    """Extracts the part with that number."""
    is_available: bool = True
    tile_rows: tuple[int, ...] = TILE_ROWS
    has_run_on_hardware: bool = True
    """If not, it is checked against the portable one before it is used."""

    @property
    def accumulator(self) -> DType:
        return accumulator_of(self.operands[0])

    def swapped(self) -> "MicroKernel":
        return self._replace(operands=self.operands[::-1], multiply_add=lambda a, b, c: self.multiply_add(b, a, c))


def _instruction(text: str) -> Callable[..., Vector]:
    """Inline assembly. $0 is the result, and also the third input if there is one. $1 and $2 are the first two."""

    def emit(*inputs: Vector) -> Vector:
        register, kind = host.VECTOR_CONSTRAINT, inputs[0].value.type
        constraints = ",".join([f"={register}", register, register, "0"][: 1 + len(inputs)])
        signature, values = ir.FunctionType(kind, [kind] * len(inputs)), [x.value for x in inputs]
        return inputs[0].of(inputs[0].builder.asm(signature, text, constraints, values, side_effect=False))

    return emit


def _fused(a: Vector, b: Vector, sums: Vector) -> Vector:
    return a.intrinsic("fmuladd", b, sums)


def _bfloat16_of(words: Vector, _: DType, number: int) -> Vector:
    bits = words.view(np.int32)
    return (bits & -0x10000 if number else bits << 16).view(FLOAT32)


def _byte_of(words: Vector, dtype: DType, number: int, width: int = 32) -> Vector:
    """The byte with that number in each lane of `width` bits, extended to fill the lane."""
    lanes = words.reinterpreted(f"{dtype.kind}{width // 8}")
    return ((lanes << (width - 8 - 8 * number)) >> (width - 8)).reinterpreted(words.dtype)


def _portable_int8(operands: tuple[DType, DType]) -> MicroKernel:
    return MicroKernel(
        "portable int8", operands, lambda a, b, c: a * b + c, parts=4, part=_byte_of, tile_rows=_WITH_A_SPARE_REGISTER
    )


_multiply_pairs = _instruction("vpmaddwd $2, $1, $0")
_BFLOAT16S, _BYTES = (BFLOAT16, BFLOAT16), (BYTE, INT8)
_IS_512_BITS = host.VECTOR_BYTES == 64

PORTABLE = [
    MicroKernel("float32", (FLOAT32, FLOAT32), _fused),
    MicroKernel("float64", (FLOAT64, FLOAT64), _fused),
    MicroKernel("portable bfloat16", _BFLOAT16S, _fused, parts=2, part=_bfloat16_of),
    _portable_int8(_BYTES),
    _portable_int8((INT8, INT8)),
]
"""They need no special instruction."""

SPECIAL = [
    MicroKernel("AVX-512 BF16", _BFLOAT16S, _instruction("vdpbf16ps $2, $1, $0"), is_available=host.has("avx512bf16")),
    MicroKernel("AVX-512 VNNI", _BYTES, _instruction("vpdpbusd $2, $1, $0"), is_available=host.has("avx512vnni")),
    MicroKernel(
        "AVX-VNNI",
        _BYTES,
        _instruction("{vex} vpdpbusd $2, $1, $0"),
        is_available=host.has("avxvnni") and not _IS_512_BITS,
    ),
    MicroKernel(  # on 16-bit halves, as `vpmaddubsw` would saturate
        "AVX2",
        _BYTES,
        lambda a, b, sums: _multiply_pairs(a, b) + sums,
        parts=2,
        part=functools.partial(_byte_of, width=16),
        is_available=host.has("avx512bw" if _IS_512_BITS else "avx2"),
        tile_rows=_WITH_A_SPARE_REGISTER,
    ),
    MicroKernel(
        "Arm BF16",
        _BFLOAT16S,
        _instruction(".arch_extension bf16\nbfdot $0.4s, $1.8h, $2.8h"),
        is_available=host.has("bf16"),
        has_run_on_hardware=False,
    ),
    MicroKernel(
        "Arm DotProd",
        (INT8, INT8),
        _instruction(".arch_extension dotprod\nsdot $0.4s, $1.16b, $2.16b"),
        is_available=host.has("dotprod"),
        has_run_on_hardware=False,
    ),
]
"""The best first."""


@functools.cache
def chosen(a: DType, b: DType) -> MicroKernel:
    if (a, b) == _BYTES[::-1]:
        return chosen(b, a).swapped()
    usable = (each for each in [*SPECIAL, *PORTABLE] if each.operands == (a, b) and each.is_available)
    return next(each for each in usable if each.has_run_on_hardware or agrees_with_portable(each))


def has_instruction(a: DType, b: DType) -> bool:
    return chosen(a, b) not in PORTABLE


def agrees_with_portable(kernel: MicroKernel) -> bool:
    """Compares one step of each, on whole numbers so that the order of additions makes no difference."""
    portable = next(each for each in PORTABLE if each.operands == kernel.operands)
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, host.lanes(dtype)).astype(dtype) for dtype in kernel.operands)
    results = [np.arange(host.lanes(kernel.accumulator), dtype=kernel.accumulator) for _ in range(2)]
    for each, sums in zip((kernel, portable), results, strict=True):
        title = f"one step of {each.name} on {each.operands}"
        address = machine_code.address_of(title, title, functools.partial(_one_step, each))
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(address)(a.ctypes.data, b.ctypes.data, sums.ctypes.data)
    return np.array_equal(results[0], results[1])


def _one_step(kernel: MicroKernel) -> tuple[str, str]:
    dtype = kernel.accumulator
    builder, pointers = begin_function("step", [element_type(dtype).as_pointer()] * 3)
    *words, sums = (Vector.load(builder, pointer, host.lanes(dtype), dtype) for pointer in pointers)
    for number in range(kernel.parts):
        a, b = (kernel.part(*pair, number) for pair in zip(words, kernel.operands, strict=True))
        sums = kernel.multiply_add(a, b, sums)
    sums.store(pointers[-1])
    builder.ret_void()
    return str(builder.module), "step"
