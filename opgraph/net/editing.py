"""Finding one operator of a net, to put other code in its place."""

from collections.abc import Sequence

from opgraph.errors import DefinitionError, UnknownNameError, listing, suggest
from opgraph.schema import NetDef, OperatorDef, registry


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


def check_replaced(net: NetDef, place: int, count: int, later: Sequence[OperatorDef]) -> None:
    """Checks that `count` new blobs stand for all the outputs that are used."""
    op = net.ops[place]
    used = {*net.outputs, *(blob for each in later for blob in each.inputs)}
    needed = max((i + 1 for i, blob in enumerate(main_outputs(op)) if blob in used), default=1)
    if not needed <= count <= len(op.outputs):
        raise DefinitionError(f"the code for {op.describe(place)} must return {needed} blobs, but gave {count}")
