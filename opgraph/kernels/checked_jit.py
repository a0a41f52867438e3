"""Copies of a user's numba functions in which no error is lost.

By default numba checks no index, and drops what is raised in a parallel loop. Both are fixed for each function
when it is compiled, so the jitted functions that a kernel calls are copied along with it.
"""

import dis
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numba
from numba.core.errors import TypingError
from numba.core.registry import CPUDispatcher, cpu_target

_CODE = (CPUDispatcher, types.FunctionType, types.ModuleType)
_LIBRARIES = {"numba", "numpy", "opgraph", *sys.stdlib_module_names}


class CheckedKernel:
    """A kernel, jitted or plain, whose jitted code checks its indices.

    Its loops stay parallel only with a `pipeline`, which is a compiler that keeps their errors.
    """

    def __init__(self, kernel: Callable[..., Any], pipeline: type | None) -> None:
        self.original, self._pipeline, self.is_parallel = kernel, pipeline, False
        self._boundscheck = getattr(kernel, "targetoptions", {}).get("boundscheck") is not False
        self._copies: dict[Any, Any] = {}
        self._looked_up: list[tuple[dict[str, Any], str, Any]] = []
        self.function: Callable[..., Any] = kernel
        if isinstance(kernel, CPUDispatcher):
            self.function = self._jitted(kernel, kernel.py_func, kernel.targetoptions, kernel.locals)
        elif isinstance(kernel, types.FunctionType):
            self.function = self._plain(kernel)

    @property
    def is_current(self) -> bool:
        """False once a function that it calls has been defined anew, as happens in a notebook."""
        return all(_code_in(scope, name) is code for scope, name, code in self._looked_up)

    def _jitted(self, original: Any, function: Any, options: dict[str, Any], local_types: dict[str, Any]) -> Any:
        options = {name: value for name, value in options.items() if value is not None}
        if self._pipeline:
            options["pipeline_class"] = self._pipeline
        else:
            options.pop("parallel", None)
        self.is_parallel |= bool(options.get("parallel"))
        copy, jit = _copy_of(function), numba.jit(**{"boundscheck": self._boundscheck, **options}, locals=local_types)
        self._copies[original] = jit(copy)  # before its callees, which may call it
        self._redirect(copy)
        return self._copies[original]

    def _plain(self, function: Any) -> Any:
        """A Python function is copied only if it leads to jitted code."""
        if _assigns_globals(function.__code__):  # a copy's assignments would not reach the module
            return function
        self._copies[function] = copy = _copy_of(function)
        if not self._redirect(copy):
            self._copies[function] = function
        return self._copies[function]

    def _redirect(self, function: Any) -> bool:
        """Points a copied function at checked copies of what it calls. Returns whether there were any."""
        names, scope = set(global_names(function.__code__)), function.__globals__
        found = self._replacements(scope.inherited, names, ())
        scope.update(found)
        redirected = bool(found)
        for cell in function.__closure__ or ():
            if cell != types.CellType():  # it may still be empty
                replacement = self._checked(cell.cell_contents, names, ())
                if replacement is not cell.cell_contents:
                    cell.cell_contents, redirected = replacement, True
        return redirected

    def _replacements(self, scope: dict[str, Any], names: set[str], modules: tuple[Any, ...]) -> dict[str, Any]:
        self._looked_up += [(scope, name, _code_in(scope, name)) for name in names]
        checked = {name: self._checked(scope[name], names, modules) for name in names if name in scope}
        return {name: value for name, value in checked.items() if value is not scope[name]}

    def _checked(self, value: Any, names: set[str], modules: tuple[Any, ...]) -> Any:
        """What stands for a value that a function refers to. `modules` are those on the way to it."""
        if isinstance(value, CPUDispatcher | types.FunctionType) and value in self._copies:
            return self._copies[value]
        if isinstance(value, CPUDispatcher):
            return self._helper(value)
        if isinstance(self.original, CPUDispatcher):
            if _is_jitable(value):
                return self._jitted(value, value, {"nopython": True}, {})
        elif isinstance(value, types.FunctionType) and _package(value.__module__) == _package(self.original.__module__):
            return self._plain(value)
        is_new_module = isinstance(value, types.ModuleType) and not is_library(value.__name__) and value not in modules
        if is_new_module and (found := self._replacements(vars(value), names, (*modules, value))):
            module = types.ModuleType(value.__name__)
            vars(module).update(found, __getattr__=functools.partial(getattr, value))
            return module
        return value

    def _helper(self, helper: Any) -> Any:
        """Declared signatures convert a helper's arguments and its result, so the copy keeps them."""
        copy = self._jitted(helper, helper.py_func, helper.targetoptions, helper.locals)
        if not helper._can_compile:
            for signature in helper.nopython_signatures:
                copy.compile(signature)
            copy.disable_compile()
        return copy


class _Scope(dict[str, Any]):
    """Globals that shadow some of a module's, and follow it for the rest."""

    def __init__(self, inherited: dict[str, Any]) -> None:
        super().__init__(__name__=inherited.get("__name__"))
        self.inherited = inherited

    def __missing__(self, name: str) -> Any:
        return self.inherited[name]


def _copy_of(function: Any) -> Any:
    """With globals of its own, and new cells for the functions and modules in its closure."""

    def own(cell: types.CellType) -> types.CellType:
        holds_code = cell != types.CellType() and isinstance(cell.cell_contents, _CODE)
        return types.CellType(cell.cell_contents) if holds_code else cell

    closure = tuple(map(own, function.__closure__ or ()))
    copy = types.FunctionType(function.__code__, _Scope(function.__globals__), None, function.__defaults__, closure)
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
    return copy


def _code_in(scope: dict[str, Any], name: str) -> Any:
    return value if isinstance(value := scope.get(name), _CODE) else None


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def global_names(code: types.CodeType) -> Iterator[str]:
    """The names of the globals and of the attributes that the code uses."""
    return (name for each in _nested(code) for name in each.co_names)


def _assigns_globals(code: types.CodeType) -> bool:
    return any(step.opname == "STORE_GLOBAL" for each in _nested(code) for step in dis.get_instructions(each))


def _package(module: str | None) -> str:
    return str(module).partition(".")[0]


def is_library(module: str | None) -> bool:
    return _package(module) in _LIBRARIES


def _is_jitable(value: Any) -> bool:
    """Whether it is a user's `@register_jitable` function."""
    if not isinstance(value, types.FunctionType) or is_library(value.__module__):
        return False
    cpu_target.typing_context.refresh()
    try:
        templates = getattr(cpu_target.typing_context.resolve_value_type(value), "templates", ())
    except (ValueError, TypingError):  # numba does not know it
        return False
    return any("register_jitable" in repr(getattr(each, "_overload_func", None)) for each in templates)


_kernels: dict[tuple[int, type | None], CheckedKernel] = {}


def checked(kernel: Callable[..., Any], pipeline: type | None = None) -> CheckedKernel:
    """The same object for the same code, so that it compiles once. It keeps the kernel, and so its id, alive."""
    key = id(kernel), pipeline
    if key not in _kernels or not _kernels[key].is_current:
        _kernels[key] = CheckedKernel(kernel, pipeline)
    return _kernels[key]
