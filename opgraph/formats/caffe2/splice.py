"""Builds our operators for one of Caffe2's that holds nets, and splices them into the net around it."""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, TypeAlias

from opgraph.errors import FormatError
from opgraph.formats.caffe2.messages import value_of
from opgraph.formats.caffe2.nesting import nets_of
from opgraph.formats.protos import Message
from opgraph.gradients.backward import with_blobs_renamed
from opgraph.net import Net
from opgraph.schema import OperatorDef
from opgraph.schema.names import Names
from opgraph.tensor_code import Blob
from opgraph.tensor_code.builder import as_list

Translate: TypeAlias = Callable[[Sequence[Message], Collection[str]], list[OperatorDef]]
"""Gives our operators for those of a net. It also takes the blobs that are read after that net."""
Scope: TypeAlias = MutableMapping[str, Blob]
"""What each name of the file stands for at some point."""


def written_by(ops: Iterable[OperatorDef]) -> list[str]:
    """In the order of their first writes."""
    return list(dict.fromkeys(blob for op in ops for blob in op.outputs))


class _Outside(dict[str, Blob]):
    """Placeholders for the blobs of the enclosing net, made as they are asked for."""

    def __init__(self, net: Net) -> None:
        self._net = net

    def __missing__(self, name: str) -> Blob:
        return self.setdefault(name, self._net.fresh_blob("outside"))


class Splice:
    """A scratch net for one operator of a file. It knows no shapes, since the files give none."""

    def __init__(self, message: Message, names: Names, live: Collection[str], translate: Translate) -> None:
        self.message, self.names, self.translate, self.net = message, names, translate, Net()
        self.live = {*live, *message.output}
        """The blobs whose values matter after this operator. Its nets may write some that it does not list."""
        self.outside: Scope = _Outside(self.net)

    def net_named(self, name: str, *, optional: bool = False) -> Sequence[Message]:
        nets = nets_of(self.message)
        if name not in nets and not (optional and all(arg.name != name for arg in self.message.arg)):
            raise FormatError(f"it needs a net as its argument `{name}`")
        return nets[name].op if name in nets else []

    def listed(self, name: str, kind: type) -> list[Any]:
        """An argument's values, or none if it is left out."""
        values = [value for arg in self.message.arg if arg.name == name for value in as_list(value_of(arg))]
        if not all(isinstance(value, kind) for value in values):
            raise FormatError(f"its argument `{name}` must be of type {kind.__name__}, but is {values}")
        return values

    def rows(self, **kinds: type) -> list[tuple[Any, ...]]:
        """The values of several arguments of one length, zipped. Each keyword names one, and gives its type."""
        columns = [self.listed(name, kind) for name, kind in kinds.items()]
        if len(set(map(len, columns))) > 1:
            raise FormatError(f"its arguments {list(kinds)} must have one length")
        return list(zip(*columns, strict=True))

    def run(self, ops: Sequence[OperatorDef], bound: Mapping[str, Blob]) -> Scope:
        """Adds the operators, which read `bound` or else the enclosing net's blobs."""
        scope = ChainMap(dict(bound), self.outside)
        for op in ops:
            inputs = [scope[blob] for blob in op.inputs]
            results = self.net.append(op.type, inputs, len(op.outputs), op.args, name=op.name)
            scope.update(zip(op.outputs, as_list(results), strict=False))
        return scope

    def finish(self, results: Mapping[str, Blob]) -> list[OperatorDef]:
        """The operators for the enclosing net, in which they write `results`."""
        names = {blob: self.names.fresh(blob.partition("@")[0]) for blob in written_by(self.net.ops)}
        names |= {str(blob): name for name, blob in self.outside.items()}
        ops = [with_blobs_renamed(op, names) for op in self.net.ops]
        copies = [OperatorDef(type="Copy", inputs=(names[str(x)],), outputs=(name,)) for name, x in results.items()]
        return ops + copies


def picked(blobs: Sequence[str], index: int) -> str:
    """The blob that an argument gives by its position."""
    if not 0 <= index < len(blobs):
        raise FormatError(f"an argument refers to its blob {index}, but it has {len(blobs)}")
    return blobs[index]
