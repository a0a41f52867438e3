"""Every error that a user can cause."""

import difflib
from collections.abc import Iterable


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
