"""Nets and names as text, which stays text even if it came from a file."""

from collections.abc import Sequence

from opgraph.schema import NetDef

_MOST_LISTED = 8


def printable(text: str) -> str:
    """`text` with Python's escapes for what a terminal or a parser would obey, line breaks included."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def listing(names: Sequence[str]) -> str:
    """The first few names, in quotes, for a message."""
    hidden = len(names) - _MOST_LISTED
    listed = ", ".join(map(repr, names[:_MOST_LISTED]))
    return f"{listed} and {hidden} more" if hidden > 0 else listed


def of_net(net: NetDef) -> str:
    kinds = {"input": net.inputs, "param": net.params, "state": net.states}
    lines = [f"{kind} {name}: {spec}" for kind, specs in kinds.items() for name, spec in specs.items()]
    lines += [f"multipliers {name}: lr={each.lr:g}, decay={each.decay:g}" for name, each in net.multipliers.items()]
    lines += [f"{index:>3}  {op}" for index, op in enumerate(net.ops)]
    lines += [f"output {name}" for name in net.outputs]
    return "\n  ".join(map(printable, [f"net {net.name}", *lines]))
