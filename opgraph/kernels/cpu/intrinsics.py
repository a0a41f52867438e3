"""What numba code cannot say by itself: pointer arithmetic, stack memory, atomics and indirect calls."""

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils

from opgraph.kernels.cpu import host
from opgraph.kernels.cpu.calling import WORDS, intrinsic, native
from opgraph.kernels.cpu.vector import call, prefetch_line

Pointer: TypeAlias = Any

_WORD = ir.IntType(64)
_KERNEL = ir.FunctionType(_WORD, [_WORD.as_pointer(), _WORD, _WORD])


def _on_words(result: Any, *parameters: Any, emit: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    return result(*parameters), lambda context, builder, signature, values: emit(builder, *values)


@intrinsic
def at(typing: Any, pointer: Any, offset: Any) -> Any:
    """`pointer + offset`, in elements."""
    return _on_words(pointer, pointer, types.int64, emit=lambda builder, p, i: builder.gep(p, [i]))


@intrinsic
def as_word(typing: Any, pointer: Any) -> Any:
    return _on_words(types.int64, pointer, emit=lambda builder, p: builder.ptrtoint(p, _WORD))


@intrinsic
def as_words(typing: Any, address: Any) -> Any:
    return _on_words(WORDS, types.int64, emit=lambda builder, a: builder.inttoptr(a, _WORD.as_pointer()))


@intrinsic
def pointer_like(typing: Any, model: Any, address: Any) -> Any:
    return _on_words(model, model, types.int64, emit=lambda builder, p, a: builder.inttoptr(a, p.type))


@intrinsic
def stack_words(typing: Any, count: Any) -> Any:
    """Uninitialised words that last until the calling function returns. Call it outside loops."""
    return _on_words(WORDS, types.int64, emit=lambda builder, n: builder.alloca(_WORD, n))


@intrinsic
def call_kernel(typing: Any, address: Any, words: Any, first: Any, second: Any) -> Any:
    def emit(builder: Any, address: Any, *arguments: Any) -> Any:
        return builder.call(builder.inttoptr(address, _KERNEL.as_pointer()), arguments)

    return _on_words(types.int64, types.int64, WORDS, types.int64, types.int64, emit=emit)


@intrinsic
def call_function(typing: Any, address: Any, arguments: Any) -> Any:
    """Calls a function that returns nothing, with a tuple of words and pointers."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        items = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(ir.VoidType(), [item.type for item in items])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), items)
        return context.get_dummy_value()

    return types.none(types.int64, arguments), generate


@intrinsic
def atomic_load(typing: Any, word: Any) -> Any:
    return _on_words(types.int64, WORDS, emit=lambda builder, p: builder.load_atomic(p, "acquire", 8, typ=_WORD))


@intrinsic
def atomic_swap(typing: Any, word: Any, new: Any) -> Any:
    return _on_words(
        types.int64, WORDS, types.int64, emit=lambda builder, p, v: builder.atomic_rmw("xchg", p, v, "acq_rel")
    )


@intrinsic
def atomic_increment(typing: Any, word: Any) -> Any:
    """Returns the old value."""
    return _on_words(types.int64, WORDS, emit=lambda builder, p: builder.atomic_rmw("add", p, _WORD(1), "monotonic"))


@intrinsic
def atomic_replace(typing: Any, word: Any, old: Any, new: Any) -> Any:
    """Writes `new` if the word holds `old`, and says whether it did."""

    def emit(builder: Any, *arguments: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(*arguments, "acq_rel", "acquire"), 1)

    return _on_words(types.boolean, WORDS, types.int64, types.int64, emit=emit)


@intrinsic
def pause(typing: Any) -> Any:
    """Tells the core that this is a waiting loop."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        if host.IS_X86:
            name, arguments = "llvm.x86.sse2.pause", []
        elif host.IS_ARM:
            name, arguments = "llvm.aarch64.isb", [ir.IntType(32)(15)]  # `yield` does not wait at all
        else:
            return context.get_dummy_value()
        call(builder, name, ir.VoidType(), *arguments)
        return context.get_dummy_value()

    return types.none(), generate


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        prefetch_line(builder, builder.inttoptr(values[0], _WORD.as_pointer()), level=2)
        return context.get_dummy_value()

    return types.none(types.int64), generate


@native
def prefetch_bytes(address: int, count: int) -> None:
    line = address & -host.CACHE_LINE
    while line < address + count:
        prefetch(line)
        line += host.CACHE_LINE
