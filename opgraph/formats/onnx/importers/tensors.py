"""ONNX's tensors and tensor types, as arrays and specs."""

import math
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from opgraph.compiler.lowering import MOST_BYTES
from opgraph.dims import known
from opgraph.dtypes import DTYPES, Array, DType
from opgraph.errors import FormatError
from opgraph.schema import TensorSpec, arrays

_DTYPES: dict[int, DType] = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)): np.dtype(name) for name in DTYPES}
_MOST_AXES = 32


def dtype_of(code: int, subject: str) -> DType:
    if code not in _DTYPES:
        name = onnx.TensorProto.DataType.Name(code).lower() if code in onnx.TensorProto.DataType.values() else code
        raise FormatError(f"{subject} has the dtype {name}, which is not one of {', '.join(DTYPES)}")
    return _DTYPES[code]


def check_size(spec: TensorSpec, subject: str) -> None:
    size = math.prod(max(size, 1) for size in spec.shape if known(size)) * spec.dtype.itemsize
    if size > MOST_BYTES or spec.ndim > _MOST_AXES:
        raise FormatError(f"{subject} is {spec}, past the limit of {MOST_BYTES >> 40} TiB and {_MOST_AXES} axes")


def type_of(spec: TensorSpec) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(spec.dtype), spec.shape)


def array_of(tensor: onnx.TensorProto, folder: Path) -> Array:
    """Memory is taken for the data that the file holds, never for what it only declares."""
    spec = _spec_of(tensor)
    if onnx.external_data_helper.uses_external_data(tensor):
        return _external(tensor, spec, folder)
    try:
        return onnx.numpy_helper.to_array(tensor)
    except ValueError as error:
        raise _misfit(tensor, spec, error) from None


def read(tensor: onnx.TensorProto, file: BinaryIO, start: int, stop: int) -> Array:
    """The tensor's array, from these bytes of a file."""
    spec = _spec_of(tensor)
    if stop - start != spec.size * spec.dtype.itemsize:
        raise _misfit(tensor, spec, f"it has {stop - start} bytes")
    file.seek(start)
    stored = np.fromfile(file, spec.dtype.newbyteorder("<"), spec.size)
    return arrays.sealed(stored.astype(spec.dtype, copy=False).reshape(spec.shape))


def _spec_of(tensor: onnx.TensorProto) -> TensorSpec:
    subject = f"tensor {tensor.name!r}"
    if min(tensor.dims, default=0) < 0:
        raise FormatError(f"{subject} has a negative size in its shape, {list(tensor.dims)}")
    spec = TensorSpec(tensor.dims, dtype_of(tensor.data_type, subject))
    check_size(spec, subject)
    return spec


def _misfit(tensor: onnx.TensorProto, spec: TensorSpec, reason: object) -> FormatError:
    return FormatError(f"tensor {tensor.name!r} is declared as {spec}, which its data does not fit: {reason}")


def _external(tensor: onnx.TensorProto, spec: TensorSpec, folder: Path) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, needed = entries.get("location", ""), spec.size * spec.dtype.itemsize
    subject = f"the external data of tensor {tensor.name!r}, {location!r},"
    try:
        path = (folder / location).resolve()
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", needed))
    except (ValueError, RuntimeError) as error:  # a loop of links is a RuntimeError
        raise FormatError(f"{subject} is described wrongly: {error}") from None
    if not path.is_relative_to(folder.resolve()):
        raise FormatError(f"{subject} lies outside the model's folder")
    if not path.is_file():
        raise FormatError(f"{subject} is missing")
    if length != needed or not 0 <= offset <= path.stat().st_size - needed:
        raise FormatError(f"{subject} does not hold the {needed} bytes of {spec} at offset {offset}")
    with path.open("rb") as file:
        return read(tensor, file, offset, offset + needed)
