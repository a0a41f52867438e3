"""An operator's inputs as users give them: blobs, and also numbers, arrays and free sizes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from opgraph.dtypes import DType, is_among, is_float
from opgraph.schema import OpSchema
from opgraph.sizes import Size
from opgraph.tensor_code import promotion
from opgraph.tensor_code.builder import Builder, Symbol, as_list, as_names, is_name
from opgraph.tensor_code.free_sizes import FreeSize

Operand: TypeAlias = Symbol | str | float | np.generic | np.ndarray[Any, Any] | Sequence[Any]
Inputs: TypeAlias = Operand | Iterable[Operand]


def as_inputs(
    net: Builder, schema: OpSchema, inputs: Inputs, args: Mapping[str, Any]
) -> tuple[tuple[str, ...], Mapping[str, Any]]:
    """A blob for each input, and the arguments that remain."""
    given, args = _with_free_sizes_as_inputs(schema, as_list(inputs), args)
    schema.inputs.check_count("inputs", tuple(x if isinstance(x, str) else type(x).__name__ for x in given))
    if not any(map(_is_adaptable, given)):
        return as_names(given), args
    operands = [promotion.as_operand(net, x) for x in given]
    # These inputs must have one dtype. The first of them whose dtype is fixed gives it to the others.
    sharing = [i for i in range(len(given)) if schema.dtypes and not schema.inputs.at(i).dtypes]
    like = next((operands[i] for i in sharing if not _is_adaptable(operands[i])), None)
    blobs = []
    for position, x in enumerate(operands):
        if not _is_adaptable(x):
            blobs.append(x)
        elif position in sharing and like is not None:
            blobs.append(_adapted(net, x, like))
        else:
            peers = [operands[i] for i in sharing] if position in sharing else [x]
            allowed = schema.inputs.at(position).dtypes or schema.dtypes
            blobs.append(promotion.converted(net, x, _chosen_dtype(net, peers, operands, allowed)))
    return as_names(blobs), args


def _is_adaptable(operand: Any) -> bool:
    """Whether the operator may choose its dtype, as it may for a number, an array or a weak blob."""
    if isinstance(operand, Symbol):
        return operand.is_weak
    return not is_name(operand)


def _adapted(net: Builder, x: Any, like: Any) -> Any:
    """x in the dtype of `like`."""
    dtype = promotion.dtype_of(net, like)
    if dtype is None:
        return promotion.converted_like(net, x, like)
    if isinstance(x, Symbol) and not is_float(dtype) and not isinstance(x, FreeSize):
        return x  # a cast could lose its values
    return promotion.converted(net, x, dtype)


def _chosen_dtype(net: Builder, peers: list[Any], operands: list[Any], allowed: Collection[str] | None) -> DType:
    """The dtype for `peers`: inputs that must agree, and that are all adaptable.

    If they are floats, they take the dtype of the first fixed float among all the `operands`.
    """
    dtype = promotion.common_dtype(net, peers)
    assert dtype is not None
    fixed = (promotion.dtype_of(net, x) for x in operands if not _is_adaptable(x))
    fixed_float = next((each for each in fixed if each is not None and is_float(each)), None)
    if is_float(dtype):
        if fixed_float is not None:
            dtype = fixed_float
        elif not any(isinstance(x, np.ndarray) for x in peers):
            dtype = net.usual_float
        if any(isinstance(x, Symbol) for x in peers):
            return dtype  # if that is not allowed the operator says so, where a cast would cut off fractions
    if allowed is None or is_among(dtype, allowed):
        return dtype
    if fixed_float is not None and is_among(fixed_float, allowed):
        return fixed_float
    return np.dtype(next(iter(allowed)))


def _with_free_sizes_as_inputs(
    schema: OpSchema, inputs: list[Any], args: Mapping[str, Any]
) -> tuple[list[Any], Mapping[str, Any]]:
    """Arguments are fixed data, so those that hold a free size go to the inputs that stand for them."""
    ports = [port for port in list(schema.inputs.values())[len(inputs) :] if port.stands_for in args]
    values = [args[str(port.stands_for)] for port in ports]
    if not any(isinstance(each, Symbol | Size) for value in values for each in as_list(value)):
        return inputs, args
    moved = {port.stands_for for port in ports}
    flags = {port.sizes_if: True for port in ports if port.sizes_if}
    return inputs + values, {name: value for name, value in args.items() if name not in moved} | flags
