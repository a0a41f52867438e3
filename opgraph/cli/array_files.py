"""Feeds from .npy and .npz files, and results to an .npz file."""

import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from opgraph.dtypes import BFLOAT16, FLOAT32, Array
from opgraph.errors import DefinitionError, FormatError
from opgraph.formats.atomic import replacing
from opgraph.formats.files import naming


def read_feeds(arguments: Iterable[str], inputs: Sequence[str]) -> dict[str, Array]:
    """Each argument is `FILE.npz`, `NAME=FILE.npy`, or `FILE.npy` if the net has one input."""
    feeds: dict[str, Array] = {}
    for argument in arguments:
        is_named = "=" in argument and not Path(argument).exists()
        name, file = argument.split("=", 1) if is_named else ("", argument)
        with naming(Path(file)):
            contents = _read(Path(file))
            if isinstance(contents, dict):
                if name:
                    raise DefinitionError(f"an .npz file names its own arrays, so leave out `{name}=`")
                feeds |= contents
            elif name or len(inputs) == 1:
                feeds[name or inputs[0]] = contents
            else:
                raise DefinitionError(f"say which of the inputs {list(inputs)} this is, as in NAME={file}")
    return feeds


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    # numpy.savez takes names as keywords, so it would mistake a blob called "file" for its own argument.
    with naming(path), replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(FLOAT32) if array.dtype == BFLOAT16 else array)  # .npy has no bfloat16


def _read(path: Path) -> Array | dict[str, Array]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise FormatError("it is truncated, or is not an .npy or .npz file of numbers") from error
