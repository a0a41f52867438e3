"""`og.load`, `og.load_weights` and `og.save`: which format a file is in, and errors that name the file."""

import importlib.util
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from opgraph.dims import Shape
from opgraph.dtypes import Array
from opgraph.errors import DefinitionError, Error, FormatError, in_memory
from opgraph.net import Net

FileName: TypeAlias = str | os.PathLike[str]


def load(
    path: FileName,
    weights: FileName | None = None,
    phase: str = "test",
    shapes: Mapping[str, Any] | None = None,
    *,
    stages: Iterable[str] = (),
    level: int = 0,
) -> tuple[Net, dict[str, Array]]:
    """Reads a net and its blobs. Follow it with `ws.update(blobs)`.

    Args:
        path: A `.safetensors` checkpoint, an `.onnx` model, a Caffe `.prototxt` or a Caffe2 predict net.
        weights: The `.caffemodel` of a Caffe net, or the init net of a Caffe2 net.
        phase: "test" or "train": which layers of a Caffe file to keep, and whether an ONNX model's layers train.
        shapes: The shapes of inputs, as for `net.infer`. The net declares them in place of the file's.
        stages: With `phase` and `level`, what the rules of a Caffe file's layers are tested against.
        level: See `stages`.
    """
    if phase not in ("test", "train"):
        raise DefinitionError(f"phase must be 'test' or 'train', but {phase!r} came")
    _check_shapes(shapes)
    path, weights = _as_path(path), None if weights is None else _as_path(weights)
    files = [path] if weights is None else [path, weights]
    for file in files:
        with naming(file), file.open("rb") as opened:
            if not opened.read(1):
                raise FormatError("the file is empty")
    with naming(*files):
        kind = _format_of(path)
        if kind != "Caffe" and (stages or level):
            raise DefinitionError(f"`stages` and `level` choose among a Caffe net's layers, but its format is {kind}")
        if kind in ("safetensors", "ONNX") and weights is not None:
            raise FormatError(f"a {path.suffix.lower()} file holds its own weights, so `weights` must be left out")
        match kind:
            case "safetensors":
                from opgraph.formats import checkpoint

                return checkpoint.load(path, shapes)
            case "ONNX":
                _require_onnx()
                from opgraph.formats.onnx import reader

                return reader.load(path, phase, shapes)
            case "Caffe2":
                from opgraph.formats import caffe2

                return caffe2.load(path, weights, shapes)
            case _:
                from opgraph.formats import caffe

                return caffe.load(path, weights, phase, shapes, stages, level)


def load_weights(
    net: Net,
    path: FileName,
    rename: Mapping[str, str | None] | Callable[[str], str | None] | None = None,
    strict: bool = True,
) -> dict[str, Array]:
    """Reads a net's blobs from a plain safetensors file. Follow it with `ws.update(blobs)`.

    Args:
        net: It gives the names, shapes and dtypes.
        path: The file.
        rename: A dict or a function from a tensor's name to its blob's, or to None to leave it out.
        strict: Whether a parameter that the file lacks, or a tensor that nothing takes, is an error.
    """
    from opgraph.formats import weights

    _check_net(net)
    with naming(path := _as_path(path)):
        return weights.load(net.definition, path, rename, strict)


def save(path: FileName, net: Net, blobs: Mapping[str, Any], shapes: Mapping[str, Any] | None = None) -> None:
    """Writes a `.safetensors` checkpoint or an `.onnx` model. The file is replaced whole or not at all.

    Args:
        path: Its extension chooses the format.
        net: A checkpoint holds all of it, and an ONNX model the part that infers.
        blobs: A workspace, or arrays by name.
        shapes: The shapes of inputs, as for `net.infer`. They replace the declared ones.
    """
    path = _as_path(path)
    _check_net(net)
    if not isinstance(blobs, Mapping):
        raise DefinitionError(f"blobs must be a workspace or a dict of arrays, but a {type(blobs).__name__} came")
    _check_shapes(shapes)
    with naming(path):
        match path.suffix.lower():
            case ".safetensors":
                from opgraph.formats import checkpoint

                checkpoint.save(path, net, blobs, shapes)
            case ".onnx":
                _require_onnx()
                from opgraph.formats.onnx import writer

                writer.save(path, net, blobs, shapes)
            case _:
                raise FormatError("the name must end in .safetensors or .onnx, which chooses the format")


def suggested_shapes(path: Path, phase: str, stages: Iterable[str] = (), level: int = 0) -> Mapping[str, Shape]:
    """The input shapes that a Caffe file declares, which its loaded net leaves free. Other formats have none."""
    from opgraph.formats import caffe

    return caffe.declared_shapes(path, phase, stages, level) if _format_of(path) == "Caffe" else {}


@contextmanager
def naming(path: Path, *others: Path) -> Iterator[None]:
    """Turns a failure to read, write or allocate into an `Error`, and makes each `Error` begin with a file's name."""
    try:
        with in_memory("its tensors"):
            yield
    except OSError as error:
        raise FormatError(f"{path}: {error.strerror or error}") from error
    except Error as error:
        openings = tuple(f"{file}{joint}" for file in (path, *others) for joint in (": ", " with "))
        if not str(error).startswith(openings):
            error.args = (f"{path}: {error}",)
        raise


def _format_of(path: Path) -> str:
    if kind := {".safetensors": "safetensors", ".onnx": "ONNX"}.get(path.suffix.lower()):
        return kind
    if path.suffix.lower() in (".pt", ".pth"):
        raise FormatError("PyTorch's files are not read: load the model in PyTorch, and give it to `og.from_torch`")
    from opgraph.formats import caffe2

    return "Caffe2" if caffe2.recognises(path.read_bytes()) else "Caffe"


def _check_net(net: Net) -> None:
    if not isinstance(net, Net):
        raise DefinitionError(f"an og.Net is wanted, but a {type(net).__name__} came")


def _check_shapes(shapes: Mapping[str, Any] | None) -> None:
    if not (shapes is None or (isinstance(shapes, Mapping) and all(isinstance(name, str) for name in shapes))):
        raise DefinitionError(f"`shapes` is a dict from an input's name to its shape, but {shapes!r} came")


def _as_path(name: FileName) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise DefinitionError(f"a file's name is wanted, but a {type(name).__name__} came")
    return Path(name)


def _require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise FormatError("ONNX files need the onnx package: pip install 'opgraph[onnx]'")
