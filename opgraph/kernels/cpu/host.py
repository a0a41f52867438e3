"""The processor that kernels are compiled for, and how many threads it can serve."""

import contextlib
import ctypes
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import llvmlite.binding as llvm

from opgraph.dtypes import DType
from opgraph.sizes import ceil_divide, lifted

# NUMBA_CPU_NAME and NUMBA_CPU_FEATURES choose another target, for numba's code and ours alike.
CPU: str = os.environ.get("NUMBA_CPU_NAME", llvm.get_host_cpu_name())
FEATURES: str = os.environ.get("NUMBA_CPU_FEATURES", "" if CPU == "generic" else llvm.get_host_cpu_features().flatten())
TRIPLE: str = llvm.get_process_triple()
IS_X86 = TRIPLE.startswith("x86")
IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))

_features = {feature[1:] for feature in FEATURES.split(",") if feature.startswith("+")}
VECTOR_BYTES = 64 if "avx512f" in _features else 32 if "avx" in _features else 16
VECTOR_REGISTERS = 16 if IS_X86 and "avx512f" not in _features else 32
VECTOR_CONSTRAINT = "v" if IS_X86 else "w" if IS_ARM else "X"  # how inline assembly asks for a vector register
HAS_MASK_REGISTERS = "avx512f" in _features

_ARM_CAPABILITIES = {"dotprod": (16, 20), "bf16": (26, 14)}  # an entry of the auxiliary vector, and a bit of it

CACHE_LINE = 64
CGROUP, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")

# Handing work to another thread costs a microsecond or two, and its share of the data changes caches.
_LEAST_PARALLEL_CYCLES = 30_000


def has(feature: str) -> bool:
    """Whether the processor has a feature, by LLVM's name for it."""
    # LLVM does not report Arm's dot products, so Linux is asked. Every Apple processor has "dotprod".
    if not IS_ARM or feature not in _ARM_CAPABILITIES or "NUMBA_CPU_FEATURES" in os.environ:
        return feature in _features
    entry, bit = _ARM_CAPABILITIES[feature]
    return bool(ctypes.CDLL(None).getauxval(entry) >> bit & 1) if sys.platform == "linux" else feature == "dotprod"


def lanes(dtype: DType) -> int:
    return VECTOR_BYTES // dtype.itemsize


def in_odd_lines(count: int, dtype: DType) -> int:
    """`count` elements, rounded up to an odd number of cache lines. Rows that far apart use all of a cache's sets."""
    line = CACHE_LINE // dtype.itemsize
    return (ceil_divide(count, line) // 2 * 2 + 1) * line


@lifted
def worth_sharing(count: int, cycles_each: float = 1.0) -> bool:
    """Whether this many pieces of work gain from the thread pool."""
    return count * cycles_each >= _LEAST_PARALLEL_CYCLES


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_quota() -> float:
    """How many cores' time a container or a service is allowed: the least of its cgroup's and those above it."""
    version_2 = (_quota(group, "cpu.max") for group in _cgroups(""))
    version_1 = (_quota(group, "cpu.cfs_quota_us", "cpu.cfs_period_us") for group in _cgroups("cpu"))
    return min(*version_2, *version_1)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders from a hierarchy's mount down to this process's group. Version 2 names no controller."""
    mount, names = CGROUP / controller, []
    with contextlib.suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                names = path.split("/")[1:]
    while names and not os.path.isdir(mount.joinpath(*names)):  # a container may mount only its own subtree
        del names[0]
    return (mount.joinpath(*names[:depth]) for depth in range(len(names) + 1))


def _quota(group: Path, *files: str) -> float:
    try:
        quota, period = " ".join((group / file).read_text() for file in files).split()
    except OSError:
        return math.inf
    return math.inf if quota in ("max", "-1") else int(quota) / int(period)
