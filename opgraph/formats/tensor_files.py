"""Reading safetensors files, with errors of our own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from opgraph.dtypes import Array
from opgraph.errors import FormatError


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "numpy", backend="pread") as file:  # a mapped file would count as a second copy
            yield file
    except SafetensorError as error:
        raise FormatError(f"it is truncated, or is not a safetensors file ({error})") from error


def read_tensor(file: Any, name: str) -> Array:
    try:
        array: Array = file.get_tensor(name)
    except (TypeError, AttributeError) as error:  # how NumPy refuses 8-bit floats
        raise FormatError(f"{name!r} has the unsupported dtype {file.get_slice(name).get_dtype()}") from error
    return array
