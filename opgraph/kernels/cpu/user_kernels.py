"""A user's `@numba.njit` function as a kernel of the native plan.

These compile once in each process and stay out of the cache, since nothing tells when code that they call
has been edited.
"""

import functools
from typing import Any

import numba
from numba.core.errors import NumbaError

from opgraph.errors import KernelError
from opgraph.ir.primitives.calls import Call
from opgraph.kernels.cache import log
from opgraph.kernels.checked_jit import CheckedKernel, checked
from opgraph.kernels.cpu import calling
from opgraph.kernels.cpu.calling import AsArray, Frozen
from opgraph.kernels.cpu.jit import intrinsic, kernel_signature
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import Launch, NativeLaunch
from opgraph.kernels.reference.launches import in_python


def launches(instruction: Instruction[Call], threads: int) -> list[Launch]:
    call, plain = instruction.primitive, in_python(instruction)
    if not numba.extending.is_jitted(call.function):
        return [plain]
    inputs, outputs = instruction.reads[: len(instruction.inputs)], instruction.outputs
    given = call.arguments_for([*(AsArray(x, readonly=True) for x in inputs), *map(AsArray, outputs)])
    arguments = tuple(each if isinstance(each, AsArray) else _packable(each) for each in given)
    words, kinds = calling.pack([arguments, outputs[-1] if call.counts else Frozen(None)])
    return [NativeLaunch(_compile(checked(call.function), kinds).address, words, 1, False, diagnosis=plain)]


def _packable(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple(map(_packable, argument))
    return argument if isinstance(argument, int | float) else Frozen(argument)


@functools.cache
def _compile(kernel: CheckedKernel, kinds: Any) -> Any:
    function, lost_errors = kernel.function, _reader(kernel.lost_errors.ctypes.data)
    log.info("compiling %s", function.__name__)
    unpack = calling.unpacker(kinds)

    def entry(words: Any, task: int, worker: int) -> int:
        before = lost_errors()
        try:
            arguments, count = unpack(words)
            is_expected = _take(function(*arguments), count)
        except Exception:
            return 1
        return 0 if is_expected and lost_errors() == before else 1

    try:
        return numba.cfunc(kernel_signature())(entry)
    except (NumbaError, TypeError) as error:
        raise KernelError(
            f"numba cannot compile its kernel {function.__name__}, which is called with read-only inputs, "
            f"then outputs, then arguments. {error}"
        ) from None


@intrinsic
def _take(typing: Any, returned: Any, count: Any) -> Any:
    """Stores a count where one is wanted, and says whether the kernel returned what it should."""
    is_count = count != numba.none and isinstance(returned, numba.types.Integer)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if is_count:
            builder.store(context.cast(builder, values[0], returned, numba.int64), values[1])
        return context.get_constant(numba.boolean, is_count or returned == count == numba.none)

    return numba.boolean(returned, count), generate


def _reader(address: int) -> Any:
    """An intrinsic that reads the int64 at this address, which other threads write."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        word = context.get_constant(numba.int64, address)
        return builder.load_atomic(builder.inttoptr(word, word.type.as_pointer()), "seq_cst", 8)

    return intrinsic(lambda typing: (numba.int64(), generate))
