"""Showing names that came from a file."""


def printable(text: str) -> str:
    """`text` with Python's escapes for what a terminal or a parser would obey, line breaks included."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
