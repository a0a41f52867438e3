"""The processor's peak rate of float32 multiply-adds, from a loop that does nothing else."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from opgraph.dtypes import FLOAT32
from opgraph.kernels.cpu import host, machine_code
from opgraph.kernels.cpu.jit import cgutils
from opgraph.kernels.cpu.vector import INT64, Vector, begin_function

CHAINS, LANES, TURNS = 12, host.lanes(FLOAT32), 50_000_000


def assembly():
    builder, (data,) = begin_function("spin", [INT64.as_pointer()])
    factor = Vector.load(builder, data, LANES, FLOAT32)
    totals = [cgutils.alloca_once_value(builder, (factor + chain).value) for chain in range(CHAINS)]
    with cgutils.for_range(builder, INT64(TURNS)):
        for total in totals:
            builder.store(factor.of(builder.load(total)).fma(factor, factor).value, total)
    sum(factor.of(builder.load(total)) for total in totals).store(data)
    builder.ret_void()
    return str(builder.module), "spin"


def gigaflops(threads=2):
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(machine_code.address_of("a spin", assembly()[0], assembly))
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(7):
            data, start = np.full((threads, LANES), 0.3, np.float32), time.perf_counter()
            list(pool.map(spin, [row.ctypes.data for row in data]))
            times.append(time.perf_counter() - start)
    return 2 * threads * CHAINS * LANES * TURNS / min(times) / 1e9


if __name__ == "__main__":
    print(f"{gigaflops():.0f} GFLOP/s")
