"""A user's `@numba.njit` function as a kernel of the native plan.

These compile once in each process and stay out of the cache, since nothing tells when code that they call
has been edited.
"""

import dataclasses
import functools
from typing import Any

import numba
from numba.core.errors import NumbaError

from opgraph.errors import KernelError
from opgraph.kernels import reference
from opgraph.kernels.cache import log
from opgraph.kernels.cpu import calling
from opgraph.kernels.cpu.calling import AsArray, Frozen
from opgraph.kernels.work import Call, Instruction, Launch, NativeLaunch


def launches(instruction: Instruction, threads: int) -> list[Launch]:
    call = Call(*instruction.attrs)
    if not numba.extending.is_jitted(call.function):
        return [reference.launch(instruction)]
    call = call._replace(function=_guarded(call.function))
    in_python = reference.launch(dataclasses.replace(instruction, attrs=call))
    inputs, outputs = instruction.reads[: len(instruction.inputs)], instruction.outputs
    given = call.arguments_for([AsArray(x, readonly=True) for x in inputs], list(map(AsArray, outputs)))
    words, kinds = calling.pack([each if isinstance(each, AsArray) else _packable(each) for each in given])
    return [NativeLaunch(_compile(call.function, kinds).address, words, 1, False, diagnosis=in_python)]


@functools.cache
def _guarded(dispatcher: Any) -> Any:
    """A stray index would corrupt other tensors, so bounds are checked unless the user has said otherwise.

    A fresh dispatcher also takes read-only inputs where the user's has fixed signatures.
    """
    options = {name: value for name, value in dispatcher.targetoptions.items() if value is not None}
    return numba.jit(**{"boundscheck": True, **options}, locals=dispatcher.locals)(dispatcher.py_func)


def _packable(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple(map(_packable, argument))
    return argument if isinstance(argument, int | float) else Frozen(argument)


@functools.cache
def _compile(function: Any, kinds: Any) -> Any:
    log.info("compiling %s", function.__name__)
    unpack = calling.unpacker(kinds)

    def entry(words: Any, task: int, worker: int) -> int:
        try:
            returned = function(*unpack(words))
        except Exception:
            return 1
        return 0 if returned is None else 1

    try:
        return numba.cfunc(calling.SIGNATURE)(entry)
    except (NumbaError, TypeError) as error:
        raise KernelError(
            f"numba cannot compile its kernel {function.__name__}, which is called with read-only inputs, "
            f"then outputs, then arguments. {error}"
        ) from None
