"""Caffe2's Alias gives a tensor a second name, so a change in place shows under both. Here it is a Copy."""

from collections.abc import Collection, Sequence

from opgraph.formats.caffe2 import nesting
from opgraph.formats.caffe2.messages import as_written
from opgraph.formats.protos import Message
from opgraph.schema import OperatorDef


class Aliases:
    """Follows which names share a tensor, through the operators of one net. `live` are read after that net."""

    def __init__(self, messages: Sequence[Message], live: Collection[str]) -> None:
        self._messages, self._live = messages, live
        self._names_of: dict[str, set[str]] = {}

    def copies_after(self, index: int) -> list[OperatorDef]:
        """Copies that bring this operator's changes to the other names, where those are read again."""
        message, copies = self._messages[index], []
        for blob in self._names_of.keys() & set(message.output):
            if blob not in message.input:
                self._names_of.pop(blob).remove(blob)
                continue
            needed = nesting.live_before(self._messages[index + 1 :], self._live)
            role = as_written(message).role
            others = sorted(self._names_of[blob].intersection(needed) - {blob})
            copies += [OperatorDef(type="Copy", inputs=(blob,), outputs=(other,), role=role) for other in others]
        if message.type == "Alias":
            (source,), (alias,) = message.input, message.output
            self._names_of[alias] = self._names_of.setdefault(source, {source})
            self._names_of[alias].add(alias)
        return copies
