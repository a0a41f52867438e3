"""numba's compiler, stopped at LLVM assembly, which is all that `machine_code` needs.

numba would optimise each function and make machine code of it, and then do both again as a part of each caller.
"""

from typing import Any

from numba import _dynfunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.cpu import CPUContext


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _finalize_final_module(self) -> None:
        self._verify_declare_only_symbols()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _CalleeLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        """It is optimised as a part of each kernel that calls it."""


class _Context(CPUContext):  # type: ignore[misc]
    def get_executable(self, library: Any, fndesc: Any, env: Any) -> Any:
        """A function without code, which numba needs as a key to its callees."""
        return _dynfunc.make_function(fndesc.lookup_module(), fndesc.qualname, "", 0, env, (library,))


class KernelPipeline(Compiler):  # type: ignore[misc]
    library_class = _KernelLibrary

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        context = self.state.targetctx.subtarget()  # a copy
        context.__class__ = _Context
        self.state.targetctx, self.state.library = context, self.library_class(context.codegen(), "a kernel")


class CalleePipeline(KernelPipeline):
    library_class = _CalleeLibrary
