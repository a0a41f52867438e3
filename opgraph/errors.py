"""Every error that a user can cause, and the pieces of their messages."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

_MOST_LISTED = 8
# NumPy refuses 2**63 bytes or elements by a ValueError, in these words.
_PAST_THE_ADDRESS_SPACE = ("array is too big", "Maximum allowed", "broadcast dimensions too", "iterator is too large")


class Error(Exception):
    """The base of every error that a user can cause."""


class DefinitionError(Error):
    """An operator, a net or an option is declared wrongly."""


class ShapeError(Error):
    """A tensor's shape or dtype does not fit."""


class DataError(Error):
    """A tensor holds a value that cannot be used, such as a label out of range."""


class GradientError(Error):
    """A gradient cannot be derived."""


class KernelError(Error):
    """No engine takes an operator, or a user's kernel failed."""


class DeviceError(Error):
    """The GPU, its driver or the `cuda` extra is missing, or the driver failed."""


class FormatError(Error):
    """A file cannot be read as a model, or a net cannot be written to one."""


class DistributedError(Error):
    """MPI is missing or failed, or the ranks disagree."""


class CheckError(Error, AssertionError):
    """`og.testing` found an operator wrong."""


class UnknownNameError(Error, KeyError):
    """No blob, feed or operator has this name. A KeyError, as mappings must raise."""

    __str__ = Error.__str__  # KeyError would print the message in quotes


class UnknownAttributeError(Error, AttributeError):
    """`net.Tahn`. An AttributeError, so that `hasattr` works."""


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, to end a message with. Empty if none is near."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    typed = str(name).lower()
    nearest = difflib.get_close_matches(typed, by_lowercase, n=5)
    nearest.sort(key=lambda candidate: sorted(candidate) != sorted(typed))  # swapped letters are the likeliest slip
    return f" Did you mean {by_lowercase[nearest[0]]!r}?" if nearest else ""


class in_memory:
    """Makes too large a request an `Error`. It is a class because a generator would cost each feed a microsecond."""

    def __init__(self, what: str = "the tensors") -> None:
        self._what = what

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, MemoryError) or (kind is ValueError and str(error).startswith(_PAST_THE_ADDRESS_SPACE)):
            raise ShapeError(f"{self._what} do not fit in memory. {error}") from None


@contextmanager
def blaming(culprit: Callable[[], str]) -> Iterator[None]:
    """Names the culprit in any `Error` raised inside."""
    try:
        yield
    except Error as error:
        error.args = (f"{culprit()}: {error}",)
        raise
    except MemoryError as error:
        raise ShapeError(f"{culprit()}: its tensors do not fit in memory. {error}") from None


def printable(text: str) -> str:
    """`text` with Python's escapes for what a terminal or a parser would obey, line breaks included."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def listing(names: Sequence[str]) -> str:
    """The first few names, in quotes, for a message."""
    hidden = len(names) - _MOST_LISTED
    listed = ", ".join(map(repr, names[:_MOST_LISTED]))
    return f"{listed} and {hidden} more" if hidden > 0 else listed
