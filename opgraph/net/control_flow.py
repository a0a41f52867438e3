"""Python functions as the bodies of loops and branches.

A function is called on blobs that stand for its parameters, while the net records the operators that it adds.
Those become a sub-net, whose inputs are the parameters and three kinds of hidden ones:

- *state*: blobs from outside that the function overwrites, which a loop carries;
- a *key*, if it draws random numbers, which a loop carries too;
- *captured* blobs from outside, which it only reads.
"""

import numbers
import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from opgraph import math
from opgraph.dims import shapes_differ
from opgraph.dtypes import DType
from opgraph.errors import DefinitionError, Error, ShapeError
from opgraph.net.trees import keys_in, leaves, with_leaves
from opgraph.net.weak_values import Type, adapted, check_constants_fit, entering
from opgraph.schema import OperatorDef, SubNet, TensorSpec, registry, subnets
from opgraph.tensor_code import Blob, as_names


class Recorded(NamedTuple):
    ops: list[OperatorDef]
    overwritten: list[str]
    """Blobs from outside, such as a norm's statistics."""


class Recorder(Protocol):
    """A `Net`, or the one that a file's reader is building."""

    def add(self, type: str, inputs: Any = (), outputs: Any = None, **args: Any) -> Any: ...
    def spec(self, blob: str) -> TensorSpec | None: ...
    def fresh_blob(self, stem: str, spec: TensorSpec | None = None) -> Blob: ...
    def recording(self) -> AbstractContextManager[Recorded]: ...
    def only_float(self) -> DType | None: ...
    def restore_point(self) -> Callable[[], None]: ...


class Key(NamedTuple):
    """The blobs that hold a sub-net's random key."""

    first: str
    """Outside it."""
    parameter: str
    following: str
    """Inside it, the key of a loop's next iteration."""

    def advance(self) -> OperatorDef:
        return OperatorDef(type="NextKey", inputs=(self.parameter,), outputs=(self.following,))


class Traced(NamedTuple):
    """A function that has been called on blobs that stand for its parameters."""

    parameters: list[str]
    ops: list[OperatorDef]
    overwritten: list[str]
    result: Any
    """The tree that it returned."""
    outputs: list[str]
    """The leaves of that tree."""
    types: list[Type]
    """One for each output."""
    refusal: str | None = None

    def as_subnet(
        self, inputs: Sequence[str], outputs: Sequence[str], own_key: Sequence[Key], carried_keys: Sequence[Key] = ()
    ) -> SubNet:
        """It draws from `own_key`, which is one key or none, and computes the next of each of `carried_keys`."""
        return SubNet(
            inputs=as_names(inputs),
            ops=(*self.ops, *(key.advance() for key in carried_keys)),
            outputs=as_names(outputs),
            key=own_key[0].parameter if own_key else None,
            refusal=self.refusal,
        )

    def typed(self, results: Sequence[Blob]) -> list[Blob]:
        """The operator's results, each as weak as the output that it comes from."""
        return [each.given_to(y) for each, y in zip(self.types, results, strict=True)]

    def captured(self, *more_outputs: str) -> list[str]:
        return subnets.captured_by(self.ops, [*self.outputs, *more_outputs], self.parameters)


def _trace(
    net: Recorder, function: Callable[..., Any], trees: Sequence[Any], types: Sequence[Type], like: Sequence[Type] = ()
) -> Traced:
    """Calls `function(*trees)` with new blobs of these `types` as leaves. Weak results adapt to those in `like`."""
    if not callable(function):
        raise DefinitionError(f"a body is a function, but {function!r} came")
    with net.recording() as recorded:
        parameters = [each.given_to(net.fresh_blob("parameter", each.spec and each.spec.bare())) for each in types]
        result = function(*with_leaves(tuple(trees), parameters))
        outputs = list(map(math.asarray, leaves(result)))
        outputs[: len(like)] = map(adapted, outputs, like)
        check_constants_fit(leaves(result), outputs)
        output_types = list(map(Type.of, outputs))
    return Traced(
        list(map(str, parameters)), recorded.ops, recorded.overwritten, result, list(map(str, outputs)), output_types
    )


def _trace_loop_body(
    net: Recorder, body: Callable[..., Any], init: Any, xs: Sequence[Any], rows: Sequence[Type]
) -> tuple[list[Blob], Traced]:
    """The first carries, and the body. It is called again once a weak carry has the dtype that the body gives it."""
    carries = entering(leaves(init), net.only_float())
    while True:
        types, forget_declarations = list(map(Type.of, carries)), net.restore_point()
        traced = _trace(net, body, [init, *xs], [*types, *rows], types)
        changed = list(map(adapted, carries, traced.types))
        if all(map(operator.is_, changed, carries)):
            check_constants_fit(leaves(init), carries)
            return carries, traced
        carries[: len(changed)] = changed
        forget_declarations()


def _check_carry(init: Any, carry: Any) -> None:
    if len(leaves(carry)) != len(leaves(init)):
        raise DefinitionError(f"the carry begins as {len(leaves(init))} blobs, but the body gives {len(leaves(carry))}")
    if keys_in(carry) != keys_in(init):
        raise DefinitionError(f"the carry begins with the keys {keys_in(init)}, but the body gives {keys_in(carry)}")


def _keys(net: Recorder, *functions: Traced) -> list[Key]:
    """One key for these functions, or none if they draw no random numbers."""
    ops = [op for traced in functions for op in traced.ops if registry[op.type].draws(op.args)]
    if not ops:
        return []
    in_test = any("is_test" not in registry[op.type].args.model_fields or op.args.get("draws_in_test") for op in ops)
    first = net.add("RandomKey", is_test=all(op.args.get("is_test") for op in ops), draws_in_test=in_test)
    return [Key(str(first), str(net.fresh_blob("key")), str(net.fresh_blob("key")))]


def _fresh(net: Recorder, stem: str, count: int) -> list[Blob]:
    return [net.fresh_blob(stem) for _ in range(count)]


def _without_defaults(args: dict[str, Any]) -> dict[str, Any]:
    """So that a net's listing shows only the arguments that were set. A `max_steps` of 0 is one."""
    return {name: value for name, value in args.items() if value is not None and value is not False}


def scan(net: Recorder, body: Callable[..., Any], init: Any, xs: Any, length: Any, **args: bool) -> tuple[Any, Any]:
    scanned = entering(leaves(xs), net.only_float())
    if length is None and not scanned:
        raise DefinitionError("a scan needs `xs` or a `length`")
    if isinstance(length, numbers.Real) and not (isinstance(length, numbers.Integral) and int(length) >= 0):
        raise DefinitionError(f"a scan's length is an integer, 0 or more, but {length} came")
    carries, step = _trace_loop_body(net, body, init, [xs], list(map(_row_of, scanned)))
    if not (isinstance(step.result, tuple | list) and len(step.result) == 2):
        raise DefinitionError("a scan's body returns a pair: the next carry, and what to stack or None")
    next_carry, y = step.result
    _check_carry(init, next_carry)

    count, keys, state = len(carries), _keys(net, step), step.overwritten
    carry_parameters, rows = step.parameters[:count], step.parameters[count:]
    next_carries, ys = step.outputs[:count], step.outputs[count:]
    if length is not None:  # the body ignores these rows, which only set the number of steps
        scanned.append(math.arange(length))
        rows.append(net.fresh_blob("step"))
    captured = [blob for blob in step.captured() if blob not in state]
    inputs = [*carry_parameters, *state, *(key.parameter for key in keys), *rows, *captured]
    outputs = [*next_carries, *state, *(key.following for key in keys), *ys]
    lasts, stacked = _fresh(net, "Scan", count), _fresh(net, "Scan", len(ys))
    if not (lasts or stacked or state):
        raise DefinitionError("a scan's body must give a carry or something to stack")
    net.add(
        "Scan",
        as_names([*carries, *state, *(key.first for key in keys), *scanned, *captured]),
        [*lasts, *state, *_fresh(net, "key", len(keys)), *stacked],
        body=step.as_subnet(inputs, outputs, keys, carried_keys=keys),
        carries=count + len(state) + len(keys),
        scanned=len(scanned),
        **_without_defaults(args),
    )
    results = step.typed([*lasts, *stacked])
    return with_leaves(init, results[:count]), with_leaves(y, results[count:])


def _row_of(x: Blob) -> Type:
    spec = x.net.spec(x)
    if spec and not spec.ndim:
        raise ShapeError(f"{str(x)!r} is a scalar, so it has no axis to scan")
    return Type(spec and spec.with_shape(spec.shape[1:]), x.is_weak)


def while_loop(net: Recorder, test: Callable[..., Any], body: Callable[..., Any], init: Any, **args: Any) -> Any:
    carries, step = _trace_loop_body(net, body, init, [], [])
    _check_carry(init, step.result)
    check = _trace(net, test, [init], list(map(Type.of, carries)))
    if check.overwritten or len(check.outputs) != 1:
        raise DefinitionError("a loop's test returns one bool, and writes to no blob from outside")

    state, step_key, check_key = step.overwritten, _keys(net, step), _keys(net, check)
    keys = step_key + check_key
    captured = [blob for blob in dict.fromkeys(step.captured() + check.captured()) if blob not in state]
    hidden = [*state, *(key.parameter for key in keys), *captured]
    outputs = [*step.outputs, *state, *(key.following for key in keys)]
    lasts = _fresh(net, "While", len(carries))
    net.add(
        "While",
        as_names([*carries, *state, *(key.first for key in keys), *captured]),
        [*lasts, *state, *_fresh(net, "key", len(keys)), net.fresh_blob("steps")],
        test=check.as_subnet([*check.parameters, *hidden], check.outputs, check_key),
        body=step.as_subnet([*step.parameters, *hidden], outputs, step_key, carried_keys=keys),
        **_without_defaults(args),
    )
    return with_leaves(init, step.typed(lasts))


def cond(
    net: Recorder, condition: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], operands: Any
) -> Any:
    flag, given = math.asarray(condition), entering(leaves(operands), net.only_float())
    types, forget_declarations = list(map(Type.of, given)), net.restore_point()
    first = _trace(net, if_true, operands, types)
    second = _trace(net, if_false, operands, types, first.types)
    if any(a.is_weak and a != b for a, b in zip(first.types, second.types, strict=False)):
        forget_declarations()  # a weak result of the first branch takes the second one's dtype
        first = _trace(net, if_true, operands, types, second.types)
        second = _trace(net, if_false, operands, types, first.types)
    if len(first.outputs) != len(second.outputs):
        raise DefinitionError(f"one branch gives {len(first.outputs)} blobs, but the other {len(second.outputs)}")
    if keys_in(first.result) != keys_in(second.result):
        raise DefinitionError(
            f"one branch gives the keys {keys_in(first.result)}, but the other {keys_in(second.result)}"
        )
    for (a, _), (b, _) in zip(first.types, second.types, strict=True):
        if a and b and (a.dtype != b.dtype or shapes_differ(a.shape, b.shape)):
            raise ShapeError(f"one branch gives {a.bare()}, but the other {b.bare()}")
    return with_leaves(first.result, second.typed(add_if(net, flag, given, first, second)))


def trace_leniently(net: Recorder, branches: Sequence[Callable[[], Any]]) -> list[Traced]:
    """For a file's branches, which may fit only the shapes for which they are taken.

    One that raises an error becomes a sub-net that raises it when it is taken. If all do, that error is raised now.
    """
    traced, errors = {}, {}
    for position, branch in enumerate(branches):
        try:
            traced[position] = _trace(net, branch, [], [])
        except Error as error:
            errors[position] = error
    if not traced:
        raise errors[0]
    stand_in = traced[max(traced)]._replace(ops=[], outputs=[])
    return [traced.get(i) or stand_in._replace(refusal=str(errors[i])) for i in range(len(branches))]


def add_if(net: Recorder, condition: str, given: Sequence[Blob], first: Traced, second: Traced) -> list[Blob]:
    """Adds the operator for two traced branches, whose parameters take the blobs `given`."""
    state, keys = list(dict.fromkeys(first.overwritten + second.overwritten)), _keys(net, first, second)
    captured = list(dict.fromkeys(first.captured(*state) + second.captured(*state)))
    hidden = [*(key.parameter for key in keys), *captured]
    if_true, if_false = (
        branch.as_subnet([*branch.parameters, *hidden], [*branch.outputs, *state], keys) for branch in (first, second)
    )
    results = _fresh(net, "If", len(first.types))
    if not (results or state):
        raise DefinitionError("a branch must return a blob, or write to one from outside")
    inputs = [condition, *map(str, given), *(key.first for key in keys), *captured]
    net.add("If", inputs, [*results, *state], if_true=if_true, if_false=if_false)
    return results
