"""Caffe2's files do not say which blobs are inputs, parameters or state, so the operators that read them tell."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opgraph.dtypes import is_float
from opgraph.errors import FormatError, listing
from opgraph.gradients.backward import with_blobs_renamed
from opgraph.schema import OperatorDef, TensorSpec, registry, used_blobs
from opgraph.schema.names import Names

WEIGHT_PORTS = {"w", "scale", "bias", "slope", "mean", "var", "gamma", "beta"}
_STATE_PORTS = {"table", "param", "m", "v", "lr", "iter"}
_SMALLEST_IMAGE = 8


class Use(NamedTuple):
    op: OperatorDef
    port: str


def ports_of(op: OperatorDef) -> list[tuple[str, str]]:
    """Each input with the name of its port."""
    return [(blob, registry[op.type].inputs.name_at(position)) for position, blob in enumerate(op.inputs)]


def flattened(ops: Sequence[OperatorDef], names: Names | None = None) -> Iterator[OperatorDef]:
    """All operators in one list, to see who reads what. A sub-net's come before its holder, and read outer blobs."""
    names = names or Names(used_blobs(ops))
    for op in ops:
        for net in op.subnets.values():
            outer = dict(zip(reversed(net.inputs), reversed(op.inputs), strict=False))  # an If's condition comes first
            for inner in net.ops:
                reading = with_blobs_renamed(inner, outer)
                outer |= {blob: names.fresh(blob, "inner") for blob in inner.outputs}
                yield from flattened(
                    [reading.model_copy(update={"outputs": with_blobs_renamed(inner, outer).outputs})], names
                )
        yield op


def first_readers(ops: list[OperatorDef]) -> dict[str, list[Use]]:
    """For each blob, the operators that read the value that came in, and the ports at which they do."""
    readers = defaultdict(list)
    written: set[str] = set()
    for op in flattened(ops):
        for blob, port in ports_of(op):
            if blob not in written:
                readers[blob].append(Use(op, port))
        written.update(op.outputs)
    return readers


def holds_weight(op: OperatorDef, port: str) -> bool:
    is_bias = port == "b" and "w" in registry[op.type].inputs
    is_table = op.type == "Gather" and port == "x" and op.args.get("axis", 0) == 0
    return is_bias or is_table or port in WEIGHT_PORTS or port in _STATE_PORTS


def may_be_input(readers: list[Use]) -> bool:
    return not any(holds_weight(op, port) for op, port in readers)


def is_trained(spec: TensorSpec, readers: list[Use]) -> bool:
    return is_float(spec.dtype) and not any(port in ("mean", "var") for _, port in readers)


def check_covered(readers: dict[str, list[Use]], filled: dict[str, TensorSpec]) -> None:
    weights = [blob for blob, uses in readers.items() if any(port in WEIGHT_PORTS for _, port in uses)]
    if lacking := [blob for blob in weights if blob not in filled]:
        raise FormatError(f"the weights do not fit: they lack {listing(lacking)}")


def input_spec(readers: list[Use], held: dict[str, TensorSpec]) -> TensorSpec | None:
    """The spec that an input's readers imply, since the files give none. None if they leave its rank open."""
    for op in (op for op, port in readers if port == "x"):
        w = held.get(op.inputs[1]) if len(op.inputs) > 1 else None
        dtype = w.dtype if w else "float32"
        if op.type == "FC" and w and w.ndim == 2 and op.args.get("axis", 1) == 1 and not _may_be_image(int(w.shape[1])):
            return TensorSpec(["batch", w.shape[1]], dtype)
        if {"pads", "order"} <= registry[op.type].args.model_fields.keys():
            return TensorSpec(_image_shape(op, w), dtype)
    return None


def given_spec(given: TensorSpec, readers: list[Use], held: dict[str, TensorSpec]) -> TensorSpec:
    """A shape from the user, with the dtype that its readers need."""
    for op, port in readers:
        allowed = registry[op.type].inputs[port].dtypes
        if allowed and given.dtype.name not in allowed:
            return TensorSpec(given.shape, "int64" if "int64" in allowed else allowed[0])
    return TensorSpec(given.shape, (input_spec(readers, held) or given).dtype)


def _image_shape(op: OperatorDef, w: TensorSpec | None) -> list[int | str]:
    """The shape of a convolution's or a pool's input. Its sizes are free, except channels that a weight fixes."""
    blob, channels_last = op.inputs[0], op.args.get("order") == "NHWC"
    rank = w.ndim - 2 if w else len(op.args.get("kernels", "hw"))
    channels = f"{blob}_channels"
    if w and op.type == "Conv" and rank > 0:
        channels = w.shape[-1 if channels_last else 1] * op.args.get("group", 1)
    space = [f"{blob}_{axis}" for axis in (("height", "width") if rank == 2 else range(rank))]
    return ["batch", *space, channels] if channels_last else ["batch", channels, *space]


def _may_be_image(features: int) -> bool:
    """FC flattens its input, so these could come as square images, grey or in colour."""
    sides = (math.sqrt(features / channels) for channels in (1, 3))
    return any(side.is_integer() and side >= _SMALLEST_IMAGE for side in sides)
