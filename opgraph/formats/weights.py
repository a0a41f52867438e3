"""A net's weights from a plain safetensors file, as other frameworks write them."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from opgraph.dims import shapes_differ
from opgraph.dtypes import FLOAT32, HALVES, Array, is_float
from opgraph.errors import DefinitionError, ShapeError, UnknownNameError, listing, suggest
from opgraph.formats import tensor_files
from opgraph.schema import NetDef, TensorSpec, arrays, incoming_blobs, registry

Renaming: TypeAlias = Mapping[str, str | None] | Callable[[str], str | None] | None


def load(net: NetDef, path: Path, rename: Renaming, strict: bool) -> dict[str, Array]:
    with tensor_files.opened(path) as file:
        names = [name for name in list(file.keys()) if not name.startswith("@")]  # those are a checkpoint's own entries
        sources = _matched(net, _renamed(names, rename), strict)
        return {
            blob: _fitted(tensor_files.read_tensor(file, name), name, blob, net.declared.get(blob))
            for blob, name in sources.items()
        }


def _renamed(names: list[str], rename: Renaming) -> dict[str, str]:
    """For each blob, the name of its tensor in the file."""
    if isinstance(rename, Mapping):
        if absent := rename.keys() - set(names):
            name = absent.pop()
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
        sentences = [f"it does not fit net {net.name!r}."]
        if lacking:
            sentences.append(f"It lacks {listing(lacking)}.")
        if unused:
            sentences.append(f"Nothing takes its {listing(shown)}.")
        advice = "`rename` maps a tensor's name to a blob's or to None, and `strict=False` takes only what matches"
        raise UnknownNameError(" ".join([*sentences, advice]))
    return {blob: name for blob, name in sources.items() if blob in takers}


def _learned(net: NetDef) -> Iterable[str]:
    """Parameters, frozen or not, and running statistics. Not an optimizer's state, nor a recurrent net's."""
    forward = [op for op in net.ops if op.role == "forward"]
    carried = {y for op in forward for i, y in enumerate(op.outputs) if not registry[op.type].outputs.at(i).updates}
    read = set(incoming_blobs(forward)) - carried
    return [*net.params, *(blob for blob, spec in net.states.items() if blob in read and is_float(spec.dtype))]


def _fitted(array: Array, name: str, blob: str, spec: TensorSpec | None) -> Array:
    if spec and shapes_differ(array.shape, spec.shape):
        hint = ": it is transposed" if array.shape[::-1] == spec.shape else ". To leave it out, `rename` it to None"
        raise ShapeError(f"{name!r} has shape {array.shape}, but {blob!r} is declared with {spec.shape}{hint}")
    if spec:
        return arrays.clean(name, array, spec.dtype)
    return arrays.clean(name, array, FLOAT32 if array.dtype in HALVES else None)
