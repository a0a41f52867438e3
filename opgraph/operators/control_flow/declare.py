"""What loops and branches share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from opgraph.dims import shapes_differ
from opgraph.ir import Tensor
from opgraph.operators.declare import Operator, require
from opgraph.schema import OperatorDef, Port, SubNet, TensorSpec, registry, subnets
from opgraph.schema.ports import Ports

LowerNet: TypeAlias = Callable[[SubNet, Sequence[Tensor]], tuple[list[Tensor], list[Tensor]]]
"""What the compiler gives a lowering. It lowers a sub-net on these inputs, and gives its outputs and its checks."""


class ControlFlow(Operator):
    def validate(self, op: OperatorDef) -> OperatorDef:
        """Its sub-nets stay objects, since plain data would lose the source lines that messages name."""
        parsed = self.parse_args(op.args)
        nets = {name: subnets.validated(value) for name, value in parsed if isinstance(value, SubNet)}
        self.inputs.check_count("inputs", op.inputs)
        require(len(set(op.outputs)) == len(op.outputs), f"two outputs have one name: {list(op.outputs)}")
        return op.model_copy(update={"args": parsed.model_dump(exclude_unset=True, exclude=set(nets)) | nets})


def declare(name: str, doc: str, inputs: dict[str, Any], outputs: str, **options: Any) -> Operator:
    ports: dict[str, Any] = {"inputs": Ports(inputs), "outputs": Ports({"y": Port(outputs, variadic=True)})}
    registry.add(schema := ControlFlow(name=name, doc=doc, family="control", holds_nets=True, **ports, **options))
    return schema


def check_carries(first: Sequence[TensorSpec], following: Sequence[TensorSpec], names: Sequence[str | None]) -> None:
    """Checks that the body keeps each carry's shape and dtype."""
    for position, (old, new, name) in enumerate(zip(first, following, names, strict=False)):
        before, after = old.bare(), new.bare()
        require(
            before.dtype == after.dtype and not shapes_differ(before.shape, after.shape),
            f"carry {position}, {name!r}, begins as {before}, but the body makes it {after}",
        )
