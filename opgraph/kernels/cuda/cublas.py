"""Matrix products on cuBLAS. An operand that is not a batch of plain matrices, such as a convolution's windows,
is first copied into one.
"""

import ctypes
import functools
import math
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numba

from opgraph.dtypes import BFLOAT16, FLOAT32
from opgraph.errors import KernelError
from opgraph.ir.regions import Span
from opgraph.kernels.buffers import Buffer, View
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import DeviceLaunch, address
from opgraph.sizes import concrete, maximum

_PLAIN, _TRANSPOSED = 0, 1
_EXACT_MATH, _TF32_MATH = 0, 3
_LARGEST_SIZE = 2**31 - 1
_LARGEST_COPY_BYTES = 2**30
_WORKSPACE_BYTES = 2**25  # what NVIDIA advises for Hopper
_DATA_TYPES, _SUMS_IN_FLOAT32, _ANY_ALGORITHM = {FLOAT32: 0, BFLOAT16: 14}, 68, -1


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


_idle_handles: dict[int, list[Any]] = defaultdict(list)


class Handle:
    """A cuBLAS handle. Dropped ones are reused, since destroying one waits for the whole GPU and spoils any capture."""

    def __init__(self, stream: Any, tf32: bool) -> None:
        idle, self._stream = _idle_handles[stream.gpu], None
        self._pointer = idle.pop() if idle else ctypes.c_void_p()
        if not self._pointer:
            _checked(library().cublasCreate_v2, ctypes.byref(self._pointer))
        weakref.finalize(self, idle.append, self._pointer).atexit = False
        _checked(library().cublasSetMathMode, self._pointer, _TF32_MATH if tf32 else _EXACT_MATH)
        # Its own memory, or it would allocate inside a graph.
        self._workspace = stream.allocate(_WORKSPACE_BYTES) if hasattr(library(), "cublasSetWorkspace_v2") else None

    def call(self, stream: Any, function: Any, *arguments: Any) -> None:
        if stream is not self._stream:
            _checked(library().cublasSetStream_v2, self._pointer, ctypes.c_void_p(int(stream)))
            if self._workspace:  # setting the stream resets it
                room = ctypes.c_void_p(self._workspace[0]), ctypes.c_size_t(_WORKSPACE_BYTES)
                _checked(library().cublasSetWorkspace_v2, self._pointer, *room)
            self._stream = stream
        _checked(function, self._pointer, *arguments)


def takes_bfloat16() -> bool:
    return hasattr(library(), "cublasGemmStridedBatchedEx")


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


class _Product(NamedTuple):
    """Each operand as (*batch, *outer axes, *depth), and the result as (*batch, *rows, *columns)."""

    a: View
    b: View
    c: View
    batch: int
    rows: int
    adds: bool = False

    def halves(self, side: int) -> list["_Product"] | None:
        """Two products that each take half of operand `side`, or None if its matrices have just one element.

        It is cut along its first outer axis or its first axis of depth, whichever lies further out in memory.
        """
        x, columns = (self.a, self.b)[side], self.c.ndim - self.batch - self.rows
        depth_starts = self.batch + self.rows, self.batch + columns
        groups = range(self.batch, depth_starts[side]), range(depth_starts[side], x.ndim)
        firsts = [axes[0] for group in groups if (axes := [axis for axis in group if x.shape[axis] > 1])]
        if not firsts:
            return None
        axis = max(firsts, key=lambda each: x.strides[each])
        along_depth = axis >= depth_starts[side]

        def half(span: Span, is_second: bool) -> _Product:
            if along_depth:  # the second half adds to what the first has left
                a_axis, b_axis = (start + axis - depth_starts[side] for start in depth_starts)
                a, b = self.a.cut(a_axis, span), self.b.cut(b_axis, span)
                return self._replace(a=a, b=b, adds=self.adds or is_second)
            if side == 0:
                return self._replace(a=self.a.cut(axis, span), c=self.c.cut(axis, span))
            return self._replace(b=self.b.cut(axis, span), c=self.c.cut(axis + self.rows, span))

        middle = x.shape[axis] // 2
        return [half(Span(0, middle), is_second=False), half(Span(middle, x.shape[axis] - middle), is_second=True)]


def launches(
    instruction: Instruction, copying: Callable[[View, View], list[DeviceLaunch]]
) -> list[DeviceLaunch] | None:
    """None if it is too large for cuBLAS. Operands that are large to copy go through one buffer, a part at a time."""
    (a, b), (c,), gemm = instruction.reads, instruction.outputs, instruction.primitive
    if any(size > _LARGEST_SIZE for size in (*gemm.sizes(c.shape), gemm.depth)):
        return None
    right = [axis for each in gemm.operand_axes(b.ndim)[1] for axis in range(b.ndim)[each]]
    waiting = [_Product(a, b.transpose(right), c, gemm.batch, gemm.rows)]
    scratch, result = [Buffer(0, a.dtype), Buffer(0, b.dtype)], []
    while waiting:
        product = waiting.pop()
        batch, *outer = gemm.sizes(product.c.shape)
        depth, operands = math.prod(product.a.shape[gemm.batch + gemm.rows :]), [product.a, product.b]
        found = [_as_matrices(x, (batch, size, depth)) for x, size in zip(operands, outer, strict=True)]
        copied = [side for side in (0, 1) if not found[side]]
        large = [side for side in copied if operands[side].size * operands[side].dtype.itemsize > _LARGEST_COPY_BYTES]
        if large and (halves := product.halves(large[0])):
            waiting += halves[::-1]
            continue
        for side in copied:
            x = operands[side]
            scratch[side].size = maximum(scratch[side].size, x.size)
            dense = _dense_like(x, gemm.batch, [gemm.rows, gemm.columns][side])._replace(buffer=scratch[side])
            result += copying(x, dense)
            found[side] = _as_matrices(dense, (batch, outer[side], depth))
        result.append(_multiplying(found, product.c.reshape((batch, *outer)), depth, product.adds))
    return result


def _dense_like(x: View, batch: int, outer: int) -> View:
    """A dense place for x. Its outer axes are innermost if they are in x, since a copy that transposes is slow."""
    outer_axes, depth_axes = range(batch, batch + outer), range(batch + outer, x.ndim)
    innermost = next((axis for axis in reversed(x.order) if x.shape[axis] != 1), 0)
    order = [*depth_axes, *outer_axes] if innermost in outer_axes else [*outer_axes, *depth_axes]
    return View.allocate(x.shape, x.dtype, [*range(batch), *order])


def _multiplying(operands: list[Any], c: Any, depth: int, adds: bool) -> DeviceLaunch:
    """cuBLAS is column-major, so it is asked for C' = B' A'. B is stored as its transpose."""
    (a, b), (batch, rows, columns) = operands, c.shape
    is_narrow = a.view.dtype == BFLOAT16
    letter, number = ("S", ctypes.c_float) if c.dtype.itemsize == 4 else ("D", ctypes.c_double)
    name = "cublasGemmStridedBatchedEx" if is_narrow else f"cublas{letter}gemmStridedBatched"

    def matrices(at: int, x: View, leading: int) -> list[Any]:
        data_type = [_DATA_TYPES[x.dtype]] if is_narrow else []
        return [ctypes.c_void_p(at), *data_type, leading, ctypes.c_longlong(int(x.strides[0]))]

    def prepare(stream: Any, addresses: list[int]) -> Callable[[], None]:
        b_at, a_at, c_at = addresses
        alpha, beta = ctypes.pointer(number(1)), ctypes.pointer(number(adds))
        arguments = [_TRANSPOSED - b.operation, a.operation, columns, rows, depth]
        arguments += [alpha, *matrices(b_at, b.view, b.leading), *matrices(a_at, a.view, a.leading)]
        arguments += [beta, *matrices(c_at, c, c.strides[1] if rows > 1 else columns), batch]
        if is_narrow:
            arguments += [_SUMS_IN_FLOAT32, _ANY_ALGORITHM]
        call, gemm, numbers = stream.blas.call, getattr(library(), name), list(map(concrete, arguments))
        return lambda: call(stream.launching, gemm, *numbers)

    return DeviceLaunch(prepare, [address(b.view), address(a.view), address(c)], is_guarded=False)
