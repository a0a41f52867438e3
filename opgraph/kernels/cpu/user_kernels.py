"""A user's function as a kernel: in the native plan if it is jitted, and with its parallel loops on our pool."""

import functools
import pickle
from collections.abc import Callable
from typing import Any

import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaError
from numba.core.registry import cpu_target

from opgraph.errors import KernelError
from opgraph.ir.primitives.calls import Call
from opgraph.kernels import cache
from opgraph.kernels.checked_jit import CheckedKernel, checked
from opgraph.kernels.cpu import calling, host, prange
from opgraph.kernels.cpu.calling import AsArray, Frozen
from opgraph.kernels.cpu.jit import intrinsic, kernel_signature
from opgraph.kernels.cpu.pool import pool
from opgraph.kernels.cpu.prange_compiler import Pipeline
from opgraph.kernels.fingerprint import fingerprint
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import Launch, NativeLaunch
from opgraph.kernels.reference.launches import in_python


def launches(instruction: Instruction[Call], threads: int) -> list[Launch]:
    prange.load()  # before numba compiles anything that needs it, to keep the order of locks in `machine_code`
    call = instruction.primitive
    threads = min(threads, numba.config.NUMBA_NUM_THREADS)  # a kernel may size an array of thread ids by that
    if not numba.extending.is_jitted(call.function):
        return [in_python(instruction, functools.partial(_led_from_python, threads))]
    inputs, outputs = instruction.reads[: len(instruction.inputs)], instruction.outputs
    given = call.arguments_for([*(AsArray(x, readonly=True) for x in inputs), *map(AsArray, outputs)])
    arguments = tuple(each if isinstance(each, AsArray) else _packable(each) for each in given)
    words, kinds = calling.pack([arguments, outputs[-1] if call.counts else Frozen(None)])
    kernel = checked(call.function, Pipeline)
    entry = _entry(kernel, kinds)
    address = entry.library.get_pointer_to_function(entry.fndesc.llvm_cfunc_wrapper_name)
    if kernel.is_parallel:
        pool.grow(threads)
        address, words = prange.load()["lead"], [pool.address, threads, address, *words]
    return [NativeLaunch(address, words, 1, False, diagnosis=in_python(instruction))]


def _led_from_python(threads: int, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    kernel = checked(function, Pipeline)
    if not kernel.is_parallel:
        return kernel.function(*arguments, **keywords)
    pool.grow(threads)
    try:
        with prange.leading(threads):
            return kernel.function(*arguments, **keywords)
    except prange.LostError:
        checked(function).function(*arguments, **keywords)  # on one thread, it raises that error itself
        raise


def _packable(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple(map(_packable, argument))
    return argument if isinstance(argument, int | float) else Frozen(argument)


@functools.cache
@global_compiler_lock  # type: ignore[untyped-decorator]
def _entry(kernel: CheckedKernel, kinds: Any) -> Any:
    """The compiled kernel. With `cache=True` it is kept on disk, unless its code holds an address of this process."""
    original: Any = kernel.original
    sources = None if isinstance(original._cache, NullCache) else fingerprint(original)
    if sources is None:
        cache.log.info("compiling %s", original.__name__)
        return _compile(kernel, kinds, "entry")
    key = cache.key((host.TRIPLE, host.CPU, host.FEATURES), f"{sources} {kinds}")
    compiled = functools.cache(lambda: _compile(kernel, kinds, f"entry_{key}"))

    def pickled() -> bytes:
        whole = compiled()._replace(reload_init=list(compiled().library._reload_init))  # its callees' too
        return b"" if whole.library.has_dynamic_globals else bytes(serialize.dumps(whole._reduce()))

    stored = cache.fetch(key, original.__name__, pickled)
    was_compiled_here = compiled.cache_info().currsize > 0
    if was_compiled_here or not stored:
        return compiled()
    cpu_target.target_context.refresh()
    return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(stored))


def _compile(kernel: CheckedKernel, kinds: Any, name: str) -> Any:
    function, unpack = kernel.function, calling.unpacker(kinds)

    def entry(words: Any, task: int, worker: int) -> int:
        try:
            arguments, count = unpack(words)
            return 0 if _accept_returned(function(*arguments), count) else 1
        except Exception:
            return 1

    entry.__qualname__ = name  # a unique symbol, as code from different processes shares one linker
    signature = kernel_signature()
    cfunc: Any = CFunc(entry, (signature.args, signature.return_type), {}, {}, Pipeline)
    try:
        compiled = cfunc._compile_uncached()
    except (NumbaError, TypeError) as error:
        raise KernelError(
            f"numba cannot compile its kernel {function.__name__}, which is called with read-only inputs, "
            f"then outputs, then arguments. {error}"
        ) from None
    compiled.library.finalize()
    return compiled


@intrinsic
def _accept_returned(typing: Any, returned: Any, count: Any) -> Any:
    """Whether the kernel returned what it should: an integer, which is stored, if `count` is a pointer, else None."""
    is_count = count != numba.none and isinstance(returned, numba.types.Integer)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if is_count:
            builder.store(context.cast(builder, values[0], returned, numba.int64), values[1])
        return context.get_constant(numba.boolean, is_count or returned == count == numba.none)

    return numba.boolean(returned, count), generate
