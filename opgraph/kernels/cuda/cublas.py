"""Matrix products on cuBLAS. An operand that is not a batch of plain matrices, such as a convolution's windows,
is first copied into one.
"""

import ctypes
import functools
import itertools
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
    """It is kept for the next workspace, since destroying one would wait for the whole GPU and spoil any capture."""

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
            if self._workspace:  # which setting the stream has dropped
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
        """Along the first axis of that operand's depth, or of its outer axes, whichever lies further out in memory."""
        x, outer = self[side], [self.rows, self.c.ndim - self.batch - self.rows]
        assert isinstance(x, View)
        starts = self.batch, self.batch + outer[side], x.ndim
        firsts = [
            next((axis for axis in range(*ends) if x.shape[axis] > 1), None) for ends in itertools.pairwise(starts)
        ]
        axis = max((each for each in firsts if each is not None), key=lambda each: x.strides[each], default=None)
        if axis is None:
            return None
        if axis >= starts[1]:
            axes = [self.batch + outer[0] + axis - starts[1], self.batch + outer[1] + axis - starts[1], None]
        else:
            axes = [None if side else axis, axis if side else None, axis + side * self.rows]
        size, parts = x.shape[axis], list[_Product]()
        for span in (Span(0, size // 2), Span(size // 2, size - size // 2)):
            a, b, c = (
                view if each is None else view.cut(each, span) for view, each in zip(self[:3], axes, strict=True)
            )
            parts.append(self._replace(a=a, b=b, c=c, adds=self.adds or (axes[2] is None and bool(parts))))
        return parts


def launches(
    instruction: Instruction, copying: Callable[[View, View], list[DeviceLaunch]]
) -> list[DeviceLaunch] | None:
    """None if it is too large for cuBLAS. Operands that are large to copy go through one buffer, a part at a time."""
    (a, b), (c,), gemm = instruction.reads, instruction.outputs, instruction.primitive
    if any(size > _LARGEST_SIZE for size in (*gemm.sizes(c.shape), gemm.depth)):
        return None
    right = [axis for each in gemm.operand_axes(b.ndim)[1] for axis in range(b.ndim)[each]]
    waiting, scratch, result = (
        [_Product(a, b.transpose(right), c, gemm.batch, gemm.rows)],
        [Buffer(0, a.dtype), Buffer(0, b.dtype)],
        [],
    )
    while waiting:
        product = waiting.pop()
        batch, *outer = gemm.sizes(product.c.shape)
        depth, operands = math.prod(product.a.shape[gemm.batch + gemm.rows :]), [product.a, product.b]
        found = [_as_matrices(x, (batch, size, depth)) for x, size in zip(operands, outer, strict=True)]
        large = [
            side
            for side, x in enumerate(operands)
            if not found[side] and x.size * x.dtype.itemsize > _LARGEST_COPY_BYTES
        ]
        if large and (halves := product.halves(large[0])):
            waiting += halves[::-1]
            continue
        for side, x in enumerate(operands):
            if not found[side]:
                scratch[side].size = maximum(scratch[side].size, x.size)
                dense = _dense_like(x, gemm.batch, [gemm.rows, gemm.columns][side])._replace(buffer=scratch[side])
                result += copying(x, dense)
                found[side] = _as_matrices(dense, (batch, outer[side], depth))
        result.append(_multiplying(found, product.c.reshape((batch, *outer)), depth, product.adds))
    return result


def _dense_like(x: View, batch: int, outer: int) -> View:
    """With its outer axes or its depth innermost, whichever x has so, since a copy that transposes is slow."""
    groups = [range(batch, batch + outer), range(batch + outer, x.ndim)]
    innermost = min((axis for axis in range(x.ndim) if x.shape[axis] != 1), key=x.order[::-1].index, default=0)
    return View.allocate(
        x.shape, x.dtype, itertools.chain(range(batch), *sorted(groups, key=lambda each: innermost in each))
    )


def _multiplying(operands: list[Any], c: Any, depth: int, adds: bool) -> DeviceLaunch:
    """cuBLAS is column-major, so it is asked for C' = B' A'. B is stored as its transpose."""
    (a, b), (batch, rows, columns) = operands, c.shape

    def prepare(stream: Any, addresses: list[int]) -> Callable[[], None]:
        letter, number = ("S", ctypes.c_float) if c.dtype.itemsize == 4 else ("D", ctypes.c_double)
        is_narrow, leading = a.view.dtype == BFLOAT16, [b.leading, a.leading, c.strides[1] if rows > 1 else columns]
        second, first, result = (
            (
                ctypes.c_void_p(at),
                *([_DATA_TYPES[x.dtype]] if is_narrow else []),
                step,
                ctypes.c_longlong(int(x.strides[0])),
            )
            for at, x, step in zip(addresses, (b.view, a.view, c), leading, strict=True)
        )
        arguments = [
            _TRANSPOSED - b.operation,
            a.operation,
            columns,
            rows,
            depth,
            ctypes.pointer(number(1)),
            *second,
            *first,
        ]
        arguments += [
            ctypes.pointer(number(adds)),
            *result,
            batch,
            *([_SUMS_IN_FLOAT32, _ANY_ALGORITHM] if is_narrow else []),
        ]
        gemm = getattr(library(), "cublasGemmStridedBatchedEx" if is_narrow else f"cublas{letter}gemmStridedBatched")
        call, numbers = stream.blas.call, list(map(concrete, arguments))
        return lambda: call(stream.launching, gemm, *numbers)

    return DeviceLaunch(prepare, [address(b.view), address(a.view), address(c)], is_guarded=False)
