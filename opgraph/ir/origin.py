"""Which operator a node came from, for messages and for `explain`."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from opgraph.errors import blaming


@dataclass(frozen=True, eq=False)
class Origin:
    label: str
    """Such as `FC 'fc2'`."""
    title: str
    """The same with its place in the net and in the user's code."""
    engine: str = ""
    on_host: bool = False
    """Whether its kernel takes NumPy arrays, whatever the device."""
    blobs: Mapping[str, str] = field(default_factory=dict)
    """The blob at each input port."""
    remarks: tuple[str, ...] = ()

    def blamed(self) -> AbstractContextManager[None]:
        return blaming(lambda: self.title)

    @contextmanager
    def building(self) -> Iterator[None]:
        """The nodes that are made inside come from this origin."""
        token = CURRENT.set(self)
        try:
            yield
        finally:
            CURRENT.reset(token)


NOWHERE = Origin("Copy", "Copy")
"""The origin of nodes that no operator made. The only work that those need is a copy."""
CURRENT = ContextVar("origin", default=NOWHERE)
