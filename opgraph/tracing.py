"""Looking at operators without running them: the specs around each, and the primitives behind it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from opgraph.kernels.known import NotYetKnown, value_of
from opgraph.kernels.lazy import Tensor, constant
from opgraph.schema import REFERENCE, Array, OperatorDef, OpSchema, TensorSpec
from opgraph.schema.inference import advance


class Annotated(NamedTuple):
    """An operator with the specs of its blobs, each of which is None if it is unknown."""

    op: OperatorDef
    inputs: list[TensorSpec | None]
    outputs: list[TensorSpec | None]


def annotate(ops: Iterable[OperatorDef], incoming: Mapping[str, TensorSpec]) -> Iterator[Annotated]:
    """Unlike `net.infer`, this tells the values of a reused name apart."""
    specs = dict(incoming)
    for index, op in enumerate(ops):
        inputs = [specs.get(blob) for blob in op.inputs]
        with op.blamed(index):
            advance(op, specs)
        yield Annotated(op, inputs, [specs.get(blob) for blob in op.outputs])


class Trace(NamedTuple):
    inputs: list[Tensor]
    outputs: list[Tensor]


def has_lowering(schema: OpSchema) -> bool:
    kernel = schema.kernels.get(("cpu", REFERENCE))
    return kernel is not None and kernel.is_lowering


def trace(schema: OpSchema, args: Any, specs: Sequence[TensorSpec], outputs: int) -> Trace:
    """Lowers an operator for inputs of known sizes. Raises NotYetKnown if it needs contents that a spec lacks."""
    inputs = [_stand_in(spec) for spec in specs]
    key = {"key": _stand_in(TensorSpec((), "uint64"))} if schema.is_random else {}
    return Trace(inputs, schema.apply(_lowering(schema), args, inputs, outputs, **key)[:outputs])


def evaluate(schema: OpSchema, args: Any, specs: Sequence[TensorSpec], outputs: int) -> list[Array]:
    """The results for specs that all have contents. Nothing is compiled, so it suits small tensors."""
    inputs = [constant(spec.value) for spec in specs]
    return [value_of(y) for y in schema.apply(_lowering(schema), args, inputs, outputs)]


def _lowering(schema: OpSchema) -> Callable[..., Any]:
    return schema.kernels["cpu", REFERENCE].function


def _stand_in(spec: TensorSpec) -> Tensor:
    def contents() -> Array:
        if spec.value is None:
            raise NotYetKnown
        return spec.value

    return Tensor("input", [], spec.shape, spec.dtype, None, contents)
