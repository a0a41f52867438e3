"""numba, for the kernels' own code. It is imported only if the cache lacks a kernel, which saves time and memory."""

import functools
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class _LazyModule:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)


numba: Any = _LazyModule("numba")
types: Any = _LazyModule("numba.core.types")
cgutils: Any = _LazyModule("numba.core.cgutils")
_compiler: Any = _LazyModule("opgraph.kernels.cpu.jit_compiler")


class _Deferred:
    """Stands for the numba object that `make` returns. numba reads `_numba_type_` when it first compiles a caller."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = functools.cache(make)

    @property
    def _numba_type_(self) -> Any:
        context = numba.core.registry.cpu_target.typing_context
        made = self._make()
        context.refresh()
        return context.resolve_value_type(made)


def native(function: Function) -> Function:
    """`numba.njit` for code that only kernels call: no Python wrapper, no allocation, no division checks."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy", "_nrt": False}
    deferred: Any = _Deferred(lambda: numba.njit(pipeline_class=_compiler.CalleePipeline, **options)(function))
    return cast(Function, functools.update_wrapper(deferred, function))


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], _Deferred(lambda: numba.extending.intrinsic(definition)))


def c_function(symbol: str, signature: Callable[[], Any]) -> Any:
    return _Deferred(lambda: types.ExternalFunction(symbol, signature()))


def words_type() -> Any:
    return types.CPointer(types.int64)


def kernel_signature() -> Any:
    return types.int64(words_type(), types.int64, types.int64)


def assembly(entry: Callable[..., int], words: int | None = None) -> tuple[str, str]:
    """A kernel's LLVM assembly, and its name there. With `words`, it takes that many int64s instead."""
    signature = kernel_signature() if words is None else types.int64(*[types.int64] * words)
    with _jit_enabled():
        compiled = numba.cfunc(signature, pipeline_class=_compiler.KernelPipeline, error_model="numpy", _nrt=False)(
            entry
        )
    return compiled.inspect_llvm(), compiled.native_name


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for a user's own functions. Ours are written on intrinsics, which Python cannot run."""
    with numba.core.compiler_lock.global_compiler_lock:
        chosen, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = chosen
