"""Our own format: a safetensors file with the net in its metadata. docs/formats.md specifies it."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pydantic
import pydantic_core
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from opgraph.dtypes import Array
from opgraph.errors import DefinitionError, FormatError, UnknownNameError, listing, suggest
from opgraph.formats import large_values, migration, tensor_files
from opgraph.formats.atomic import one_whole_step, replacing
from opgraph.net import Net, given_shapes
from opgraph.schema import NetDef, TensorSpec, arrays, incoming_blobs, registry, subnets, written_blobs
from opgraph.schema.inference import check_declared

VERSION = 2
METADATA_KEY = "opgraph"

_RESERVED_NAME = "__metadata__"


class _Versioned(pydantic.BaseModel):
    """The part of the metadata that every version will have."""

    version: pydantic.PositiveInt


class _Metadata(_Versioned):
    model_config = pydantic.ConfigDict(extra="forbid")

    net: dict[str, Any]
    values: dict[str, large_values.Location] = {}
    """The tensors that are parts of `net` and not blobs, each with its place there. Version 1 has none."""


def save(path: Path, net: Net, blobs: Mapping[str, Any], shapes: Mapping[str, Any] | None) -> None:
    definition = _with_inputs(net.definition, shapes)
    try:
        with replacing(path) as draft:
            # Another net may have computed a blob that this one reads, in which case nobody assigned it.
            with one_whole_step(blobs, also=_persistent(definition)) as held:
                _write(draft, definition, _tensors(definition, held))
            with safe_open(draft, "numpy"):  # some releases of safetensors write a header that is too long to read
                pass
    except (SafetensorError, pydantic_core.PydanticSerializationError, UnicodeError) as error:
        raise FormatError(f"it cannot be written: {error}") from error


def _write(path: Path, net: NetDef, tensors: dict[str, Array]) -> None:
    _check_complete(net, tensors)
    _check_shapes(net, tensors)
    document, values = large_values.take_out(net.model_dump())
    unused = (name for number in itertools.count() if (name := f"@value {number}") not in tensors)
    places = dict(zip(unused, values, strict=False))
    tensors |= {name: values[location] for name, location in places.items()}
    header = {"version": VERSION, "net": document, "values": places}
    metadata = {METADATA_KEY: pydantic_core.to_json(header, inf_nan_mode="constants").decode()}
    safetensors.numpy.save_file(tensors, path, metadata)


def load(path: Path, shapes: Mapping[str, Any] | None) -> tuple[Net, dict[str, Array]]:
    with tensor_files.opened(path) as file:
        metadata, names = _metadata((file.metadata() or {}).get(METADATA_KEY)), file.keys()
        blobs = {name: arrays.clean(name, tensor_files.read_tensor(file, name)) for name in names}
    if lacking := [name for name in metadata.values if name not in blobs]:
        raise FormatError(f"its net is damaged: it needs the tensors {listing(lacking)}")
    large_values.put_back(metadata.net, {location: blobs.pop(name) for name, location in metadata.values.items()})
    definition = _definition(metadata.net, metadata.version)
    _check_shapes(definition, blobs)
    return Net.from_definition(_with_inputs(definition, shapes)), blobs


def _with_inputs(net: NetDef, shapes: Mapping[str, Any] | None) -> NetDef:
    """The net with these inputs declared, or declared anew."""
    if not shapes:
        return net
    stored = {*net.params, *net.states, *_filled_by_init(net)}
    inputs = [*net.inputs, *net.pruned_inputs, *(name for name in incoming_blobs(net.ops) if name not in stored)]
    for name in shapes:
        if name not in inputs:
            hint = suggest(name, inputs) or f" Its inputs are {listing(list(dict.fromkeys(inputs)))}."
            raise UnknownNameError(f"the net has no input {name!r}, which `shapes` names.{hint}")
    specs = given_shapes.incoming_specs(net, shapes)
    given = {str(name): specs[name].bare() for name in shapes}  # without an array's contents
    return net.model_copy(update={"inputs": net.inputs | given})


def _filled_by_init(net: NetDef) -> set[str]:
    return written_blobs(net.init.ops) if net.init else set()


def _tensors(net: NetDef, blobs: Mapping[str, Any]) -> dict[str, Array]:
    for name in blobs:
        if not isinstance(name, str) or name == _RESERVED_NAME:
            raise DefinitionError(f"a saved blob's name is a string other than {_RESERVED_NAME!r}, but {name!r} came")
    dtypes = {name: spec.dtype for name, spec in net.declared.items()}
    return {str(name): arrays.clean(name, value, dtypes.get(name)) for name, value in blobs.items()}


def _persistent(net: NetDef) -> list[str]:
    """The blobs that the net, or the net that fills it, may take from a workspace."""
    read = [*net.params, *net.states, *incoming_blobs(net.ops), *incoming_blobs(net.init.ops if net.init else ())]
    return [name for name in dict.fromkeys(read) if name not in net.inputs]


def _check_complete(net: NetDef, tensors: Mapping[str, Array]) -> None:
    """A file holds all that the net needs, or none of it if `net.init` can fill it all."""
    filled = _filled_by_init(net)
    held = (net.declared.keys() | filled) - net.inputs.keys()  # any other blob may be a feed
    needed = [name for name in incoming_blobs(net.ops) if name in held]
    missing = [name for name in needed if name not in tensors]
    fillable = filled.issuperset(missing)
    is_untrained = missing == needed and fillable
    if missing and not is_untrained:
        advice = " For their first values, run `ws.run(net.init)` and save the workspace." if fillable else ""
        raise UnknownNameError(f"the net needs blobs that were not given: {listing(missing)}.{advice}")


def _check_shapes(net: NetDef, tensors: Mapping[str, Array]) -> None:
    check_declared({name: TensorSpec(array.shape) for name, array in tensors.items()}, net.params | net.states)


def _metadata(text: str | None) -> _Metadata:
    if text is None:
        raise FormatError(
            "it holds tensors but no net, so og.save did not write it. "
            "Read such weights with `og.load_weights(net, path)`"
        )
    with _checking():
        version = _Versioned.model_validate_json(text).version
        if version > VERSION:
            raise FormatError(f"it has format version {version}, but this opgraph reads up to {VERSION}: upgrade it")
        return _Metadata.model_validate_json(text)


@contextmanager
def _checking(*within: str) -> Iterator[None]:
    try:
        yield
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        location = ".".join(map(str, (*within, *first["loc"]))) or "metadata"
        raise FormatError(f"its net is damaged: {location}: {first['msg']}") from error
    except TypeError as error:  # from a tensor's spec, which validates itself
        raise FormatError(f"its net is damaged: {error}") from error


def _definition(document: dict[str, Any], version: int) -> NetDef:
    with _checking("net"):
        definition = NetDef.model_validate(document)
    if version == 1:
        definition = migration.from_version_1(definition)
    if unknown := sorted({kind for kind in _operator_types(definition) if kind not in registry}):
        raise FormatError(
            f"its net uses operators that are not registered: {', '.join(map(repr, unknown))}. "
            "A file holds no code, so import what defines them first, or install the package that offers them"
        )
    return definition


def _operator_types(net: NetDef) -> Iterator[str]:
    yield from (op.type for op in subnets.all_ops(net.ops))
    if net.init:
        yield from _operator_types(net.init)
