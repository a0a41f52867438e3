"""What the declarations imply about the values around a backward pass."""

from opgraph.schema import NetDef, OperatorDef, TensorSpec
from opgraph.schema.assignment import SingleAssignment, Value
from opgraph.schema.inference import advance


class Specs:
    """The specs of the forward values, and of the blobs that makers have emitted so far."""

    def __init__(self, net: NetDef, values: SingleAssignment) -> None:
        self._values = values
        self._blobs = net.declared
        self.of_value = {Value(blob, 0): spec for blob, spec in self._blobs.items()}
        for index, op in enumerate(net.ops):
            with op.blamed(index):
                advance(op, self._blobs)
            self.of_value.update((y, self._blobs[y.blob]) for y in values.writes[index] if y.blob in self._blobs)
        self._pending: list[OperatorDef] = []

    def name(self, blob: str, value: Value) -> None:
        """Notes that `blob` has the spec of `value`."""
        if value in self.of_value:
            self._blobs.setdefault(blob, self.of_value[value])

    def add_outputs(self, index: int, op: OperatorDef) -> None:
        """Notes the bookkeeping outputs that the forward operator at `index` has gained."""
        reads = self._values.reads[index]
        specs = {x.blob: self.of_value[x] for x in reads if x in self.of_value}
        advance(op, specs)
        added = op.outputs[len(self._values.writes[index]) :]
        self._blobs.update((blob, specs[blob]) for blob in added if blob in specs)

    def emitted(self, op: OperatorDef) -> None:
        self._pending.append(op)  # it is inferred only on demand, as most makers never ask for a shape

    def of_blob(self, blob: str) -> TensorSpec | None:
        while self._pending:
            op = self._pending.pop(0)
            with op.blamed():
                advance(op, self._blobs)
        return self._blobs.get(blob)
