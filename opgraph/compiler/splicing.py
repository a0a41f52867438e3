"""The branch that is known to be taken, as operators of the net around it."""

from collections.abc import Sequence

from opgraph.errors import ShapeError
from opgraph.schema import OperatorDef, SubNet, subnets

RANDOM_KEY = "@random key"
"""The input that random operators draw from."""


def in_place_of(op: OperatorDef, net: SubNet, serial: int) -> list[tuple[int | None, OperatorDef, int]]:
    """The operators that replace `op`. The branch's blobs get unique names, and its random key is used inside it."""
    if net.refusal:
        raise ShapeError(net.refusal)

    def own(blobs: Sequence[str]) -> tuple[str, ...]:
        return tuple(f"{blob}@in {op.outputs[0]} {serial}" for blob in blobs)

    def copies(sources: Sequence[str], targets: Sequence[str]) -> list[tuple[int | None, OperatorDef, int]]:
        pairs = zip(sources, targets, strict=True)
        return [(None, OperatorDef(type="Copy", inputs=(x,), outputs=(y,)), 0) for x, y in pairs]

    before, after = copies(op.inputs[1:], own(net.inputs)), copies(own(net.outputs), op.outputs)
    if net.key:
        before += copies([RANDOM_KEY, *own([net.key])], [*own([RANDOM_KEY]), RANDOM_KEY])
        after += copies(own([RANDOM_KEY]), [RANDOM_KEY])
    ops = [each.model_copy(update={"inputs": own(each.inputs), "outputs": own(each.outputs)}) for each in net.ops]
    return [*before, *subnets.numbered(ops), *after]
