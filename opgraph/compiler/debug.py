"""What `OPGRAPH_DEBUG` does after each pass: `verify` checks its result, and `passes` prints it."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from opgraph.ir import Graph
from opgraph.kernels import debugging
from opgraph.kernels.buffers import COUNTER, Buffer, View
from opgraph.kernels.instructions import Argument, Instruction
from opgraph.kernels.schedule import ARENA_SLOT, Group, Schedule
from opgraph.sizes import estimate

Code = TypeVar("Code", Graph, list[Instruction], list[Group], Schedule)


def after(name: str, code: Code) -> Code:
    if debugging.wants("verify"):
        verify(code)
    if debugging.wants("passes") and code:
        debugging.show(f"after {name}", str(code) if isinstance(code, Graph) else "\n".join(listing(code)))
    return code


def _groups(code: Any) -> list[list[Instruction]]:
    items = code.groups if isinstance(code, Schedule) else code
    return [each.instructions if isinstance(each, Group) else [each] for each in items]


def verify(code: Code) -> None:
    if isinstance(code, Graph):
        code.verify()
    elif isinstance(code, Schedule):
        for buffer in (buffer for group in code.groups for buffer in group.buffers):
            slot, offset = code.places[buffer]
            room = estimate(code.arena_bytes - offset - buffer.nbytes)
            assert slot != ARENA_SLOT or room >= 0, "a buffer leaves the arena"
    else:
        _verify_instructions([each for group in _groups(code) for each in group])


def _verify_instructions(instructions: Sequence[Instruction]) -> None:
    """Each view must lie within its buffer, and only an update may write a buffer that has been read."""
    read: set[Buffer] = set()
    for each in instructions:
        where = f"{each.primitive} from {each.origin.title}"
        for view in (x for x in each.reads + each.outputs if x.size and x.buffer is not COUNTER):
            reaches = [estimate((size - 1) * stride) for size, stride in zip(view.shape, view.strides, strict=True)]
            low = estimate(view.offset) + sum(reach for reach in reaches if reach < 0)
            high = estimate(view.offset) + sum(reach for reach in reaches if reach > 0)
            assert 0 <= low <= high < estimate(view.buffer.size), f"{where} leaves its buffer"
        assert each.updates or read.isdisjoint(y.buffer for y in each.outputs), f"{where} comes after a reader"
        read.update(x.buffer for x in each.reads)


def listing(code: Any) -> Iterator[str]:
    """Buffers are numbered as they appear. A view shows `@offset(strides)`, unless it is a whole array."""
    numbers: dict[Buffer, int] = {}

    def named(x: Argument) -> str:
        if not isinstance(x, View):
            return str(x)
        name = "iota" if x.buffer is COUNTER else f"b{numbers.setdefault(x.buffer, len(numbers))}"
        return f"{name}{list(x.shape)}" + ("" if x.is_whole and x.is_contiguous else f"@{x.offset}{x.strides}")

    for group in _groups(code):
        for each in group:
            inputs, outputs = (", ".join(map(named, views)) for views in (each.inputs, each.outputs))
            yield f"{'  ' if each is group[0] else '  + '}{outputs or '_'} = {each.primitive}({inputs})"
    for buffer, number in numbers.items():
        if isinstance(code, Schedule) and buffer in code.places:
            yield f"  b{number} is in slot {code.places[buffer].slot}, at byte {code.places[buffer].offset}"
