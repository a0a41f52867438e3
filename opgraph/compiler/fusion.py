"""Groups maps that visit the same elements, so that each group is one loop.

It takes three steps:

1. Instructions are visited from the last to the first. Each moves later, into the group of its first reader. Groups
   that read the same tensor merge too.
2. Work moves back into an earlier group, where that keeps less in memory.
3. A product takes the first group that reads it as its epilogue.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from opgraph.compiler.maps import as_epilogue, as_map
from opgraph.ir.primitives.elementwise import Cast, Elementwise
from opgraph.kernels.buffers import Buffer, View
from opgraph.kernels.device import Device
from opgraph.kernels.instructions import Gemm, Instruction, Map
from opgraph.kernels.schedule import Group
from opgraph.sizes import estimate

_SMALLEST_SQUARE = 16  # the side of the tiles in which a copy transposes
_MOST_KEPT = 4  # a product may move if that keeps at most this many times its result's size alive


def fuse(instructions: Sequence[Instruction], results: Collection[Buffer], device: Device) -> list[Group]:
    return _Fusion(instructions, set(results), device.largest_group).finish(device.has_epilogues)


class _Fusion:
    def __init__(self, instructions: Sequence[Instruction], results: set[Buffer], largest: int) -> None:
        self.results, self.largest, self.end = results, largest, len(instructions)
        self.position: dict[Instruction | Group, int] = {each: position for position, each in enumerate(instructions)}
        self.group: dict[Instruction, Group] = {}
        self.readers: dict[Buffer, list[tuple[Instruction, View]]] = defaultdict(list)
        self.writer: dict[Buffer, Instruction] = {}
        for instruction in reversed(instructions):
            is_used = any(y.buffer in self.readers or y.buffer in results for y in instruction.outputs)
            if is_used or not instruction.outputs:
                self._visit(instruction)
        for buffer in [buffer for buffer in self.readers if buffer not in self.writer]:
            self._merge_readers(buffer)
        for group in self._groups():
            for early, members in self._computable_sooner(group).items():
                self._try_move_back(members, early)

    def _groups(self) -> list[Group]:
        return sorted(set(self.group.values()), key=self.position.__getitem__)

    def _visit(self, instruction: Instruction) -> None:
        self.group[instruction] = own = Group([instruction])
        self.position[own] = self.position[instruction]
        for y in instruction.outputs:
            if y.buffer not in self.writer:
                self.writer[y.buffer] = instruction
                self._merge_readers(y.buffer)
        readers = [self.group[reader] for reader, _ in self._uses(instruction)]
        is_scalar = instruction.is_map and instruction.shape == ()
        # A loss that nothing waits for goes last, so that it does not split the forward loop from the backward one.
        if is_scalar and all(self.position[group] >= self.end for group in readers):
            self.position[own] += self.end
        if readers:
            self._try_merge(own, min(readers, key=self.position.__getitem__))
        for view in instruction.reads:
            self.readers[view.buffer].append((instruction, view))

    def _uses(self, instruction: Instruction) -> Iterator[tuple[Instruction, bool]]:
        """Each reader of the instruction's outputs, and whether it could take the value from a register."""
        for y in instruction.outputs:
            for reader, view in self.readers.get(y.buffer, ()):
                yield reader, view == y and not instruction.is_reduction

    def _merge_readers(self, buffer: Buffer) -> None:
        """Merges the groups that read the same view of it, so that it is loaded once."""
        latest: dict[View, Instruction] = {}
        for reader, view in self.readers.get(buffer, ()):
            if not view.is_broadcast and reader.is_map:
                pair = {self.group[reader], self.group[latest.get(view, reader)]}
                if len(pair) == 2:
                    self._try_merge(*sorted(pair, key=self.position.__getitem__))
                latest[view] = reader

    def _try_merge(self, early: Group, late: Group) -> None:
        """Moves `early` into `late`, unless something needs its results sooner or from memory."""
        if early.main or late.main or early.instructions[0].shape != late.instructions[0].shape:
            return
        if len(early.instructions) + len(late.instructions) > self.largest:
            return
        for member in early.instructions:
            for reader, is_in_register in self._uses(member):
                group = self.group[reader]
                is_served = is_in_register if group is late else self.position[group] > self.position[late]
                if group is not early and not is_served:
                    return
        late.instructions += early.instructions
        self.group.update(dict.fromkeys(early.instructions, late))

    def _computable_sooner(self, late: Group) -> dict[Group, list[Instruction]]:
        """For each earlier group, the members of `late` that need nothing but what it has in its registers."""
        if late.main:
            return {}
        sooner: dict[Group, list[Instruction]] = defaultdict(list)
        destinations: dict[Instruction, Group] = {}

        def computed_in(x: View) -> Group:
            writer = self.writer.get(x.buffer)
            if writer is None or not isinstance(writer.primitive, Elementwise) or writer.outputs != [x]:
                return late
            return destinations.get(writer, self.group[writer])

        for member in sorted(late.instructions, key=self.position.__getitem__):
            sources = {computed_in(x) for x in member.reads}
            if len(sources) == 1 and late not in sources:
                destinations[member] = early = sources.pop()
                sooner[early].append(member)
        return sooner

    def _try_move_back(self, members: list[Instruction], early: Group) -> None:
        """Moves the members into `early` if less is then stored, or if that spares a reduction a pass of its own.

        So the forward pass may store an activation's slope, and not all that the slope is computed from.
        """
        together = {*early.instructions, *members}
        before, after = (
            sum(estimate(member.outputs[0].buffer.nbytes) for member in self._stored(group))
            for group in (set(early.instructions), together)
        )
        late = self.group[members[0]]
        spares_a_pass = len(members) == len(late.instructions) and any(member.is_reduction for member in members)
        if (after < before or spares_a_pass) and len(together) <= self.largest:
            late.instructions = [member for member in late.instructions if member not in together]
            early.instructions += members
            self.group.update(dict.fromkeys(members, early))

    def _stored(self, members: Collection[Instruction]) -> list[Instruction]:
        """Those whose results must reach memory if they make one loop."""
        return [
            member
            for member in members
            if member.outputs[0].buffer in self.results
            or any(reader not in members for reader, _ in self._uses(member))
        ]

    def finish(self, has_epilogues: bool) -> list[Group]:
        done: dict[Group, None] = {}
        for group in self._groups():
            group.instructions.sort(key=self.position.__getitem__)
            if group.main is None:
                group.map = as_map(group.instructions, self._stored(group.instructions))
                if has_epilogues:
                    self._adopt_product(group, done)
            done[group] = None
        return list(done)

    def _adopt_product(self, group: Group, done: dict[Group, None]) -> None:
        """Makes the group the epilogue of a product that it reads, if there is one that can take it."""
        assert group.map
        previous = next(reversed(done), None)
        for number, x in enumerate(group.map.inputs):
            if not isinstance(x, View) or (product := self._first_read_by(group, x)) is None:
                continue
            kept = sum(view.footprint for view in product.reads if view.buffer in self.writer)
            # The product moves to the group's place, which keeps its operands alive instead of its result.
            cheap = previous is self.group[product] or kept <= _MOST_KEPT * x.footprint
            fused = group.map
            if x.buffer in self.results or any(self.group[reader] is not group for reader, _ in self._uses(product)):
                # Others need the product itself, so the epilogue stores that too.
                body = fused.body._replace(results=(*fused.body.results, (number, None)))
                fused = fused._replace(body=body, outputs=[*fused.outputs, x])
            if cheap and (epilogue := as_epilogue(product, fused, x)) and not _only_transposes(group, epilogue):
                del done[self.group[product]]
                group.instructions, group.map = [product, *group.instructions], epilogue
                return

    def _first_read_by(self, group: Group, x: View) -> Instruction | None:
        """The product whose whole result is x, if nothing needs that before `group` does, or in another way."""
        product = self.writer.get(x.buffer)
        if not (product and isinstance(product.primitive, Gemm) and x.is_whole):
            return None
        readers = [(self.group[reader], view) for reader, view in self.readers[x.buffer]]
        time = self.position[group]
        is_first = all(view == x if each is group else self.position[each] > time for each, view in readers)
        return product if is_first else None


def _only_transposes(group: Group, epilogue: Map) -> bool:
    """Such a copy is quicker on its own, where it moves whole tiles. An epilogue would scatter each element."""
    first, *others = group.instructions
    if others or not isinstance(first.primitive, Cast):
        return False
    (*_, rows, columns), (*_, row_step, _) = epilogue.outputs[0].shape, epilogue.outputs[0].strides
    return estimate(row_step) == 1 and min(estimate(rows), estimate(columns)) >= _SMALLEST_SQUARE
