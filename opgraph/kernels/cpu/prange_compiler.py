"""numba's compiler, changed so that parallel loops call the functions in `prange`, which must be loaded first."""

from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils
from numba.core.callconv import CPUCallConv
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.cpu import CPUContext

_WORD, _POINTER = ir.IntType(64), ir.PointerType()
_SHARED = llvm.Linkage.linkonce_odr, llvm.Linkage.weak_odr
_THREADING_LAYER = {
    "numba_parallel_for": ir.FunctionType(ir.VoidType(), [_POINTER] * 5 + [_WORD] * 3),
    "get_num_threads": ir.FunctionType(_WORD, []),
    "get_thread_id": ir.FunctionType(_WORD, []),
}


def _forwarding(name: str) -> Any:
    """A module in which numba's function calls ours."""
    module = ir.Module()
    numbas, ours = (ir.Function(module, _THREADING_LAYER[name], each) for each in (name, f"opgraph_{name}"))
    numbas.linkage = "linkonce_odr"
    builder = ir.IRBuilder(numbas.append_basic_block())
    result = builder.call(ours, numbas.args)
    if result.type == _WORD:
        builder.ret(result)
    else:
        builder.ret_void()
    return llvm.parse_assembly(str(module))


class _Library(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        module = self._final_module
        for name in _THREADING_LAYER.keys() & {function.name for function in module.functions}:
            module.link_in(_forwarding(name))
        # The linker would otherwise choose copies that were loaded earlier, which call numba's threads.
        for function in module.functions:
            if function.linkage in _SHARED and not function.name.upper().startswith("NRT_"):
                function.linkage = "internal"
        super()._optimize_final_module()


class _CountingErrors(CPUCallConv):  # type: ignore[misc]
    """Counts an error in a parallel loop, where numba would set an exception that nobody reads."""

    def raise_error(self, builder: Any, api: Any, status: Any) -> None:
        if not builder.function.name.startswith("__gufunc__"):
            super().raise_error(builder, api, status)
            return
        count_error = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_WORD, []), "opgraph_count_error")
        builder.call(count_error, [])


class _Context(CPUContext):  # type: ignore[misc]
    call_conv = property(_CountingErrors)


class Pipeline(Compiler):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.targetctx = self.state.targetctx.subtarget()  # a copy
        self.state.targetctx.__class__ = _Context
        self.state.library = _Library(self.state.targetctx.codegen(), "a user's kernel")
        self.state.library.enable_object_caching()
