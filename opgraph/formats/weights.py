"""A net's weights from a plain safetensors file, as other frameworks write them."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from safetensors import SafetensorError, safe_open

from opgraph.dims import shapes_differ
from opgraph.dtypes import FLOAT32, HALVES, Array, is_float
from opgraph.errors import DefinitionError, FormatError, ShapeError, UnknownNameError, listing, suggest
from opgraph.schema import NetDef, TensorSpec, arrays, incoming_blobs, registry

Renaming: TypeAlias = Mapping[str, str | None] | Callable[[str], str | None] | None


def load(net: NetDef, path: Path, rename: Renaming, strict: bool) -> dict[str, Array]:
    try:
        with safe_open(path, "numpy", backend="pread") as file:  # a checkpoint's own entries begin with @
            sources = _matched(net, _renamed([name for name in list(file.keys()) if name[:1] != "@"], rename), strict)
            return {blob: _fitted(file, name, blob, net.declared.get(blob)) for blob, name in sources.items()}
    except SafetensorError as error:
        raise FormatError(f"it is truncated, or is not a safetensors file ({error})") from error


def _renamed(names: list[str], rename: Renaming) -> dict[str, str]:
    """The tensor for each blob."""
    if isinstance(rename, Mapping):
        for name in rename.keys() - set(names):
            raise UnknownNameError(f"`rename` maps the file's names, which lack {name!r}.{suggest(name, names)}")
        blobs = [rename.get(name, name) for name in names]
    elif rename is None or callable(rename):
        blobs = list(map(rename or str, names))
    else:
        raise DefinitionError(
            f"`rename` is a dict or a function, from a tensor's name to a blob's, but {rename!r} came"
        )
    sources: dict[str, str] = {}
    for name, blob in zip(names, blobs, strict=True):
        if blob is not None and sources.setdefault(str(blob), name) != name:
            raise DefinitionError(f"`rename` gives {str(blob)!r} for both {sources[str(blob)]!r} and {name!r}")
    return sources


def _matched(net: NetDef, sources: dict[str, str], strict: bool) -> dict[str, str]:
    takers = {*net.params, *net.states, *incoming_blobs(net.ops)} - net.inputs.keys()
    lacking = [blob for blob in _learned(net) if blob not in sources]
    unused = {blob: name for blob, name in sources.items() if blob not in takers}
    if (strict and (lacking or unused)) or len(unused) == len(sources):
        shown = [name if name == blob else f"{name} -> {blob}" for blob, name in unused.items()]
        problems = {f"It lacks {listing(lacking)}.": lacking, f"Nothing takes its {listing(shown)}.": unused}
        advice = "`rename` maps a tensor's name to a blob's or to None, and `strict=False` takes only what matches"
        raise UnknownNameError(
            " ".join([f"it does not fit net {net.name!r}.", *filter(problems.get, problems), advice])
        )
    return {blob: name for blob, name in sources.items() if blob in takers}


def _learned(net: NetDef) -> Iterable[str]:
    """Parameters, frozen ones and running statistics. Not an optimizer's state, nor what a net carries along."""
    forward = [op for op in net.ops if op.role == "forward"]
    carried = {y for op in forward for i, y in enumerate(op.outputs) if not registry[op.type].outputs.at(i).updates}
    read = set(incoming_blobs(forward)) - carried
    return [*net.params, *(blob for blob, spec in net.states.items() if blob in read and is_float(spec.dtype))]


def _fitted(file: Any, name: str, blob: str, spec: TensorSpec | None) -> Array:
    try:
        array = file.get_tensor(name)
    except (TypeError, AttributeError) as error:  # how NumPy refuses 8-bit floats
        raise FormatError(f"{name!r} has the unsupported dtype {file.get_slice(name).get_dtype()}") from error
    if spec and shapes_differ(array.shape, spec.shape):
        hint = ": it is transposed" if array.shape[::-1] == spec.shape else ". To leave it out, `rename` it to None"
        raise ShapeError(f"{name!r} has shape {array.shape}, but {blob!r} is declared with {spec.shape}{hint}")
    return arrays.clean(name, array, spec.dtype if spec else FLOAT32 if array.dtype in HALVES else None)
