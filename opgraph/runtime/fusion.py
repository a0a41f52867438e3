"""The fourth pass: groups maps that visit the same elements, so that each group is one loop.

Instructions are visited last first, and move later. One joins its first reader's group, and groups that read the
same tensor merge. Then work moves back where that keeps less in memory, and a product takes the first group that
reads it as its epilogue.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from opgraph.kernels.lazy.tensor import ELEMENTWISE, REDUCTIONS
from opgraph.kernels.storage import Buffer, View
from opgraph.kernels.work import Instruction, Work
from opgraph.runtime.loops import as_epilogue, as_map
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
            is_used = any(y.buffer in self.readers or y.buffer in results for y in instruction.outputs)
            if is_used or instruction.op == "check":
                self._visit(instruction)
        for buffer in [buffer for buffer in self.readers if buffer not in self.writer]:
            self._merge_readers(buffer)
        for group in self._groups():
            for early, members in self._computable_sooner(group).items():
                self._try_hoist(members, early)

    def _groups(self) -> list[_Group]:
        return sorted(set(self.group.values()), key=lambda group: group.position)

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

    def _computable_sooner(self, late: _Group) -> dict[_Group, list[Instruction]]:
        """The members that need nothing but what one earlier group has in its registers."""
        sooner: dict[_Group, list[Instruction]] = defaultdict(list)
        homes: dict[Instruction, _Group] = {}

        def home(x: View) -> _Group:
            writer = self.writer.get(x.buffer)
            if writer is None or writer.op not in ELEMENTWISE or writer.outputs != [x]:
                return late
            return homes.get(writer, self.group[writer])

        for member in sorted(late.members, key=self.position.__getitem__) if late.is_fusable else ():
            early, *others = {home(x) for x in member.reads} or {late}
            if not others and early is not late and early.is_fusable:
                homes[member] = early
                sooner[early].append(member)
        return sooner

    def _try_hoist(self, members: list[Instruction], early: _Group) -> None:
        """If that stores less, as a slope instead of all that it is made of, or spares a reduction its own pass."""
        together = {*early.members, *members}
        before, after = (
            sum(member.outputs[0].buffer.nbytes for member in self._stored(group))
            for group in (set(early.members), together)
        )
        late = self.group[members[0]]
        spares_a_pass = len(members) == len(late.members) and any(member.op in REDUCTIONS for member in members)
        if (after < before or spares_a_pass) and len(together) <= _LARGEST_GROUP:
            late.members = [member for member in late.members if member not in together]
            early.members += members
            self.group.update(dict.fromkeys(members, early))

    def _stored(self, members: Collection[Instruction]) -> list[Instruction]:
        """Those whose results must reach memory if they make one loop."""
        return [
            member
            for member in members
            if member.outputs[0].buffer in self.results
            or any(reader not in members for reader, _ in self._uses(member))
        ]

    def work(self, epilogues: bool) -> list[Work]:
        work: dict[_Group, Work] = {}
        for group in self._groups():
            members = sorted(group.members, key=self.position.__getitem__)
            if members[0].is_map:
                work[group] = Work(members, None, as_map(members, self._stored(members)))
                if epilogues and group.is_fusable:
                    self._adopt_product(group, work)
            else:
                work[group] = Work(members, members[0], None)
        return list(work.values())

    def _adopt_product(self, group: _Group, work: dict[_Group, Work]) -> None:
        own = work[group]
        assert own.map is not None
        previous = next((each for each in reversed(work) if each is not group), None)
        for number, x in enumerate(own.map.inputs):
            if not isinstance(x, View) or (product := self._first_read_by(group, x)) is None:
                continue
            kept = sum(min(view.size, view.buffer.size) for view in product.reads if view.buffer in self.writer)
            # The product moves to the group's place, which keeps its operands alive instead of its result.
            cheap = previous is self.group[product] or kept <= 4 * x.size
            fused = own.map
            if x.buffer in self.results or any(self.group[reader] is not group for reader, _ in self._uses(product)):
                formula = fused.formula._replace(results=(*fused.formula.results, (number, None)))
                fused = fused._replace(formula=formula, outputs=[*fused.outputs, x])
            if cheap and (epilogue := as_epilogue(product, fused, x)):
                del work[self.group[product]]
                work[group] = Work([product, *own.instructions], product, epilogue)
                return

    def _first_read_by(self, group: _Group, x: View) -> Instruction | None:
        """The product whose whole result is x, if nothing needs that before `group` does, or in another way."""
        product = self.writer.get(x.buffer)
        if not (product and product.is_product and product.origin.engine != REFERENCE and x.is_whole):
            return None
        readers = ((self.group[reader], view) for reader, view in self.readers[x.buffer])
        is_first = all(view == x if each is group else each.position > group.position for each, view in readers)
        return product if is_first else None
