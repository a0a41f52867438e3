"""Finding one operator of a net, to put other code in its place."""

from collections.abc import Sequence
from typing import Any

from opgraph import math
from opgraph.dims import shapes_differ
from opgraph.dtypes import is_float
from opgraph.errors import DefinitionError, ShapeError, UnknownNameError, listing, suggest
from opgraph.schema import NetDef, OperatorDef, TensorSpec, incoming_blobs, registry
from opgraph.tensor_code import Blob


def place_of(net: NetDef, target: OperatorDef | str) -> int:
    """Of an operator that is given as such, by its name, or by a blob that it alone writes."""
    if any(op.role != "forward" for op in net.ops):
        raise DefinitionError(
            f"net {net.name!r} has a backward pass, which would not follow the change: edit it before `minimize`, "
            "or start from `net.prune(loss)`"
        )
    ops = list(enumerate(net.ops))
    if isinstance(target, OperatorDef):
        places = [i for i, op in ops if op is target] or [i for i, op in ops if op == target]
    else:
        places = [i for i, op in ops if op.name == str(target)] or [i for i, op in ops if str(target) in op.outputs]
    if not places:
        names = [name for op in net.ops for name in (op.name, *op.outputs) if name]
        raise UnknownNameError(f"net {net.name!r} has no operator {str(target)!r}.{suggest(target, names)}")
    if len(places) > 1:
        found = listing([net.ops[i].describe(i) for i in places])
        raise DefinitionError(f"{str(target)!r} may mean {found}: give one of `net.ops`")
    return places[0]


def main_outputs(op: OperatorDef) -> tuple[str, ...]:
    """Those before any state that it updates."""
    ports = registry[op.type].outputs
    return op.outputs[: next((i for i in range(1, len(op.outputs)) if ports.at(i).updates), None)]


def fitted(result: Any, old: TensorSpec | None) -> Blob:
    """A new output, which later code takes for one like the old."""
    blob: Blob = math.asarray(result)
    blob = blob.astype(old.dtype) if old and blob.is_weak and is_float(old.dtype) else blob
    if old and (new := blob.net.spec(blob)) and (new.dtype != old.dtype or shapes_differ(new.shape, old.shape)):
        raise ShapeError(
            f"the operator gives {old.with_shape(old.shape)}, but the code for it {new.with_shape(new.shape)}"
        )
    return blob


def check_replaced(net: NetDef, place: int, count: int, added: Sequence[OperatorDef]) -> None:
    """Checks that `count` new blobs stand for all the outputs that are used, and need nothing that comes later."""
    op, later = net.ops[place], net.ops[place + 1 :]
    early = {*incoming_blobs(net.ops), *net.declared, *(blob for each in net.ops[:place] for blob in each.outputs)}
    for blob in {blob for each in (op, *later) for blob in each.outputs}.intersection(incoming_blobs(added)) - early:
        raise DefinitionError(f"the code for {op.describe(place)} reads {blob!r}, which is computed later")
    used = {*net.outputs, *(blob for each in later for blob in each.inputs)}
    needed = max((i + 1 for i, blob in enumerate(main_outputs(op)) if blob in used), default=1)
    if not needed <= count <= len(op.outputs):
        raise DefinitionError(f"the code for {op.describe(place)} must return {needed} blobs, but gave {count}")
