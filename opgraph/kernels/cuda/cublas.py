"""Matrix products on cuBLAS. An operand that is not a batch of plain matrices, such as a convolution's windows,
is first copied into one.
"""

import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numba

from opgraph.errors import KernelError
from opgraph.kernels.buffers import View
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import DeviceLaunch, address
from opgraph.sizes import concrete

_PLAIN, _TRANSPOSED = 0, 1
_EXACT_MATH, _TF32_MATH = 0, 3
_LARGEST_SIZE = 2**31 - 1
_LARGEST_COPY_BYTES = 2**30


@functools.cache
def library() -> Any:
    """cuBLAS, or the reason why there is none."""
    if numba.config.ENABLE_CUDASIM:
        return "the simulator has no cuBLAS"
    from cuda import pathfinder

    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        return "cuBLAS is not installed"


class Handle:
    def __init__(self, stream: int, tf32: bool) -> None:
        self.pointer = ctypes.c_void_p()
        _checked(library().cublasCreate_v2, ctypes.byref(self.pointer))
        weakref.finalize(self, library().cublasDestroy_v2, self.pointer).atexit = False
        _checked(library().cublasSetStream_v2, self.pointer, ctypes.c_void_p(stream))
        _checked(library().cublasSetMathMode, self.pointer, _TF32_MATH if tf32 else _EXACT_MATH)


def _checked(function: Any, *arguments: Any) -> None:
    if status := function(*arguments):
        raise KernelError(f"{function.__name__} failed with cuBLAS status {status}")


class _Matrices(NamedTuple):
    """Row-major matrices, which cuBLAS sees transposed."""

    view: View
    operation: int
    leading: int


def _as_matrices(x: View, shape: tuple[int, int, int]) -> _Matrices | None:
    if (flat := x.reshape(shape)) and flat.strides[0] >= 0:
        (_, rows, columns), (_, down, across) = shape, flat.strides
        if (across == 1 or columns == 1) and (columns <= down <= _LARGEST_SIZE or rows == 1):
            return _Matrices(flat, _PLAIN, down if rows > 1 else columns)
        if (down == 1 or rows == 1) and rows <= across <= _LARGEST_SIZE:
            return _Matrices(flat, _TRANSPOSED, across)
    return None


def launches(product: Instruction, copying: Callable[[View, View], list[DeviceLaunch]]) -> list[DeviceLaunch] | None:
    """None if the product is too large for cuBLAS, or its operands are to copy."""
    (a, b), (c,) = product.reads, product.outputs
    (batch, rows, columns), depth = product.primitive.sizes(c.shape), product.primitive.depth
    if any(size > _LARGEST_SIZE for size in (batch, rows, columns, depth)):
        return None
    copies, operands = [], []
    for x, shape in ((b, (batch, depth, columns)), (a, (batch, rows, depth))):  # C' = B' A'
        matrices = _as_matrices(x, shape)
        if matrices is None:
            if x.size * x.dtype.itemsize > _LARGEST_COPY_BYTES:
                return None
            dense = View.allocate(x.shape, x.dtype)
            copies += copying(x, dense)
            matrices = _as_matrices(dense, shape)
        assert matrices
        operands.append(matrices)

    def prepare(stream: Any, addresses: list[int]) -> Callable[[], None]:
        letter, number = ("S", ctypes.c_float) if c.dtype.itemsize == 4 else ("D", ctypes.c_double)
        pointers = list(map(ctypes.c_void_p, addresses))
        first, second = (
            (pointer, x.leading, ctypes.c_longlong(int(x.view.strides[0])))
            for pointer, x in zip(pointers, operands, strict=False)
        )
        arguments = [stream.blas.pointer, *(x.operation for x in operands), columns, rows, depth]
        arguments += [ctypes.pointer(number(1)), *first, *second, ctypes.pointer(number(0))]
        arguments += [pointers[2], columns, ctypes.c_longlong(rows * columns), batch]
        gemm = getattr(library(), f"cublas{letter}gemmStridedBatched")
        return functools.partial(_checked, gemm, *map(concrete, arguments))

    return [*copies, DeviceLaunch(prepare, [*(address(x.view) for x in operands), address(c)], is_guarded=False)]
