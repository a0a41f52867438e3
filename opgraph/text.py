"""Showing names that came from a file."""

from collections.abc import Sequence

_MOST_LISTED = 8


def printable(text: str) -> str:
    """`text` with Python's escapes for what a terminal or a parser would obey, line breaks included."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def listing(names: Sequence[str]) -> str:
    """The first few names, in quotes, for a message."""
    hidden = len(names) - _MOST_LISTED
    return ", ".join(map(repr, names[:_MOST_LISTED])) + f" and {hidden} more" * (hidden > 0)
