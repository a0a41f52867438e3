"""Checks that the readers of several formats share."""

import contextlib
import math
from collections.abc import Collection, Iterable, Iterator, Sequence

from opgraph.errors import Error, FormatError

MOST_ELEMENTS = 2**31 - 1  # Caffe's own limit for a blob


@contextlib.contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Turns any `Error` raised inside into a `FormatError` that begins with the file or layer at fault."""
    try:
        yield
    except Error as error:
        raise FormatError(f"{subject}: {error}") from None


def check_size(what: str, shape: Sequence[int | str]) -> None:
    sizes = [size for size in shape if not isinstance(size, str)]
    if min(sizes, default=0) < 0 or math.prod(max(size, 1) for size in sizes) > MOST_ELEMENTS:
        raise FormatError(f"{what} has the absurd shape {tuple(shape)}: a blob holds 0 to {MOST_ELEMENTS} elements")


def check_inputs(shaped: Iterable[str], inputs: Collection[str]) -> None:
    """Refuses a name in `shapes` that is no input."""
    for name in shaped:
        if name not in inputs:
            raise FormatError(f"`shapes` names {name!r}, but the net's inputs are {list(inputs)}")
