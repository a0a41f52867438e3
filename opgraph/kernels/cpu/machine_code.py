"""From LLVM modules to addresses that can be called, by way of the cache."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

from opgraph.kernels import cache, debugging
from opgraph.kernels.cpu import host

_loaded: dict[str, int] = {}
_loading = threading.RLock()
"""Its holder may wait for numba's compiler lock. So code that runs under that lock must not load a kernel."""
_held_for_fork: list[Any] = []

# numba's code names these where it would report an exception, which our kernels never raise.
_NEVER_CALLED = "gil_ensure", "gil_release", "do_raise", "unpickle", "runtime_build_excinfo_struct"


def _before_fork() -> None:
    """Takes the compilers' locks. A child could otherwise inherit one that is held by a thread that it lacks."""
    _loading.acquire()
    _held_for_fork.append(_loading)
    if numba_lock := getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None):
        numba_lock.acquire()
        _held_for_fork.append(numba_lock)


def _after_fork() -> None:
    held = _held_for_fork.copy()
    _held_for_fork.clear()  # before the locks are released, as another thread may be waiting to fork
    for lock in reversed(held):
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def address_of(title: str, description: str, build: Callable[[], tuple[str, str]]) -> int:
    """The address of a function that `description` identifies, given this package's source.

    If the cache lacks it, `build` is called for LLVM assembly and the function's name in it.
    """
    if description not in _loaded:
        with _loading:
            key = cache.key((host.TRIPLE, host.CPU, host.FEATURES, host.VECTOR_BYTES), description)
            code = cache.fetch(key, title, lambda: _compile(*build(), symbol=f"opgraph_{key}"))
            if debugging.wants("kernels"):
                debugging.show(title, build()[0])
            _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
            _engine().finalize_object()
            _loaded[description] = _engine().get_function_address(f"opgraph_{key}")
    return _loaded[description]


def _target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(host.TRIPLE).create_target_machine(
        cpu=host.CPU, features=host.FEATURES, opt=2, reloc="static" if host.IS_X86 else "default", jit=True
    )


_shared_machine = functools.cache(_target_machine)  # the engine takes ownership of its machine, so it gets another


@functools.cache
def _engine() -> Any:
    for symbol in (f"numba_{name}" for name in _NEVER_CALLED):
        if not llvm.address_of_symbol(symbol):
            llvm.add_symbol(symbol, ctypes.cast(ctypes.pythonapi.Py_Exit, ctypes.c_void_p).value)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
    # Never freed, as the pool's threads outlive the interpreter's clean-up.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


def _compile(assembly: str, entry: str, symbol: str) -> bytes:
    module = llvm.parse_assembly(assembly)
    module.triple, module.data_layout = _shared_machine().triple, str(_shared_machine().target_data)
    # Objects from different processes share one engine, so only the hashed name may be visible.
    for value in [*module.functions, *module.global_variables]:
        if not value.is_declaration and value.name != entry:
            value.linkage = "internal"
    module.get_function(entry).name = symbol
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(_shared_machine(), llvm.create_pipeline_tuning_options()))
    code: bytes = _shared_machine().emit_object(module)
    return code
