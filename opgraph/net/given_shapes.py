"""Shape inference that starts from what a user gives: shapes, specs or arrays, by name."""

from collections.abc import Mapping
from typing import Any

from opgraph.errors import UnknownNameError, suggest
from opgraph.schema import NetDef, OperatorDef, TensorSpec, arrays, incoming_blobs, registry, used_blobs
from opgraph.schema.inference import check_declared, infer_where_known


def infer(net: NetDef, shapes: Mapping[str, Any]) -> dict[str, TensorSpec]:
    specs = incoming_specs(net, shapes)
    filled = infer_where_known(net.init.ops, specs) if net.init else {}
    for blob in incoming_blobs(net.ops):
        if blob not in specs and blob not in filled:
            index, reader = next(pair for pair in enumerate(net.ops) if blob in pair[1].inputs)
            if (sizes := _usual_sizes(reader, blob)) is None:
                problem = f"the shape of {blob!r} is unknown: declare it, or give it in `shapes`"
                raise UnknownNameError(f"{reader.describe(index)}: {problem}")
            specs[blob] = TensorSpec([size or f"{blob}_{axis}" for axis, size in enumerate(sizes)])
    return infer_where_known(net.ops, filled | specs)


def _usual_sizes(reader: OperatorDef, blob: str) -> list[int | None] | None:
    """A weight's shape, as far as the operator tells it, for a Caffe2 net without weights. None is a free size."""
    match reader.type, registry[reader.type].inputs.name_at(reader.inputs.index(blob)):
        case "Conv" | "ConvTranspose", "w" if kernel := reader.args.get("kernels") or reader.args.get("kernel"):
            window = list(kernel) if isinstance(kernel, list | tuple) else [kernel] * 2
            return [None, *window, None] if reader.args.get("order") == "NHWC" else [None, None, *window]
        case ("FC", "w") | (_, "anchors"):
            return [None, None]
        case ("Conv" | "ConvTranspose" | "FC", "b") | (_, "scale" | "bias" | "mean" | "var"):
            return [None]
    return None


def incoming_specs(net: NetDef, shapes: Mapping[str, Any]) -> dict[str, TensorSpec]:
    declared = net.declared
    blobs = {*declared, *net.pruned_inputs, *used_blobs(net.ops)}
    unshaped = {*declared, *incoming_blobs(net.ops)}.difference(shapes)
    for blob in shapes:
        if blob not in blobs and (hint := suggest(blob, unshaped)):
            raise UnknownNameError(f"net {net.name!r} has no input {blob!r}.{hint}")
    given = {blob: _as_spec(blob, value, declared.get(blob)) for blob, value in shapes.items()}
    check_declared(given, declared)
    return declared | given


def _as_spec(blob: str, given: Any, declared: TensorSpec | None) -> TensorSpec:
    if isinstance(given, TensorSpec):
        return given
    if isinstance(given, tuple | list):
        return TensorSpec(given, declared.dtype if declared else "float32")
    return TensorSpec.of(arrays.clean(blob, given, declared.dtype if declared else None))
