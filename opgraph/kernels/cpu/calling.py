"""How a numba function becomes a kernel that the plan loop can call.

Every kernel has one C signature, `int64 kernel(int64 *words, int64 task, int64 worker)`, and returns nonzero
to refuse the step. Its arguments are packed into the words, so sizes and addresses never cause a compile.
"""

import functools
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from opgraph.dtypes import DType
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import machine_code
from opgraph.kernels.cpu.jit import assembly, cgutils, intrinsic, numba, types, words_type
from opgraph.kernels.launches import NativeLaunch, Word, address
from opgraph.sizes import Size


class AsArray(NamedTuple):
    """Passes a contiguous view as a numba array. A bare view is passed as a pointer."""

    view: View
    readonly: bool = False


class Frozen(NamedTuple):
    """An argument that does not fit in a word, such as a string. It is compiled in as a constant."""

    value: Any


@dataclass(frozen=True)
class PointerTo:
    dtype: DType


def launch(function: Callable[..., Any], *arguments: Any, tasks: int = 1, parallel: int = False) -> NativeLaunch:
    """Prepares `function(task, worker, *arguments)`, which may return True to refuse the step.

    An argument is a number, a view, a list of words (passed as a pointer), or a tuple or named tuple of these.
    """
    words, kinds = pack(arguments)
    return NativeLaunch(_address_of(function, kinds), words, tasks, parallel)


@functools.cache
def _address_of(function: Callable[..., Any], kinds: Any) -> int:
    def build() -> tuple[str, str]:
        unpack = unpacker(kinds)
        return assembly(lambda words, task, worker: 1 if function(task, worker, *unpack(words)) else 0)

    return machine_code.address_of(function.__name__, f"{function.__module__}.{function.__qualname__}{kinds}", build)


def pack(arguments: Sequence[Any]) -> tuple[list[Word], Any]:
    """The words of these arguments, and the kinds that `unpacker` needs to read them."""
    words: list[Word] = []
    lists: list[tuple[int, list[Word]]] = []

    def add(argument: Any) -> Any:
        if type(argument) is int or type(argument) is Size:  # the usual case, tested first for speed
            words.append(argument)
            return int
        match argument:
            case Frozen():
                return argument
            case View():
                words.append(address(argument))
                return PointerTo(argument.dtype)
            case AsArray(view, readonly):
                words.extend([address(view), *view.shape])
                return types.Array(numba.from_dtype(view.dtype), view.ndim, "C", readonly=readonly)
            case tuple():
                return (type(argument), *map(add, argument))
            case list():
                lists.append((len(words), argument))
                words.append(0)
                return list
            case float():
                words.append(struct.unpack("q", struct.pack("d", argument))[0])
                return float
            case _:
                words.append(int(argument))
                return bool if isinstance(argument, bool | np.bool_) else int

    kinds = add(tuple(arguments))
    for position, items in lists:  # a list's items come last, and its own word says where
        words[position] = len(words)
        words.extend(items)
    return words, kinds


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, Frozen):
        return numba.typeof(kind.value)
    if isinstance(kind, tuple):
        return types.BaseTuple.from_types([_numba_type(each) for each in kind[1:]], kind[0])
    if isinstance(kind, PointerTo):
        return types.CPointer(numba.from_dtype(kind.dtype))
    return {list: words_type(), int: types.int64, float: types.float64, bool: types.boolean}.get(kind, kind)


def unpacker(kinds: Any) -> Callable[..., Any]:
    """An intrinsic that reads packed words back into a tuple of arguments."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        (words,) = values
        stream = (builder.load(cgutils.gep(builder, words, index)) for index in itertools.count())
        return _read(context, builder, kinds, words, stream)

    return intrinsic(lambda typing, words: (_numba_type(kinds)(words_type()), generate))


def _read(context: Any, builder: Any, kind: Any, words: Any, stream: Iterator[Any]) -> Any:
    numba_type = _numba_type(kind)
    if isinstance(kind, Frozen):
        return context.get_constant_generic(builder, numba_type, kind.value)
    if isinstance(kind, tuple):
        items = [_read(context, builder, each, words, stream) for each in kind[1:]]
        return context.make_tuple(builder, numba_type, items)
    word = next(stream)
    if kind is list:
        return builder.gep(words, [word])
    if isinstance(kind, types.Array):
        return _array(context, builder, kind, word, [next(stream) for _ in range(kind.ndim)])
    if isinstance(kind, PointerTo):
        return builder.inttoptr(word, context.get_value_type(numba_type))
    if numba_type == types.float64:
        return builder.bitcast(word, ir.DoubleType())
    return context.cast(builder, word, types.int64, numba_type)


def _array(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    array = context.make_array(kind)(context, builder)
    itemsize = data.type(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    strides = [itemsize]
    for size in reversed(shape):
        strides.insert(0, builder.mul(strides[0], size))
    pointer = builder.inttoptr(data, array.data.type)
    context.populate_array(array, data=pointer, shape=shape, strides=strides[1:], itemsize=itemsize, meminfo=None)
    return array._getvalue()
