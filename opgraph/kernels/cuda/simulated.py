"""The twins of `hardware` for numba's simulator, which lacks addresses, shuffles and libdevice.

Warps and blocks are tiny, as each simulated thread is a Python thread. Every access is checked against the
allocations, so a kernel that strays fails here.
"""

import bisect
import os
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from opgraph.dtypes import DType
from opgraph.kernels.buffers import array_at
from opgraph.kernels.cuda.scalar_code import LIBDEVICE

_TRUE_TO_SIZE = os.environ.get("OPGRAPH_SIMULATE_FULL_BLOCKS") == "1"
WARP, BLOCK, TILE_SIDE, RESIDENT_BLOCKS = (32, 256, 16, 2) if _TRUE_TO_SIZE else (2, 4, 2, 2)

allocations: list[tuple[int, int]] = []
"""The first and the end address of each, sorted."""

_shuffled: dict[int, Any] = {}


def device_function(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def _cells(dtype: Any, address: int, index: Any, count: int = 1) -> Any:
    itemsize = np.dtype(dtype).itemsize
    first, size = int(address) + int(index) * itemsize, count * itemsize
    spans = allocations.copy()  # another thread, or a finalizer, may change it between the search and the look-up
    start, end = spans[bisect.bisect(spans, (first, 2**64)) - 1]
    assert start <= first <= end - size, f"{size} bytes at {first:#x} are outside every allocation"
    assert first % size == 0, f"{size} bytes at {first:#x} are misaligned"
    return array_at(first, (count,), np.dtype(dtype))


def load(dtype: Any, address: int, index: Any) -> Any:
    return _cells(dtype, address, index)[0]


def store(dtype: Any, address: int, index: Any, value: Any) -> None:
    _cells(dtype, address, index)[0] = value


def atomic_add(dtype: Any, address: int, index: Any, value: Any) -> None:
    store(dtype, address, index, load(dtype, address, index) + value)


def atomic_max(dtype: Any, address: int, index: Any, value: Any) -> None:
    store(dtype, address, index, max(load(dtype, address, index), value))


def pack_access(dtype: DType, count: int) -> tuple[Any, Any]:
    return (
        lambda address, index: tuple(_cells(dtype, address, index, count)),
        lambda address, index, values: np.copyto(_cells(dtype, address, index, count), values),
    )


def from_bits(dtype: Any, word: int) -> Any:
    return np.int64(word).astype(f"i{np.dtype(dtype).itemsize}").view(dtype)


def sync_block() -> None:
    thread: Any = threading.current_thread()
    thread.syncthreads()


def shuffle_xor(value: Any, mask: int) -> Any:
    assert mask < WARP
    return _exchange(value, mask)


def exchanging(number: Any) -> Any:
    return _exchange


def thread_index() -> Any:
    thread: Any = threading.current_thread()
    return np.int64(thread.thread_id)


def local_arrays(size: int, number: Any) -> Any:
    return lambda: np.empty(size, number)


def _exchange(value: Any, mask: int) -> Any:
    thread: Any = threading.current_thread()
    _shuffled[thread.thread_id] = value
    sync_block()
    other = _shuffled[thread.thread_id ^ mask]
    sync_block()
    return other


def _in_numpy(meaning: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *xs: xs[0].dtype.type(meaning(*map(np.asarray, xs)))


_MEANINGS = {name: function.evaluate for function, name in LIBDEVICE.items()} | {"copysign": np.copysign}
libdevice = types.SimpleNamespace(**{name + f: _in_numpy(each) for name, each in _MEANINGS.items() for f in ("", "f")})
