"""What a converter sees of one ONNX node, and the table of converters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx

from opgraph.dims import Shape, known
from opgraph.dtypes import Array, DType
from opgraph.errors import FormatError
from opgraph.formats.onnx.importers import tensors
from opgraph.formats.onnx.importers.builder import Builder
from opgraph.operators.shapes import axis_of, listed
from opgraph.schema import TensorSpec

Operand: TypeAlias = str | float | list[int] | Array
"""A blob; a number, which takes the dtype of the last blob beside it; a vector of int64; or an array."""

TO_THE_END = np.iinfo(np.int64).max


@dataclass
class Node:
    """It notes which attributes the converter reads. Any other is refused, unless it has its default value."""

    builder: Builder
    folder: Path
    schema: onnx.defs.OpSchema
    attributes: Mapping[str, onnx.AttributeProto]
    inputs: Sequence[str]
    """Blobs. An empty name stands for an optional input that is left out."""
    output_count: int
    _read: set[str] = field(default_factory=set)

    @property
    def version(self) -> int:
        """The opset that last changed this operator."""
        return self.schema.since_version

    @property
    def x(self) -> str:
        return self.inputs[0]

    def input(self, position: int) -> str:
        return self.inputs[position] if position < len(self.inputs) else ""

    def __getitem__(self, name: str) -> Any:
        """An attribute, or else ONNX's default for it, or else None."""
        self._read.add(name)
        return self._decoded(self.attributes[name]) if name in self.attributes else self._default(name)

    def ignore(self, *names: str) -> None:
        """For attributes that cannot change the result."""
        self._read.update(names)

    def choice(self, name: str, *allowed: Any) -> Any:
        require(self[name] in allowed, f"{name}={self[name]!r} is not supported")
        return self[name]

    def check_all_read(self) -> None:
        for name in sorted(self.attributes.keys() - self._read):
            require(self.attributes[name].type != onnx.AttributeProto.TENSOR, f"attribute {name} is not supported")
            self.choice(name, self._default(name))

    def argument(self, name: str, position: int) -> str:
        """A blob of integers that are an attribute in older opsets and an input in newer ones. Empty if left out."""
        return self.input(position) if self[name] is None else self.constant(self[name], np.int64)

    def integers(self, blob: str) -> list[int] | None:
        """The contents, if they are known now."""
        value = self.builder.fixed(blob)
        return None if value is None else list(value.reshape(-1).tolist())

    def setting(self, blob: str, role: str) -> Array:
        """The contents of an input that must be known now."""
        value = self.builder.contents(blob)
        if value is None:
            raise FormatError(f"{role} must be constant, but {blob!r} is computed or fed")
        return value

    def spec(self, blob: str) -> TensorSpec:
        return replace(self.builder.specs[blob], blob=blob)

    def shape(self, blob: str) -> Shape:
        return self.builder.specs[blob].shape

    def ndim(self, blob: str) -> int:
        return len(self.shape(blob))

    def dtype(self, blob: str) -> DType:
        return self.builder.specs[blob].dtype

    def axis(self, blob: str, axis: int) -> int:
        """Counted from 0."""
        return axis_of(self.spec(blob), axis)

    def length(self, vector: str) -> int:
        """How many sizes or axes a vector holds."""
        return len(listed(self.spec(vector)))

    def constant(self, value: Any, dtype: Any = None) -> str:
        return self.builder.constant(np.asarray(value, dtype))

    def op(self, type: str, *operands: Operand, **args: Any) -> str:
        return self.ops(type, 1, *operands, **args)[0]

    def ops(self, type: str, count: int, *operands: Operand, **args: Any) -> list[str]:
        """Emits an operator with `count` outputs. Arguments that are None are left out."""
        blobs = [operand for operand in operands if isinstance(operand, str)]

        def as_blob(operand: Operand) -> str:
            if isinstance(operand, str):
                return operand
            if isinstance(operand, int | float):
                return self.constant(operand, self.dtype(blobs[-1]))
            return self.constant(operand, np.int64 if isinstance(operand, list) else None)

        given = {name: value for name, value in args.items() if value is not None}
        return self.builder.add(type, [as_blob(operand) for operand in operands], count, given)

    def cast(self, blob: str, dtype: Any) -> str:
        return blob if self.dtype(blob) == dtype else self.op("Cast", blob, to=np.dtype(dtype).name)

    def scalar(self, blob: str) -> str:
        return self.op("Reshape", blob, shape=[]) if self.ndim(blob) else blob

    def sizes(self, blob: str, axes: Sequence[int]) -> str:
        """The sizes of these axes as a vector, which is a constant unless one of them is free."""
        sizes = [self.shape(blob)[axis] for axis in axes]
        return self.constant(sizes, np.int64) if known(*sizes) else self.op("Shape", blob, axes=list(axes))

    def reshaped(self, blob: str, sizes: str, allowzero: bool = True) -> str:
        shape = self.integers(sizes)
        operands = [blob, sizes] if shape is None else [blob]
        return self.op("Reshape", *operands, shape=shape, allowzero=allowzero)

    def cut(self, blob: str, axis: int, start: int, end: int, step: int = 1) -> str:
        return self.op("StridedSlice", blob, [start], [end], [axis], [step])

    def _default(self, name: str) -> Any:
        declared = self.schema.attributes.get(name)
        return self._decoded(declared.default_value) if declared and declared.default_value.type else None

    def _decoded(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == onnx.AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in value]
        if isinstance(value, onnx.TensorProto):
            return tensors.array_of(value, self.folder)
        return value.decode(errors="replace") if isinstance(value, bytes) else value


def require(condition: Any, message: str) -> None:
    if not condition:
        raise FormatError(message)


Converter: TypeAlias = Callable[[Node], str | Sequence[str]]
"""Emits a node's operators, and returns the blob of each output that it supports."""

CONVERTERS: dict[str, Converter] = {}
IN_FLOAT32: set[str] = set()

_C = TypeVar("_C", bound=Converter)


def converts(*op_types: str, in_float32: bool = False) -> Callable[[_C], _C]:
    """`in_float32` is for a converter whose intermediate results would overflow or lose digits in 16 bits."""

    def register(converter: _C) -> _C:
        if in_float32:
            IN_FLOAT32.update(op_types)
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register
