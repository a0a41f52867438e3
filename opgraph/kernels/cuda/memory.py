"""Arrays in a GPU's memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from opgraph.dtypes import Array, DType
from opgraph.kernels.buffers import array_at, dense_strides
from opgraph.kernels.cuda.stream import Stream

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
    is_foreign: bool = False
    """Whether it is another library's."""

    @classmethod
    def empty(cls, stream: Stream, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        address, owner = stream.allocate(max(math.prod(shape) * dtype.itemsize, 1))
        return cls(stream, address, shape, dtype, owner)

    @classmethod
    def borrow(cls, stream: Stream, foreign: Any) -> DeviceArray | Array:
        """Another library's array as it lies, or if it is not contiguous, a copy on the host."""
        interface = foreign.__cuda_array_interface__
        shape, dtype, address = tuple(interface["shape"]), np.dtype(interface["typestr"]), interface["data"][0]
        if interface.get("stream") not in (None, _LEGACY_STREAM):  # ours waits for that one by itself
            stream.wait_for(interface["stream"])
        strides = interface.get("strides")
        if not strides or 0 in shape or _are_dense(shape, strides, dtype):
            return cls(stream, address, shape, dtype, foreign, True)
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + dtype.itemsize
        span = cls(stream, address + low, (high - low,), np.dtype(np.uint8), foreign)
        return np.ndarray(shape, dtype, np.asarray(span), -low, strides)

    @property
    def is_readable(self) -> bool:
        """Whether our kernels can read it where it lies: on their own GPU, and at a multiple of 16 bytes."""
        place = getattr(self.owner, "__dlpack_device__", None)
        return self.address % 16 == 0 and (place()[1] if place else 0) == self.stream.gpu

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

    def start_upload(self, source: Array) -> None:
        """`source` may be dropped at once, since the driver takes its own copy of memory that is not page-locked."""
        self.stream.copy(self.address, source.ctypes.data, self.nbytes)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)}>"


class MirroredArray:
    """A device array with a page-locked twin on the host. A copy between the two is only queued."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self._room = stream, 0
        self.device: DeviceArray
        self.host: Array

    def shaped(self, shape: tuple[int, ...], dtype: DType) -> Self:
        """Gives both arrays this shape. Their memory at least doubles when it grows, as allocating is slow."""
        if self._room and (shape, dtype) == (self.device.shape, self.device.dtype):
            return self
        nbytes, room = max(math.prod(shape) * dtype.itemsize, 1), self._room
        self._room = 0  # so that it begins anew if this is interrupted
        if nbytes > room:
            room = max(nbytes, 2 * room)
            self._memory, self._pinned = self._stream.allocate(room), self._stream.allocate(room, pinned=True)
        address, owner = self._memory
        self.device = DeviceArray(self._stream, address, shape, dtype, owner)
        self.host, self._room = array_at(self._pinned[0], shape, dtype), room
        return self

    def upload(self, array: Any) -> DeviceArray:
        if isinstance(array, DeviceArray):
            self._stream.copy(self.device.address, array.address, self.device.nbytes)
        else:
            self.host[...] = array
            self._stream.copy(self.device.address, self._pinned[0], self.device.nbytes)
        return self.device

    def start_download(self) -> None:
        self._stream.copy(self._pinned[0], self.device.address, self.device.nbytes)


def _are_dense(shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType) -> bool:
    axes = zip(shape, strides, dense_strides(shape), strict=True)
    return all(size == 1 or stride == step * dtype.itemsize for size, stride, step in axes)
