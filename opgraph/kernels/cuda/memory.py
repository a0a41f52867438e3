"""Arrays in a GPU's memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from opgraph.dtypes import Array, DType
from opgraph.kernels.buffers import dense_strides
from opgraph.kernels.cuda.stream import Stream

_ALIGNMENT = 16
_LEGACY_STREAM = 1


@dataclass(eq=False, repr=False)
class DeviceArray:
    """A contiguous array on the GPU. PyTorch, CuPy and numba take it without a copy."""

    stream: Stream
    address: int
    shape: tuple[int, ...]
    dtype: DType
    owner: object
    """What keeps the memory alive."""

    @classmethod
    def empty(cls, stream: Stream, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        address, owner = stream.allocate(max(math.prod(shape) * dtype.itemsize, 1))
        return cls(stream, address, shape, dtype, owner)

    @classmethod
    def borrow(cls, stream: Stream, foreign: Any) -> DeviceArray | Array:
        """Another library's array as it lies, or if kernels cannot read it so, a copy on the host."""
        interface = foreign.__cuda_array_interface__
        shape, dtype, address = tuple(interface["shape"]), np.dtype(interface["typestr"]), interface["data"][0]
        if interface.get("stream") not in (None, _LEGACY_STREAM):  # ours waits for that one by itself
            stream.wait_for(interface["stream"])
        dense = tuple(stride * dtype.itemsize for stride in dense_strides(shape))
        strides = interface.get("strides") or dense
        is_dense = all(size == 1 or a == b for size, a, b in zip(shape, strides, dense, strict=True))
        if 0 in shape or (is_dense and address % _ALIGNMENT == 0):
            return cls(stream, address, shape, dtype, foreign)
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + dtype.itemsize
        span = cls(stream, address + low, (high - low,), np.dtype(np.uint8), foreign)
        return np.ndarray(shape, dtype, np.asarray(span), -low, strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """It names no stream, as every call on a workspace waits for its work to finish."""
        data = self.address if self.size else 0, False
        return {"shape": self.shape, "typestr": self.dtype.str, "data": data, "version": 3}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        host = np.empty(self.shape, self.dtype)
        self.stream.copy(host.ctypes.data, self.address, self.nbytes)
        self.stream.wait()
        return host

    def __setitem__(self, everything: Any, source: Any) -> None:
        """Only `array[...] = source`."""
        if everything is not ...:
            raise TypeError("write a whole device array, with `array[...] = values`, or wrap it in PyTorch or CuPy")
        if not (isinstance(source, DeviceArray) and (source.shape, source.dtype) == (self.shape, self.dtype)):
            source = np.array(np.broadcast_to(source, self.shape), self.dtype, order="C")
        address = source.address if isinstance(source, DeviceArray) else source.ctypes.data
        self.stream.copy(self.address, address, self.nbytes)
        self.stream.wait()

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)}>"
