"""Functions of CPython's C API, whose locks and thread-local storage are portable and need no GIL."""

import ctypes
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

from opgraph.kernels.cpu.jit import c_function


def for_python(name: str, *argument_types: Any) -> Any:
    """To be called from Python. Its result is read as an address."""
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, *argument_types)((name, ctypes.pythonapi))


def for_kernels(name: str, signature: Callable[[], Any]) -> Any:
    """To be called from numba code."""
    llvm.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
    return c_function(name, signature)
