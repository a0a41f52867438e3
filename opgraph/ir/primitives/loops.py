"""The one primitive that runs a graph: over the rows of tensors, while a condition holds, or only if it does."""

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import NamedTuple, TypeAlias

from opgraph.dtypes import BOOL, DType
from opgraph.ir.core import Primitive, Shape, Tensor
from opgraph.ir.graph import Graph, ancestors
from opgraph.ir.primitives.calls import Output
from opgraph.ir.primitives.sources import Input, Unset, full
from opgraph.sizes import are_same, estimate

Step: TypeAlias = Callable[[list[Tensor]], tuple[list[Tensor], list[Tensor]]]
"""Takes the carries and the rows. Gives the next carries with the rows to stack, and the checks that nothing reads."""

_LONG = 10**6  # iterations


class Course(NamedTuple):
    """Which iterations a loop runs."""

    length: int | None
    """At most this many."""
    is_conditional: bool = False
    """Whether it also ends as soon as its first carry is false."""
    reverse: bool = False

    @property
    def repeats(self) -> bool:
        return not (self.is_conditional and are_same(self.length, 1))

    @property
    def is_interruptible(self) -> bool:
        """Whether it may take so long that signals must be let in."""
        return self.length is None or estimate(self.length) >= _LONG


class Loop(Primitive, eq=False):
    """Its inputs are the first carries, the tensors to scan, and what the body captures.

    The body takes a row of each scanned one. `Output` picks the last carries, and then the stacked rows.
    """

    is_pure = False
    course: Course
    carries: int
    scanned: int
    body: Graph = field(repr=False)

    __hash__, __eq__ = object.__hash__, object.__eq__

    @property
    def may_refuse(self) -> bool:  # type: ignore[override]
        return self.course.is_interruptible or any(node.primitive.may_refuse for node in self.body.nodes)

    def result_shape(self, *inputs: Tensor) -> Shape:
        return ()

    def result_dtype(self, *inputs: Tensor) -> DType:
        return BOOL

    def results(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        node = self(*inputs)
        stacked = () if self.course.length is None else (self.course.length,)
        return [
            Output(y.shape if index < self.carries else (*stacked, *y.shape), y.dtype, index)(node)
            for index, y in enumerate(self.body.outputs)
        ]


def loop(step: Step, carries: Sequence[Tensor], xs: Sequence[Tensor], course: Course) -> list[Tensor]:
    """`step` is traced once. It may read any older tensor, and what does not change from step to step moves outside."""
    if course.length == 1 and not course.is_conditional:
        results, _ = step([*carries, *(x.reshape(*x.shape[1:]) for x in xs)])
        return [y if index < len(carries) else y.reshape(1, *y.shape) for index, y in enumerate(results)]
    start = full((), 0, BOOL).serial  # older tensors are outside the body
    parameters = [Input(x.shape, x.dtype)() for x in carries] + [Input(x.shape[1:], x.dtype)() for x in xs]
    outputs, checks = step(parameters)
    if course.length == 0:
        return [*carries, *(full((0, *y.shape), 0, y.dtype) for y in outputs[len(carries) :])]

    inner, varying = {x: x for x in parameters}, set(parameters)
    captured: dict[Tensor, Tensor] = {}

    def inside(x: Tensor) -> Tensor:
        """What stands for x in the body. A tensor from outside becomes another input of it."""
        if x not in inner:
            inner[x] = captured[x] = Input(x.shape, x.dtype)()
        return inner[x]

    for node in ancestors([*outputs, *checks], lambda node: node.serial < start and not node.is_constant):
        is_movable = course.repeats and node.primitive.is_pure and not node.primitive.may_refuse
        if node.is_constant:
            inner[node] = node
        elif node not in inner and not (is_movable and varying.isdisjoint(node.inputs)):
            inner[node] = node.with_inputs(tuple(map(inside, node.inputs)))
            varying.add(node)
    outputs, checks = list(map(inside, outputs)), list(map(inside, checks))
    body = Graph.of([*parameters, *captured.values()], outputs, checks)
    return Loop(course, len(carries), len(xs), body).results([*carries, *xs, *captured])


def choose(condition: Tensor, if_true: Step, if_false: Step, like: Sequence[tuple[Shape, DType]]) -> list[Tensor]:
    """The results of one of two steps, which take nothing. Each is a loop that runs at most once."""

    def guarded(step: Step, flag: Tensor, earlier: Sequence[Tensor]) -> list[Tensor]:
        def body(carries: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            results, checks = step([])
            return [carries[0], *results], checks

        return loop(body, [flag, *earlier], [], Course(1, is_conditional=True))[1:]

    return guarded(if_false, ~condition, guarded(if_true, condition, [Unset(*each)() for each in like]))
