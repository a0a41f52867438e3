"""The fourth pass: groups maps that visit the same elements, so that each group is one loop.

Instructions are visited last first, and only ever move later. One joins its first reader's group; groups that
read the same tensor merge; and a product takes the first group that reads it as its epilogue.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from opgraph.kernels.lazy.tensor import REDUCTIONS
from opgraph.kernels.storage import Buffer, View
from opgraph.kernels.work import Argument, Formula, Instruction, Map, Operation, Work
from opgraph.schema import REFERENCE

_LARGEST_GROUP = 64  # beyond this, registers spill and compiling is slow


@dataclass(eq=False)
class _Group:
    members: list[Instruction]
    position: int

    @property
    def is_fusable(self) -> bool:
        return self.members[0].is_map and self.members[0].origin.engine != REFERENCE


def fuse(instructions: Sequence[Instruction], results: Collection[Buffer], epilogues: bool) -> list[Work]:
    return _Fusion(instructions, set(results)).work(epilogues)


class _Fusion:
    def __init__(self, instructions: Sequence[Instruction], results: set[Buffer]) -> None:
        self.results = results
        self.position = {instruction: position for position, instruction in enumerate(instructions)}
        self.group: dict[Instruction, _Group] = {}
        self.readers: dict[Buffer, list[tuple[Instruction, View]]] = defaultdict(list)
        self.writer: dict[Buffer, Instruction] = {}
        for instruction in reversed(instructions):
            if instruction.op == "check" or any(
                y.buffer in self.readers or y.buffer in results for y in instruction.outputs
            ):
                self._visit(instruction)
        for buffer in [buffer for buffer in self.readers if buffer not in self.writer]:
            self._merge_readers(buffer)

    def _visit(self, instruction: Instruction) -> None:
        self.group[instruction] = own = _Group([instruction], self.position[instruction])
        for y in instruction.outputs:
            if y.buffer not in self.writer:
                self.writer[y.buffer] = instruction
                self._merge_readers(y.buffer)
        readers = [self.group[reader] for reader, _ in self._uses(instruction)]
        end = len(self.position)
        if own.is_fusable and instruction.shape == () and all(group.position >= end for group in readers):
            own.position += end  # a loss that nothing waits for must not split the forward loop from the backward one
        if readers:
            self._try_merge(own, min(readers, key=lambda group: group.position))
        for view in instruction.reads:
            self.readers[view.buffer].append((instruction, view))

    def _uses(self, instruction: Instruction) -> Iterator[tuple[Instruction, bool]]:
        """Each reader of the instruction's outputs, and whether it could take the value from a register."""
        for y in instruction.outputs:
            for reader, view in self.readers.get(y.buffer, ()):
                yield reader, view == y and instruction.op not in REDUCTIONS

    def _merge_readers(self, buffer: Buffer) -> None:
        latest: dict[View, Instruction] = {}
        for reader, view in self.readers.get(buffer, ()):
            if not view.is_broadcast and self.group[reader].is_fusable:
                pair = {self.group[reader], self.group[latest.get(view, reader)]}
                if len(pair) == 2:
                    self._try_merge(*sorted(pair, key=lambda group: group.position))
                latest[view] = reader

    def _try_merge(self, early: _Group, late: _Group) -> None:
        """Moves `early` into `late`, unless something needs its results sooner or from memory."""
        if not (early.is_fusable and late.is_fusable and early.members[0].shape == late.members[0].shape):
            return
        if len(early.members) + len(late.members) > _LARGEST_GROUP:
            return
        for member in early.members:
            for reader, direct in self._uses(member):
                group = self.group[reader]
                if group is not early and not (direct if group is late else group.position > late.position):
                    return
        late.members += early.members
        self.group.update(dict.fromkeys(early.members, late))

    def work(self, epilogues: bool) -> list[Work]:
        work: dict[_Group, Work] = {}
        for group in sorted(set(self.group.values()), key=lambda group: group.position):
            members = sorted(group.members, key=self.position.__getitem__)
            if members[0].is_map:
                work[group] = Work(members, None, self._map(members, group))
                if epilogues and group.is_fusable:
                    self._adopt_product(group, work)
            else:
                work[group] = Work(members, members[0], None)
        return list(work.values())

    def _map(self, members: list[Instruction], group: _Group) -> Map:
        stored = [
            member
            for member in members
            if member.outputs[0].buffer in self.results
            or any(self.group[reader] is not group for reader, _ in self._uses(member))
        ]
        return as_map(members, stored)

    def _adopt_product(self, group: _Group, work: dict[_Group, Work]) -> None:
        own = work[group]
        assert own.map is not None
        previous = next((each for each in reversed(work) if each is not group), None)
        for number, x in enumerate(own.map.inputs):
            if not isinstance(x, View) or (product := self._first_read_by(group, x)) is None:
                continue
            # The product moves to the group's place, which keeps its operands alive instead of its result.
            cheap = previous is self.group[product] or sum(view.buffer.size for view in product.reads) <= 4 * x.size
            fused = own.map
            if x.buffer in self.results or any(self.group[reader] is not group for reader, _ in self._uses(product)):
                formula = fused.formula._replace(results=(*fused.formula.results, (number, None)))
                fused = fused._replace(formula=formula, outputs=[*fused.outputs, x])
            if cheap and (epilogue := _epilogue(product, fused, x)):
                del work[self.group[product]]
                work[group] = Work([product, *own.instructions], product, epilogue)
                return

    def _first_read_by(self, group: _Group, x: View) -> Instruction | None:
        """The product whose whole result is x, if nothing needs that before `group` does, or in another way."""
        product = self.writer.get(x.buffer)
        if not (product and product.is_product and product.origin.engine != REFERENCE and x.is_whole):
            return None
        readers = ((self.group[reader], view) for reader, view in self.readers[x.buffer])
        return (
            product
            if all(view == x if each is group else each.position > group.position for each, view in readers)
            else None
        )


def _epilogue(product: Instruction, work: Map, result: View) -> Map | None:
    """The map over the product's (batch, rows, columns), if all its operands can be walked that way."""
    views = {view for view in [*work.inputs, *work.outputs] if isinstance(view, View)}
    matrices = product.result_matrices
    order = matrices.order
    shape, back = [matrices.shape[axis] for axis in order], [order.index(axis) for axis in range(3)]
    flat = {view: each.transpose(back) for view in views if (each := view.transpose(result.order).reshape(shape))}
    return work.with_views(product.result_shape, flat.__getitem__) if len(flat) == len(views) else None


def as_map(members: Sequence[Instruction], stored: Sequence[Instruction]) -> Map:
    """The formula that a group computes. Only the `stored` members' results reach memory."""
    computed = {member.outputs[0] for member in members}
    inputs: list[Argument] = []
    numbers: dict[View, int] = {}
    for x in (x for member in members for x in member.inputs):
        if isinstance(x, View) and x not in computed and x not in numbers:
            numbers[x] = len(inputs)
            inputs.append(x)
    # Each use of a scalar is an operand of its own, so the code does not depend on which are equal.
    scalars = [x for member in members for x in member.inputs if not isinstance(x, View)]
    scalar_numbers = iter(range(len(inputs), len(inputs) + len(scalars)))
    inputs += scalars

    operations: list[Operation] = []
    for member in members:
        operands = tuple(numbers[x] if isinstance(x, View) else next(scalar_numbers) for x in member.inputs)
        y = member.outputs[0]
        if member.op in REDUCTIONS or (member.op == "cast" and member.inputs[0].dtype == y.dtype):
            numbers[y] = operands[0]
        else:
            numbers[y] = len(inputs) + len(operations)
            operations.append(Operation(member.op, operands, y.dtype.name))
    results = tuple((numbers[member.outputs[0]], member.op if member.op in REDUCTIONS else None) for member in stored)
    formula, shape = (Formula(tuple(x.dtype.name for x in inputs), tuple(operations), results), members[0].shape)
    return Map(formula, shape, inputs, [_spanning(member, shape) for member in stored])


def _spanning(member: Instruction, shape: tuple[int, ...]) -> View:
    y = member.outputs[0]
    reduced = member.attrs[0] if member.op in REDUCTIONS else ()
    return y._replace(
        shape=shape, strides=tuple(0 if axis in reduced else stride for axis, stride in enumerate(y.strides))
    )
