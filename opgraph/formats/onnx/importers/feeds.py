"""The specs of a model's inputs, from what the file declares and the shapes that the user gives."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from opgraph.errors import UnknownNameError, suggest
from opgraph.formats.onnx.importers import tensors
from opgraph.formats.onnx.importers.node import require
from opgraph.net import given_shapes
from opgraph.schema import NetDef, TensorSpec
from opgraph.schema.inference import check_declared

# What exporters call a dimension that they have no name for. Two of these need not be equal.
_ANONYMOUS = ("", "?", "None", "-1")


def specs_of(inputs: Sequence[onnx.ValueInfoProto], shapes: Mapping[str, Any]) -> dict[str, TensorSpec]:
    """`shapes` may fix or rename free dimensions, and supply a shape that is missing. The dtypes stay the file's."""
    names = [value.name for value in inputs]
    for name in shapes:
        if name not in names:
            raise UnknownNameError(f"the model has no input {name!r}.{suggest(str(name), names)}")
    given = given_shapes.incoming_specs(NetDef(name="inputs"), shapes)
    declared = {value.name: _declared(value, given.get(value.name)) for value in inputs}
    check_declared(given, declared)
    specs = declared | {name: declared[name].with_shape(spec.shape) for name, spec in given.items()}
    for name, spec in specs.items():
        tensors.check_size(spec, f"input {name!r}")
    return specs


def _declared(value: onnx.ValueInfoProto, given: TensorSpec | None) -> TensorSpec:
    require(value.name, "an input has no name")
    subject, tensor, kind = f"input {value.name!r}", value.type.tensor_type, value.type.WhichOneof("value")
    require(kind == "tensor_type", f"{subject} is not a dense tensor, but has {kind or 'no type'}")
    dtype = tensors.dtype_of(tensor.elem_type, subject)
    if given is not None and not tensor.HasField("shape"):
        return TensorSpec(given.shape, dtype)
    require(tensor.HasField("shape"), f"{subject} does not declare how many axes it has; give its shape in `shapes`")
    return TensorSpec([_size(dim, f"{value.name}[{axis}]") for axis, dim in enumerate(tensor.shape.dim)], dtype)


def _size(dim: onnx.TensorShapeProto.Dimension, fallback: str) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return fallback if dim.dim_param in _ANONYMOUS else dim.dim_param
