"""Runs primitives with NumPy: in a plan, or at once, to fold constants."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opgraph.errors import Error, KernelError
from opgraph.kernels.checked_jit import checked
from opgraph.kernels.lazy.tensor import ELEMENTWISE, Shape
from opgraph.kernels.reference import collectives, elementwise
from opgraph.kernels.reference.primitives import PRIMITIVES
from opgraph.kernels.storage import COUNTER, View
from opgraph.kernels.work import Argument, Call, Instruction, Product, PythonLaunch


def evaluate(
    op: str, inputs: Sequence[NDArray[Any]], attrs: tuple[Any, ...], shape: Shape, dtype: np.dtype[Any]
) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        if op in ELEMENTWISE:
            return elementwise.apply(op, dtype, *inputs)
        return np.asarray(PRIMITIVES[op](shape, *inputs, *attrs)).astype(dtype, copy=False)


def launch(instruction: Instruction) -> PythonLaunch:
    if instruction.is_collective:
        return collectives.launch(instruction)
    op, attrs, outputs = instruction.op, instruction.attrs, instruction.outputs
    if op == "product":
        op, attrs = "contract", _labels(Product(*attrs), len(instruction.inputs[0].shape))
    stored = [x for x in instruction.inputs if isinstance(x, View) and x.buffer is not COUNTER]

    def run(*arrays: NDArray[Any]) -> None:
        remaining = iter(arrays)
        inputs = [
            _computed(x) if not isinstance(x, View) or x.buffer is COUNTER else next(remaining)
            for x in instruction.inputs
        ]
        if op == "call":
            _call(Call(*attrs), inputs, list(remaining))
        elif op == "check":
            evaluate(op, inputs, attrs, inputs[0].shape, inputs[0].dtype)
        else:
            y = next(remaining)
            y[...] = evaluate(op, [y] * instruction.updates + inputs, attrs, y.shape, y.dtype)

    return PythonLaunch(run, stored + outputs)


def _computed(argument: Argument) -> NDArray[Any]:
    if isinstance(argument, View):
        return np.asarray(evaluate("iota", [], (argument.strides,), argument.shape, argument.dtype) + argument.offset)
    return np.asarray(argument)


def _labels(product: Product, left_ndim: int) -> tuple[list[int], ...]:
    left = list(range(left_ndim))
    kept = product.batch + product.rows
    columns = [left_ndim + axis for axis in range(product.columns)]
    return left, left[: product.batch] + left[kept:] + columns, left[:kept] + columns


def _call(call: Call, inputs: list[NDArray[Any]], outputs: list[NDArray[Any]]) -> None:
    for x in inputs:
        x.flags.writeable = False
    try:
        returned = checked(call.function)(*call.arguments_for(inputs, outputs), **dict(call.keywords))
    except Error:
        raise
    except Exception as error:
        raise KernelError(f"its kernel raised {type(error).__name__}: {error}") from error
    results = returned if isinstance(returned, tuple) else [returned]
    if returned is not None and not all(any(result is y for y in outputs) for result in results):
        raise KernelError("its kernel returned a value, but must write into its outputs: `y[...] = value`")
