"""A net as a function of PyTorch's tensors, on PyTorch's threads."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from opgraph.compiler.engines import Options
from opgraph.compiler.lowering import RANDOM_KEY, Program, Wanted
from opgraph.dtypes import UINT64, Array
from opgraph.errors import in_memory
from opgraph.kernels.cpu.device import Cpu
from opgraph.kernels.cpu.pool import OpenMp, pool
from opgraph.net import Net
from opgraph.pytorch.recycling import RecyclingCpu
from opgraph.pytorch.tensors import as_tensor
from opgraph.runtime.arenas import Arena
from opgraph.runtime.plans import PlanCache
from opgraph.runtime.weights import PreparedWeights
from opgraph.schema import TensorSpec, registry, subnets
from opgraph.schema.assignment import needed_ops

_idle_arenas: list[Arena] = []


def _find_openmp() -> OpenMp | None:
    """The runtime that PyTorch is linked to, if it has GNU's interface."""
    library = ctypes.CDLL(torch._C.__file__)
    functions = [getattr(library, name, None) for name in ("GOMP_parallel", "omp_get_thread_num")]
    return OpenMp(*(ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions)) if all(functions) else None  # type: ignore[arg-type]


_OPENMP = _find_openmp()


def random_key() -> Any:
    """From PyTorch's generator, so that `torch.manual_seed` fixes our numbers too."""
    return torch.randint(2**63 - 1, (), device="cpu")


class NetFunction:
    """From the net's inputs to its outputs. All inputs are read anew on each call, so none can be stale."""

    def __init__(self, net: Net) -> None:
        self.net = net
        ops = subnets.numbered(list(needed_ops(net.ops, net.outputs).values()))
        self.is_random = any(registry[op.type].draws(op.args) for _, op, _ in ops)
        specs = {**net.definition.inputs, **({RANDOM_KEY: TensorSpec((), UINT64)} if self.is_random else {})}
        slots, wanted = {blob: slot for slot, blob in enumerate(specs)}, list(map(Wanted, net.definition.outputs))
        program = Program(ops, list(specs.values()), slots, wanted, declared=net.definition.inputs)
        self._plans = functools.cache(lambda threads: PlanCache(program, Options(RecyclingCpu(threads))))
        self._constants = PreparedWeights({})

    def __call__(self, inputs: Sequence[Array], key: Any = None) -> list[Any]:
        if self.is_random:
            inputs = [*inputs, np.array((random_key() if key is None else key).item(), UINT64)]
        threads = torch.get_num_threads()
        try:
            arena = _idle_arenas.pop()
        except IndexError:
            arena = Arena(Cpu())
        try:
            pool.borrow(_OPENMP, threads)
            with in_memory("the tensors of this step"):
                return list(map(as_tensor, self._plans(threads).run(arena, self._constants, inputs)))
        finally:
            pool.borrow(None)
            _idle_arenas.append(arena)
