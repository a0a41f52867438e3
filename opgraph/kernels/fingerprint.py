"""All that a jitted function compiles from, as text for a cache's key.

numba's own cache looks only at the function's file, and so misses an edit to a callee or a constant elsewhere.
"""

import enum
import hashlib
import pickle
import sys
import types
from pathlib import Path
from typing import Any

import numpy as np
from numba.core import serialize
from numba.core.registry import CPUDispatcher

from opgraph.kernels.checked_jit import global_names, is_library


def fingerprint(kernel: Any) -> str | None:
    """None if it refers to something that cannot be described."""
    try:
        return repr((sys.version, np.__version__, _described(kernel, set(), [])))
    except (pickle.PickleError, TypeError, ValueError, AttributeError):
        return None


def _described(value: Any, names: set[str], path: list[Any]) -> Any:
    """`names` are the attributes that may be read of a module, and `path` is what led here."""
    if any(value is each for each in path):
        return [value is each for each in path]
    path = [*path, value]
    if isinstance(value, CPUDispatcher):
        declared = None if value._can_compile else value.nopython_signatures
        return value.targetoptions, value.locals, declared, _described(value.py_func, names, path)
    if isinstance(value, types.FunctionType) and not is_library(value.__module__):
        own = set(global_names(value.__code__))
        held = [value.__defaults__, value.__kwdefaults__, *(cell.cell_contents for cell in value.__closure__ or ())]
        return _code(value.__code__), _scope(value.__globals__, own, path), [_described(x, own, path) for x in held]
    if isinstance(value, types.ModuleType):
        return value.__name__ if is_library(value.__name__) else _scope(vars(value), names, path)
    if isinstance(value, enum.EnumMeta):  # which a pickle holds by its name alone
        return repr(dict(value.__members__))
    if type(value) is tuple:
        return [_described(each, names, path) for each in value]
    return hashlib.sha256(serialize.dumps(value)).hexdigest()


def _scope(scope: dict[str, Any], names: set[str], path: list[Any]) -> Any:
    """The file counts too, as it may hold an `@overload` that nothing refers to."""
    file = Path(scope.get("__file__") or "")
    source = hashlib.sha256(file.read_bytes()).hexdigest() if file.suffix == ".py" and file.is_file() else None
    return source, {name: _described(scope[name], names, path) for name in sorted(names & scope.keys())}


def _code(code: types.CodeType) -> Any:
    constants = [_code(each) if isinstance(each, types.CodeType) else each for each in code.co_consts]
    return code.co_code, code.co_exceptiontable, code.co_names, constants
