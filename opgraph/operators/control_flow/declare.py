"""What loops and branches share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from opgraph.dims import shapes_differ
from opgraph.ir import Tensor
from opgraph.operators.declare import Operator, require
from opgraph.schema import OperatorDef, Port, SubNet, TensorSpec, registry, subnets
from opgraph.schema.ports import Ports

LowerNet: TypeAlias = Callable[[SubNet, Sequence[Tensor]], tuple[list[Tensor], list[Tensor]]]
"""The compiler's: a sub-net's outputs from its inputs, and its checks."""


class ControlFlow(Operator):
    def validate(self, op: OperatorDef) -> OperatorDef:
        """Its sub-nets stay objects, which keep the lines that added their operators."""
        parsed = self.parse_args(op.args)
        nets = {name: subnets.validated(value) for name, value in parsed if isinstance(value, SubNet)}
        self.inputs.check_count("inputs", op.inputs)
        require(len(set(op.outputs)) == len(op.outputs), f"two outputs have one name: {list(op.outputs)}")
        return op.model_copy(update={"args": parsed.model_dump(exclude_unset=True, exclude=set(nets)) | nets})


def declare(name: str, doc: str, inputs: dict[str, Any], outputs: str, **options: Any) -> Operator:
    ports: dict[str, Any] = {"inputs": Ports(inputs), "outputs": Ports({"y": Port(outputs, variadic=True)})}
    registry.add(schema := ControlFlow(name=name, doc=doc, family="control", holds_nets=True, **ports, **options))
    return schema


def varying(spec: TensorSpec) -> TensorSpec:
    """Without its first contents, which no shape in a body may depend on."""
    return spec.with_shape(spec.shape)


def check_carries(first: Sequence[Any], following: Sequence[Any], names: Sequence[str | None]) -> None:
    for position, (old, new, name) in enumerate(zip(first, following, names, strict=False)):
        before, after = (TensorSpec(x.shape, x.dtype) for x in (old, new))
        require(
            before.dtype == after.dtype and not shapes_differ(before.shape, after.shape),
            f"carry {position}, {name!r}, begins as {before}, but the body makes it {after}",
        )
