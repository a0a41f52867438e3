"""What kernels are written against: a GPU, or with NUMBA_ENABLE_CUDASIM=1 numba's simulator of one."""

import importlib.util
from collections.abc import Callable
from typing import Any

import numba

from opgraph.errors import DeviceError

IS_SIMULATED = bool(numba.config.ENABLE_CUDASIM)

if not (IS_SIMULATED or importlib.util.find_spec("numba_cuda")):
    raise DeviceError('the `cuda` extra is not installed: pip install "opgraph[cuda]"')
_target: Any = importlib.import_module(f"{__package__}.{'simulated' if IS_SIMULATED else 'hardware'}")
cuda: Any = importlib.import_module("numba.cuda")

WARP: int = _target.WARP
BLOCK: int = _target.BLOCK
TILE_SIDE: int = _target.TILE_SIDE
RESIDENT_BLOCKS: int = _target.RESIDENT_BLOCKS
"""About as many blocks as fill a large GPU twice."""

device_function: Callable[[Callable[..., Any]], Callable[..., Any]] = _target.device_function
libdevice = _target.libdevice
load, store, pack_access, from_bits = _target.load, _target.store, _target.pack_access, _target.from_bits
atomic_add, atomic_max = _target.atomic_add, _target.atomic_max
sync_block, shuffle_xor, exchanging = _target.sync_block, _target.shuffle_xor, _target.exchanging
thread_index, local_arrays = _target.thread_index, _target.local_arrays
