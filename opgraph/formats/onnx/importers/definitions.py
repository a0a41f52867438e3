"""What defines each node of a model: a converter, one of the model's functions, or one of ONNX's own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import onnx

from opgraph.errors import FormatError
from opgraph.formats.onnx.importers.node import CONVERTERS, require

OLDEST_OPSET = 7
NEWEST_OPSET = 29
"""A later opset may change what an operator means, so the converters take only those that it left alone."""

Opsets: TypeAlias = Mapping[str, int]
FunctionKey: TypeAlias = tuple[str, str, str]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    opsets = {_domain(entry.domain): entry.version for entry in owner.opset_import}
    version, newest = opsets.get("", OLDEST_OPSET), onnx.defs.onnx_opset_version()
    require(version >= OLDEST_OPSET, f"it has opset {version}, but the oldest that can be read is {OLDEST_OPSET}")
    require(version <= newest, f"it has opset {version}, but the installed onnx package knows only {newest}")
    return opsets


def function_key(node: onnx.NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def schema_of(node: onnx.NodeProto, opsets: Opsets) -> onnx.defs.OpSchema | None:
    domain = _domain(node.domain)
    try:
        return onnx.defs.get_schema(node.op_type, opsets[domain], domain)
    except (KeyError, TypeError, onnx.defs.SchemaError):  # a version past int32 is a TypeError
        return None


def has_converter(schema: onnx.defs.OpSchema) -> bool:
    return not schema.domain and schema.name in CONVERTERS and schema.since_version <= NEWEST_OPSET


def holds_graphs(schema: onnx.defs.OpSchema) -> bool:
    return not schema.domain and schema.name in ("If", "Loop", "Scan")


def _body_versions(schema: onnx.defs.OpSchema) -> list[int]:
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]  # type: ignore[attr-defined]


def standard_body(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, types: Sequence[onnx.TypeProto]
) -> onnx.FunctionProto:
    """The function by which ONNX defines this node, whose inputs have these types."""
    version = min(_body_versions(schema))
    try:
        if version in schema.function_opset_versions:  # type: ignore[attr-defined]
            body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
        else:
            body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version, node.SerializeToString(), [each.SerializeToString() for each in types]
            )
    except (ValueError, RuntimeError, onnx.shape_inference.InferenceError) as error:
        raise FormatError(f"ONNX does not define it for these inputs and attributes: {error}") from None
    require(body, "ONNX does not define it for these inputs and attributes")
    function = onnx.FunctionProto.FromString(body)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.type)
    return function


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from nested_nodes(attribute.g.node)


def check_supported(
    nodes: Iterable[onnx.NodeProto], opsets: Opsets, functions: Mapping[FunctionKey, onnx.FunctionProto]
) -> None:
    """Lists all unsupported operators in one error, so that a user does not find them one by one."""
    pending, unvisited, missing = [(nodes, opsets)], dict(functions), set()
    while pending:
        nodes, opsets = pending.pop()
        for node in nested_nodes(nodes):
            if function_key(node) in functions:
                if function := unvisited.pop(function_key(node), None):
                    pending.append((function.node, opsets_of(function)))
                continue
            schema = schema_of(node, opsets)
            if not (schema and (has_converter(schema) or holds_graphs(schema) or _body_versions(schema))):
                missing.add(f"{node.domain}.{node.op_type}" if _domain(node.domain) else node.op_type)
    require(not missing, f"it has unsupported operators: {', '.join(sorted(missing))}")
