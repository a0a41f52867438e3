"""Shape inference over a list of operators."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from opgraph.dims import Dim, known, shapes_differ
from opgraph.errors import ShapeError
from opgraph.schema.definitions import OperatorDef
from opgraph.schema.registry import registry
from opgraph.schema.tensor_spec import TensorSpec


def infer_outputs(op: OperatorDef, specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    """The specs of the blobs that `op` writes, given those of the blobs that it reads."""
    schema = registry[op.type]
    inputs = [replace(specs[blob], blob=blob) for blob in op.inputs]
    outputs = schema.infer(schema.parse_args(op.args), inputs, len(op.outputs))
    return dict(zip(op.outputs, outputs, strict=False))


def advance(op: OperatorDef, specs: dict[str, TensorSpec]) -> None:
    """Updates `specs` with what `op` writes. If an input's spec is unknown, so are those of the outputs."""
    if registry[op.type].shape_rule and all(blob in specs for blob in op.inputs):
        specs.update(infer_outputs(op, specs))
    else:
        for blob in op.outputs:
            specs.pop(blob, None)


def infer_where_known(ops: Iterable[OperatorDef], specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    inferred = dict(specs)
    for index, op in enumerate(ops):
        with op.blamed(index):
            advance(op, inferred)
    return inferred


def check_declared(given: Mapping[str, TensorSpec], declared: Mapping[str, TensorSpec]) -> None:
    """Checks shapes against their declarations. A free dimension has one size throughout."""
    sizes: dict[Dim, tuple[Dim, str]] = {}
    for blob, spec in given.items():
        if blob not in declared:
            continue
        if shapes_differ(spec.shape, declared[blob].shape):
            problem = f"{blob!r} has shape {spec.shape}, but is declared with shape {declared[blob].shape}"
            is_only_the_batch = spec.ndim == declared[blob].ndim > 1 and spec.shape[1:] == declared[blob].shape[1:]
            advice = ". To let a size change, declare it as a string, or in `from_torch`'s `dynamic_shapes`"
            raise ShapeError(problem + advice if is_only_the_batch else problem)
        for size, name in zip(spec.shape, declared[blob].shape, strict=True):
            if known(size) and not known(name):
                earlier, other = sizes.setdefault(name, (size, blob))
                if size != earlier:
                    raise ShapeError(f"dimension {name!r} is {earlier} in {other!r}, but {size} in {blob!r}")


def annotate(
    ops: Iterable[OperatorDef], incoming: Mapping[str, TensorSpec]
) -> Iterator[tuple[OperatorDef, list[TensorSpec | None], list[TensorSpec | None]]]:
    """Each operator with the specs that its inputs and outputs have at that point, or None where one is unknown."""
    specs = dict(incoming)
    for index, op in enumerate(ops):
        inputs = [specs.get(blob) for blob in op.inputs]
        with op.blamed(index):
            advance(op, specs)
        yield op, inputs, [specs.get(blob) for blob in op.outputs]
