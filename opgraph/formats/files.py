"""`og.load` and `og.save`: which format a file is in, and errors that name the file."""

import importlib.util
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from opgraph.errors import DefinitionError, Error, FormatError
from opgraph.net import Net
from opgraph.schema import Array
from opgraph.schema.dims import Shape

FileName: TypeAlias = str | os.PathLike[str]


def load(path: FileName, weights: FileName | None = None, phase: str = "test") -> tuple[Net, dict[str, Array]]:
    """Reads a net and its blobs. Follow it with `ws.update(blobs)`.

    Args:
        path: A `.safetensors` checkpoint, an `.onnx` model, a Caffe `.prototxt` or a Caffe2 predict net.
        weights: The `.caffemodel` of a Caffe net, or the init net of a Caffe2 net.
        phase: Which layers of a Caffe training file to keep, "test" or "train".
    """
    if phase not in ("test", "train"):
        raise DefinitionError(f"phase must be 'test' or 'train', but {phase!r} came")
    path, weights = _as_path(path), None if weights is None else _as_path(weights)
    files = [path] if weights is None else [path, weights]
    for file in files:
        with naming(file), file.open("rb") as opened:
            if not opened.read(1):
                raise FormatError("the file is empty")
    with naming(*files):
        return _read(path, weights, phase)


def save(path: FileName, net: Net, blobs: Mapping[str, Any], shapes: Mapping[str, Any] | None = None) -> None:
    """Writes a `.safetensors` checkpoint or an `.onnx` model. The file is replaced whole or not at all.

    Args:
        path: Its extension chooses the format.
        net: A checkpoint holds all of it, and an ONNX model the part that infers.
        blobs: A workspace, or arrays by name.
        shapes: For ONNX, the shapes of inputs, as for `net.infer`. They replace the declared ones.
    """
    path = _as_path(path)
    if not isinstance(net, Net):
        raise DefinitionError(f"an og.Net is wanted, but a {type(net).__name__} came")
    if not isinstance(blobs, Mapping):
        raise DefinitionError(f"blobs must be a workspace or a dict of arrays, but a {type(blobs).__name__} came")
    with naming(path):
        match path.suffix.lower():
            case ".safetensors":
                from opgraph.formats import checkpoint

                checkpoint.save(path, net, blobs)
            case ".onnx":
                _require_onnx()
                from opgraph.formats.onnx import writer

                writer.save(path, net, blobs, shapes)
            case _:
                raise FormatError("the name must end in .safetensors or .onnx, which chooses the format")


def suggested_shapes(path: Path, phase: str) -> Mapping[str, Shape]:
    """For a file that `load` reads, the input shapes that it names but that its net leaves free."""
    from opgraph.formats import caffe, caffe2

    if path.suffix.lower() in (".safetensors", ".onnx") or caffe2.recognises(path.read_bytes()):
        return {}
    return caffe.declared_shapes(path, phase)


@contextmanager
def naming(path: Path, *others: Path) -> Iterator[None]:
    """Makes any failure of the user's inside an `Error` that names `path`, unless it begins with one of the files."""
    try:
        yield
    except OSError as error:
        raise FormatError(f"{path}: {error.strerror or error}") from error
    except Error as error:
        openings = tuple(f"{file}{joint}" for file in (path, *others) for joint in (": ", " with "))
        if not str(error).startswith(openings):
            error.args = (f"{path}: {error}",)
        raise


def _read(path: Path, weights: Path | None, phase: str) -> tuple[Net, dict[str, Array]]:
    suffix = path.suffix.lower()
    if suffix in (".safetensors", ".onnx") and weights is not None:
        raise FormatError(f"a {suffix} file holds its own weights, so `weights` must be left out")
    if suffix == ".safetensors":
        from opgraph.formats import checkpoint

        return checkpoint.load(path)
    if suffix == ".onnx":
        _require_onnx()
        from opgraph.formats.onnx import reader

        return reader.load(path)

    from opgraph.formats import caffe2

    if caffe2.recognises(path.read_bytes()):
        return caffe2.load(path, weights)

    from opgraph.formats import caffe

    return caffe.load(path, weights, phase)


def _as_path(name: FileName) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise DefinitionError(f"a file's name is wanted, but a {type(name).__name__} came")
    return Path(name)


def _require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise FormatError("ONNX files need the onnx package: pip install 'opgraph[onnx]'")
