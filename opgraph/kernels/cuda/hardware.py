"""What kernels need of a real GPU. `simulated` has the same names.

Kernels take raw addresses, since each numba array would cost seven kernel parameters.
"""

import functools
from collections.abc import Callable
from importlib import metadata
from typing import Any

import numpy as np

from opgraph.dtypes import DType

if not hasattr(np, "row_stack"):  # numba-cuda needs it to compile, and NumPy 2.5 removed it
    vars(np)["row_stack"] = np.vstack

from llvmlite import ir
from numba import cuda, extending, types
from numba.cuda import libdevice
from numba.cuda.cudadrv import nvvm

__all__ = ["libdevice"]

WARP, BLOCK, TILE_SIDE, RESIDENT_BLOCKS = 32, 256, 16, 2048

_GLOBAL_MEMORY, _SHARED_MEMORY = 1, 3
_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

device_function: _Decorator = cuda.jit(device=True)
intrinsic: _Decorator = extending.intrinsic


def _element(context: Any, builder: Any, kind: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, context.get_value_type(kind).as_pointer(_GLOBAL_MEMORY)), [index])


@intrinsic
def load(typing: Any, dtype: Any, address: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_element(context, builder, dtype.dtype, *values[1:]))

    return dtype.dtype(dtype, types.int64, types.int64), generate


def _writing(emit: Callable[[Any, Any, Any], Any]) -> Any:
    def definition(typing: Any, dtype: Any, address: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            emit(builder, _element(context, builder, dtype.dtype, *values[1:3]), values[3])

        return types.none(dtype, types.int64, types.int64, dtype.dtype), generate

    return intrinsic(definition)


def _add_atomically(builder: Any, pointer: Any, value: Any) -> None:
    if isinstance(value.type, ir.IntType):
        builder.atomic_rmw("add", pointer, value, "monotonic")
    else:
        bits, register = (32, "f") if isinstance(value.type, ir.FloatType) else (64, "d")
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64), value.type])
        arguments = [builder.ptrtoint(pointer, ir.IntType(64)), value]
        builder.asm(kind, f"red.global.add.f{bits} [$0], $1;", f"l,{register},~{{memory}}", arguments, side_effect=True)


store = _writing(lambda builder, pointer, value: builder.store(value, pointer))
atomic_add = _writing(_add_atomically)
atomic_max = _writing(lambda builder, pointer, value: builder.atomic_rmw("max", pointer, value, "monotonic"))


def pack_access(dtype: DType, count: int) -> tuple[Any, Any]:
    """Intrinsics that load and store `count` aligned elements as a tuple, in one instruction of up to 16 bytes."""
    kind = getattr(types, dtype.name)
    pack, alignment, lane = types.UniTuple(kind, count), count * dtype.itemsize, ir.IntType(32)

    def pointer(context: Any, builder: Any, address: Any, index: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(kind), count)
        return builder.bitcast(_element(context, builder, kind, address, index), vector.as_pointer(_GLOBAL_MEMORY))

    def emit_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = builder.load(pointer(context, builder, *values), align=alignment)
        return context.make_tuple(builder, pack, [builder.extract_element(vector, lane(i)) for i in range(count)])

    def emit_store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(kind), count)(ir.Undefined)
        for i in range(count):
            vector = builder.insert_element(vector, builder.extract_value(values[2], i), lane(i))
        builder.store(vector, pointer(context, builder, *values[:2]), align=alignment)

    return (
        intrinsic(lambda typing, address, index: (pack(types.int64, types.int64), emit_load)),
        intrinsic(lambda typing, address, index, values: (types.none(types.int64, types.int64, pack), emit_store)),
    )


@intrinsic
def from_bits(typing: Any, dtype: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.trunc(values[1], ir.IntType(dtype.dtype.bitwidth))
        return builder.bitcast(bits, context.get_value_type(dtype.dtype))

    return dtype.dtype(dtype, types.int64), generate


@device_function
def sync_block() -> None:
    cuda.syncthreads()


@device_function
def shuffle_xor(value: Any, mask: int) -> Any:
    """The value of the thread whose number differs by `mask`, within a warp. The whole block must call it."""
    return cuda.shfl_xor_sync(0xFFFFFFFF, value, np.int32(mask))


@intrinsic
def _through_shared_memory(typing: Any, value: Any, thread: Any, other: Any) -> Any:
    """Stores a thread's value and loads another's. Two functions that call `cuda.shared.array` cannot be linked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        module, zero = builder.module, ir.IntType(64)(0)
        board = ir.GlobalVariable(module, ir.ArrayType(values[0].type, BLOCK), "board", _SHARED_MEMORY)
        board.linkage, board.initializer = "internal", board.value_type(ir.Undefined)
        builder.store(values[0], builder.gep(board, [zero, values[1]]))
        builder.call(module.declare_intrinsic("llvm.nvvm.barrier0", (), ir.FunctionType(ir.VoidType(), [])), [])
        return builder.load(builder.gep(board, [zero, values[2]]))

    return value(value, types.int64, types.int64), generate


@functools.cache
def exchanging(number: Any) -> Any:
    """`shuffle_xor` across a block. All code shares one such function for each dtype, and so its shared memory."""

    def exchange(value: Any, mask: int) -> Any:
        if mask < WARP:
            return number(shuffle_xor(value, mask))
        other = _through_shared_memory(value, thread_index(), thread_index() ^ mask)
        cuda.syncthreads()
        return other

    return device_function(exchange)


@device_function
def thread_index() -> Any:
    return np.int64(cuda.threadIdx.x)


def local_arrays(size: int, number: Any) -> Any:
    """A function that makes a local array. It is inlined, as such an array ends with the function that declares it."""

    def make() -> Any:
        return cuda.local.array(size, number)

    return cuda.jit(device=True, inline="always")(make)


@functools.cache
def compilers() -> tuple[str, str]:
    """The versions that PTX depends on, for the cache. A driver refuses the PTX of an NVVM later than itself.

    Every NVVM calls itself 2.0, and names its release only in the head of what it compiles.
    """
    empty = ir.Module()
    empty.triple, empty.data_layout = "nvptx64-nvidia-cuda", nvvm.NVVM().data_layout
    nvvm.add_ir_version(empty)
    unit = nvvm.CompilationUnit({})
    unit.add_module(str(empty).encode())
    return metadata.version("numba-cuda"), unit.compile().decode()


def compile_ptx(kernel: Callable[..., None], words: int, capability: tuple[int, int]) -> str:
    """Words beyond the kernel's named parameters go to its `*arguments`."""
    named = kernel.__code__.co_argcount
    rest = [types.UniTuple(types.int64, words - named)] if words > named else []
    return str(cuda.compile_ptx(kernel, types.void(*[types.int64] * named, *rest), cc=capability)[0])
