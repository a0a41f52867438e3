"""A graph: tensors in the order in which they are computed."""

from __future__ import annotations

import contextvars
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from opgraph.ir.core import Tensor
from opgraph.ir.origin import CURRENT

Rule: TypeAlias = Callable[[Tensor], Tensor | None]
"""Gives what should stand for a node, built on its inputs, or None to keep it."""


def ancestors(roots: Iterable[Tensor], stop: Callable[[Tensor], bool] = lambda _: False) -> list[Tensor]:
    """The roots and all that they depend on, oldest first. The walk leaves out, and ends at, what `stop` accepts."""
    seen: set[Tensor] = set()
    pending = list(roots)
    while pending:
        tensor = pending.pop()
        if tensor not in seen and not stop(tensor):
            seen.add(tensor)
            pending += tensor.inputs
    return sorted(seen, key=operator.attrgetter("serial"))


@dataclass(frozen=True, eq=False)
class Graph:
    """It never changes: a pass makes another, which shares the nodes that stay."""

    inputs: tuple[Tensor, ...]
    nodes: tuple[Tensor, ...]
    """Each follows what it reads."""
    outputs: tuple[Tensor, ...]
    checks: tuple[Tensor, ...] = ()
    """Nodes that run though nothing reads them."""

    @classmethod
    def of(cls, inputs: Sequence[Tensor], outputs: Sequence[Tensor], checks: Sequence[Tensor] = ()) -> Graph:
        nodes = ancestors([*outputs, *checks], stop=set(inputs).__contains__)
        return cls(tuple(inputs), tuple(nodes), tuple(outputs), tuple(checks))

    def read_once(self) -> set[int]:
        """The serials of the nodes that have just one reader, which a rule may therefore take apart."""
        reads = Counter(x.serial for node in self.nodes for x in node.inputs)
        reads.update(x.serial for x in self.outputs + self.checks)
        return {serial for serial, count in reads.items() if count == 1}

    def rewritten(self, rule: Rule) -> Graph:
        """Applies the rule to each node, and to the nodes that the rule makes. What is then unused is dropped."""
        replacements, nodes = {x: x for x in self.inputs}, []

        def visit(old: Tensor) -> None:
            inputs = tuple([replacements[x] for x in old.inputs])
            node = old if all(map(operator.is_, inputs, old.inputs)) else old.with_inputs(inputs)
            CURRENT.set(node.origin)
            if (better := rule(node)) is None:
                replacements[old] = replacements[node] = node
                nodes.append(node)
            else:
                assert (better.shape, better.dtype) == (node.shape, node.dtype), f"{node.primitive} became {better}"
                for new in ancestors([better], stop=replacements.__contains__):
                    visit(new)
                replacements[old] = replacements[better]

        context = contextvars.copy_context()  # so that no origin outlasts the pass
        for node in self.nodes:
            context.run(visit, node)
        if all(map(operator.is_, nodes, self.nodes)) and len(nodes) == len(self.nodes):
            return self
        outputs, checks = (tuple(replacements[x] for x in roots) for roots in (self.outputs, self.checks))
        used = set(ancestors(outputs + checks))
        return Graph(self.inputs, tuple(node for node in nodes if node in used), outputs, checks)

    def __str__(self) -> str:
        names = {node: f"%{number}" for number, node in enumerate(self.inputs + self.nodes)}

        def listed(tensors: Iterable[Tensor]) -> str:
            return ", ".join(names[x] for x in tensors)

        def declared(x: Tensor) -> str:
            return f"{names[x]}: {x.dtype}{list(x.shape)}"

        lines = [f"graph({', '.join(map(declared, self.inputs))})"]
        for node in self.nodes:
            lines.append(f"{declared(node)} = {node.primitive}({listed(node.inputs)})  # {node.origin.label}")
        ends = {"check": self.checks, "return": self.outputs}
        lines += [f"{word} {listed(roots)}" for word, roots in ends.items() if roots]
        return "\n  ".join(lines)

    def verify(self) -> None:
        """Raises an AssertionError unless each node follows its inputs and has the type that its rules give."""
        defined = set(self.inputs)
        for node in self.nodes:
            primitive, where = node.primitive, f"{node.primitive} from {node.origin.title}"
            assert node not in defined, f"{where} is listed twice"
            assert defined.issuperset(node.inputs), f"{where} comes before one of its inputs"
            wanted = tuple(primitive.result_shape(*node.inputs)), primitive.result_dtype(*node.inputs)
            assert (node.shape, node.dtype) == wanted, f"{where} is {node}, but its rules give {wanted}"
            defined.add(node)
        assert defined.issuperset(self.outputs + self.checks), "an output is not among the nodes"
