"""An instruction as a call in Python."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opgraph.dtypes import INT64, Array
from opgraph.errors import Error, KernelError
from opgraph.ir.interpreter import evaluate
from opgraph.ir.primitives.calls import Call
from opgraph.ir.primitives.sources import Iota, Table
from opgraph.kernels.buffers import COUNTER, View
from opgraph.kernels.instructions import Argument, Instruction
from opgraph.kernels.interrupts import interruptibly
from opgraph.kernels.launches import PythonLaunch
from opgraph.sizes import concrete


def _on_one_thread(kernel: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    from opgraph.kernels.checked_jit import checked  # which imports numba

    return checked(kernel).function(*arguments, **keywords)


def in_python(instruction: Instruction, run_kernel: Callable[..., Any] = _on_one_thread) -> PythonLaunch:
    stored = [x for x in instruction.inputs if isinstance(x, View) and x.buffer is not COUNTER]
    primitive, words = instruction.primitive, stored + instruction.outputs

    if isinstance(primitive, Call):
        return PythonLaunch(functools.partial(interruptibly, _call, primitive, run_kernel), words)

    def run(*arrays: Array) -> None:
        held = dict(zip(words, arrays, strict=True))
        inputs = [held[x] if isinstance(x, View) and x in held else _computed(x) for x in instruction.inputs]
        if instruction.outputs:
            y = held[instruction.outputs[0]]
            y[...] = evaluate(primitive, [y, *inputs] if instruction.updates else inputs, y.dtype)
        else:
            primitive.concrete().evaluate(*inputs)

    return PythonLaunch(run, words)


def _computed(x: Argument) -> Array:
    """An input that lies in no memory: a scalar, or a view of the counter."""
    if isinstance(x, Table):
        return x.evaluate().reshape(())
    x = concrete(x)
    return np.asarray(Iota(x.shape, INT64, x.strides).evaluate() + x.offset if isinstance(x, View) else x)


def _call(call: Call, run_kernel: Callable[..., Any], *arrays: Array) -> None:
    for x in arrays[: -call.outputs]:
        x.flags.writeable = False
    try:
        returned = run_kernel(call.function, *call.arguments_for(arrays), **dict(call.keywords))
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise KernelError(f"its kernel raised {type(error).__name__}: {error}") from error
    if call.counts:
        if not isinstance(returned, int | np.integer):
            raise KernelError(f"its shape rule uses `og.at_most`, so its kernel must return a count, not {returned!r}")
        arrays[-1][...], returned = returned, None
    results = returned if isinstance(returned, tuple) else [returned]
    if returned is not None and not all(any(result is y for y in arrays[-call.outputs :]) for result in results):
        raise KernelError("its kernel returned a value, but must write into its outputs: `y[...] = value`")
