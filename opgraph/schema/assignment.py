"""The single-assignment view of a list of operators: every write is a new value."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opgraph.errors import UnknownNameError, suggest
from opgraph.schema.definitions import NetDef, OperatorDef, used_blobs
from opgraph.schema.registry import registry


class Value(NamedTuple):
    blob: str
    version: int
    """How many times the blob has been written. 0 is the value that came in."""


class SingleAssignment:
    """The values that each operator reads and writes."""

    def __init__(self, ops: Sequence[OperatorDef]) -> None:
        self.reads: list[list[Value]] = []
        self.writes: list[list[Value]] = []
        self.writer: dict[Value, int] = {}
        self._versions: Counter[str] = Counter()
        for index, op in enumerate(ops):
            self.reads.append([self.last(blob) for blob in op.inputs])
            self.writes.append([self._write(index, blob) for blob in op.outputs])
        self.incoming = {value.blob: value for reads in self.reads for value in reads if not value.version}

    def last(self, blob: str) -> Value:
        """The value that a blob holds in the end."""
        return Value(blob, self._versions[blob])

    def _write(self, index: int, blob: str) -> Value:
        self._versions[blob] += 1
        self.writer[self.last(blob)] = index
        return self.last(blob)


def check_has_blobs(net: NetDef, blobs: Iterable[str]) -> None:
    present = {*net.declared, *used_blobs(net.ops)}
    for blob in blobs:
        if blob not in present:
            raise UnknownNameError(f"net {net.name!r} has no blob {blob!r}.{suggest(blob, present)}")


def needed_ops(ops: Sequence[OperatorDef], blobs: Iterable[str]) -> dict[int, OperatorDef]:
    """The operators that the last values of these blobs depend on, by index, in order."""
    live, needed = set(blobs), {}
    for index in reversed(range(len(ops))):
        op = ops[index]
        if live.isdisjoint(op.outputs):
            continue
        simpler = registry[op.type].first_output_alone
        if simpler and live.isdisjoint(op.outputs[1:]):
            op = simpler(op)
        needed[index] = op
        live.difference_update(op.outputs)
        live.update(op.inputs)
    return dict(reversed(needed.items()))
