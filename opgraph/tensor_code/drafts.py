"""Writing a sub-net in tensor code, without shapes."""

from collections.abc import Iterable, Sequence
from typing import Any

from opgraph.schema import OperatorDef, SubNet, TensorSpec, registry
from opgraph.schema.names import Names
from opgraph.tensor_code.blob import Blob
from opgraph.tensor_code.builder import Builder, as_list, as_names
from opgraph.tensor_code.inputs import Inputs, as_inputs


class Draft(Builder):
    """A sub-net under construction. None of its new blobs gets a name that is `taken`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.ops: list[OperatorDef] = []
        self._names = Names(taken)

    def fresh(self, count: int, stem: str = "input") -> list[Blob]:
        return [Blob(self._names.fresh(stem), self) for _ in range(count)]

    def spec(self, blob: str) -> TensorSpec | None:
        return None

    def add(self, type: str, inputs: Inputs = (), outputs: int | None = None, **args: Any) -> Any:
        schema = registry[type]
        sources, remaining = as_inputs(self, schema, inputs, args)
        count = outputs or schema.default_output_count(schema.parse_args(remaining), [None] * len(sources))
        results = self.fresh(count, type)
        self.ops.append(OperatorDef(type=type, inputs=sources, outputs=as_names(results), args=dict(remaining)))
        return results[0] if count == 1 else tuple(results)

    def finish(self, inputs: Sequence[str], outputs: Sequence[str], key: str | None = None) -> SubNet:
        return SubNet(inputs=as_names(inputs), ops=tuple(self.ops), outputs=as_names(outputs), key=key)


def inline(builder: Builder, net: SubNet, inputs: Sequence[str]) -> list[Any]:
    """Adds a sub-net's operators, none of which may be random, and gives its outputs."""
    blobs: dict[str, Any] = dict(zip(net.inputs, inputs, strict=True))
    for op in net.ops:
        results = builder.add(op.type, [blobs[blob] for blob in op.inputs], len(op.outputs), **op.args)
        blobs.update(zip(op.outputs, as_list(results), strict=True))
    return [blobs[blob] for blob in net.outputs]
