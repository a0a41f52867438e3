"""What numba code cannot say by itself: pointer arithmetic, stack memory, atomics and indirect calls."""

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir

from opgraph.kernels.cpu import host
from opgraph.kernels.cpu.jit import cgutils, intrinsic, native, types, words_type
from opgraph.kernels.cpu.vector import call, prefetch_line

Pointer: TypeAlias = Any

_WORD = ir.IntType(64)
_KERNEL = ir.FunctionType(_WORD, [_WORD.as_pointer(), _WORD, _WORD])


def _emitting(kind: Any, emit: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    """What an intrinsic returns: its signature, and a generator that calls `emit(builder, *arguments)`."""
    return kind, lambda context, builder, signature, values: emit(builder, *values)


@intrinsic
def at(typing: Any, pointer: Any, offset: Any) -> Any:
    """`pointer + offset`, in elements."""
    return _emitting(pointer(pointer, types.int64), lambda builder, p, i: builder.gep(p, [i]))


@intrinsic
def all_at(typing: Any, pointers: Any, offset: Any) -> Any:
    """`at` for each of a tuple of pointers."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        moved = [builder.gep(each, [values[1]]) for each in cgutils.unpack_tuple(builder, values[0])]
        return context.make_tuple(builder, pointers, moved)

    return pointers(pointers, types.int64), generate


@intrinsic
def as_word(typing: Any, pointer: Any) -> Any:
    return _emitting(types.int64(pointer), lambda builder, p: builder.ptrtoint(p, _WORD))


@intrinsic
def as_words(typing: Any, address: Any) -> Any:
    return _emitting(words_type()(types.int64), lambda builder, a: builder.inttoptr(a, _WORD.as_pointer()))


@intrinsic
def pointer_like(typing: Any, model: Any, address: Any) -> Any:
    """An address as a pointer of the model's type."""
    return _emitting(model(model, types.int64), lambda builder, p, a: builder.inttoptr(a, p.type))


@intrinsic
def stack_words(typing: Any, count: Any) -> Any:
    """Uninitialised words that last until the calling function returns. Call it outside loops."""
    return _emitting(words_type()(types.int64), lambda builder, n: builder.alloca(_WORD, n))


@intrinsic
def call_kernel(typing: Any, address: Any, words: Any, first: Any, second: Any) -> Any:
    def emit(builder: Any, address: Any, *arguments: Any) -> Any:
        return builder.call(builder.inttoptr(address, _KERNEL.as_pointer()), arguments)

    return _emitting(types.int64(types.int64, words_type(), types.int64, types.int64), emit)


@intrinsic
def call_function(typing: Any, address: Any, arguments: Any) -> Any:
    """Calls a function that returns nothing, with a tuple of words and pointers."""

    def emit(builder: Any, address: Any, arguments: Any) -> None:
        items = cgutils.unpack_tuple(builder, arguments)
        kind = ir.FunctionType(ir.VoidType(), [item.type for item in items])
        builder.call(builder.inttoptr(address, kind.as_pointer()), items)

    return _emitting(types.none(types.int64, arguments), emit)


@intrinsic
def atomic_load(typing: Any, word: Any) -> Any:
    return _emitting(types.int64(words_type()), lambda builder, p: builder.load_atomic(p, "acquire", 8, typ=_WORD))


@intrinsic
def atomic_swap(typing: Any, word: Any, new: Any) -> Any:
    return _emitting(
        types.int64(words_type(), types.int64), lambda builder, p, v: builder.atomic_rmw("xchg", p, v, "acq_rel")
    )


@intrinsic
def atomic_increment(typing: Any, word: Any) -> Any:
    """Returns the old value."""
    return _emitting(types.int64(words_type()), lambda builder, p: builder.atomic_rmw("add", p, _WORD(1), "monotonic"))


@intrinsic
def atomic_replace(typing: Any, word: Any, old: Any, new: Any) -> Any:
    """Writes `new` if the word holds `old`, and says whether it did."""

    def emit(builder: Any, *arguments: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(*arguments, "acq_rel", "acquire"), 1)

    return _emitting(types.boolean(words_type(), types.int64, types.int64), emit)


@intrinsic
def pause(typing: Any) -> Any:
    """Tells the core that this is a waiting loop."""

    def emit(builder: Any) -> None:
        if host.IS_X86:
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        elif host.IS_ARM:
            call(builder, "llvm.aarch64.isb", ir.VoidType(), ir.IntType(32)(15))  # `yield` does not wait at all

    return _emitting(types.none(), emit)


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    line = _WORD.as_pointer()
    return _emitting(types.none(types.int64), lambda b, a: prefetch_line(b, b.inttoptr(a, line), level=2))


@native
def prefetch_bytes(address: int, count: int) -> None:
    line = address & -host.CACHE_LINE
    while line < address + count:
        prefetch(line)
        line += host.CACHE_LINE
