"""Python functions as the bodies of loops and branches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from opgraph import math
from opgraph.dims import shapes_differ
from opgraph.dtypes import FLOAT32, is_float
from opgraph.errors import DefinitionError, Error, ShapeError
from opgraph.schema import OperatorDef, SubNet, TensorSpec, registry
from opgraph.tensor_code import Blob, as_names
from opgraph.tensor_code.drafts import captured_by


class Recorded(NamedTuple):
    ops: list[OperatorDef]
    overwritten: list[str]
    """Blobs from outside, such as a norm's statistics."""


class Recorder(Protocol):
    """The net."""

    def add(self, type: str, inputs: Any = (), outputs: Any = None, **args: Any) -> Any: ...
    def spec(self, blob: str) -> TensorSpec | None: ...
    def fresh_blob(self, stem: str, spec: TensorSpec | None = None) -> Blob: ...
    def recording(self) -> AbstractContextManager[Recorded]: ...
    def scope(self, name: str | None, *, reuse: bool = False) -> AbstractContextManager[None]: ...


def leaves(tree: Any) -> list[Any]:
    """Of a blob, None, or tuples of those. A list of numbers is an array."""
    if tree is None:
        return []
    is_array = isinstance(tree, list) and tree and all(isinstance(each, int | float) for each in tree)
    return (
        [leaf for each in tree for leaf in leaves(each)] if isinstance(tree, tuple | list) and not is_array else [tree]
    )


def rebuilt(tree: Any, blobs: Iterator[Any]) -> Any:
    """In the form of `tree`."""
    if tree is None:
        return None
    if (found := leaves(tree)) and found[0] is tree:
        return next(blobs)
    items = [rebuilt(each, blobs) for each in tree]
    return tree._make(items) if hasattr(tree, "_make") else tuple(items)


def _settled(value: Any, like: TensorSpec | None = None) -> Blob:
    """As a blob. If its dtype is open it takes that of `like`, or else Python's floats are float32."""
    blob: Blob = math.asarray(value)
    if not blob.is_weak:
        return blob
    if like and (is_float(like.dtype) or like.dtype.kind == blob.dtype.kind):
        return blob.astype(like.dtype)
    return blob.astype(FLOAT32 if is_float(blob.dtype) else blob.dtype)


class Traced(NamedTuple):
    """A function that has been run on blobs that stand for its parameters."""

    parameters: list[str]
    ops: list[OperatorDef]
    overwritten: list[str]
    result: Any
    outputs: list[str]
    specs: list[TensorSpec | None]
    """Of the outputs."""
    refusal: str | None = None

    def closed(self, inputs: Sequence[str], outputs: Sequence[str], key: str | None, *more: OperatorDef) -> SubNet:
        return SubNet(
            inputs=as_names(inputs), ops=(*self.ops, *more), outputs=as_names(outputs), key=key, refusal=self.refusal
        )

    def captured(self, *outputs: str) -> list[str]:
        return captured_by(self.ops, [*self.outputs, *outputs], self.parameters)


def _trace(
    net: Recorder, function: Callable[..., Any], trees: Sequence[Any], specs: Sequence[Any], like: Sequence[Any] = ()
) -> Traced:
    """`specs` are those of the trees' leaves, and `like` those that the first results should have."""
    if not callable(function):
        raise DefinitionError(f"a body is a function, but {function!r} came")
    with net.recording() as recorded:
        parameters = [net.fresh_blob("parameter", spec and spec.with_shape(spec.shape)) for spec in specs]
        result = function(*rebuilt(tuple(trees), iter(parameters)))
        wanted = dict(enumerate(like))
        outputs = [str(_settled(leaf, wanted.get(i))) for i, leaf in enumerate(leaves(result))]
        output_specs = list(map(net.spec, outputs))
    return Traced(list(map(str, parameters)), *recorded, result, outputs, output_specs)


def _trace_with_carries(
    net: Recorder, function: Callable[..., Any], init: Any, rows: Sequence[Any], row_specs: Sequence[Any]
) -> tuple[list[Blob], Traced]:
    """A first carry whose dtype is open, such as 0, takes the one that the body gives it."""
    given = list(map(math.asarray, leaves(init)))
    carries = list(map(_settled, given))
    specs = list(map(net.spec, carries))
    traced = _trace(net, function, [init, *rows], [*specs, *row_specs], specs)
    pairs = list(zip(given, specs, traced.specs, strict=False))
    if any(x.is_weak and old and new and old.dtype != new.dtype for x, old, new in pairs):
        carries = [_settled(x, new) for x, _, new in pairs] + carries[len(pairs) :]
        specs = list(map(net.spec, carries))
        with net.scope("", reuse=True):
            traced = _trace(net, function, [init, *rows], [*specs, *row_specs], specs)
    return carries, traced


def _check_form(init: Any, carry: Any) -> None:
    if len(leaves(carry)) != len(leaves(init)):
        raise DefinitionError(f"the carry begins as {len(leaves(init))} blobs, but the body gives {len(leaves(carry))}")


class Key(NamedTuple):
    """The carry that a function which draws random numbers gets."""

    first: str
    parameter: str
    following: OperatorDef


def _keys(net: Recorder, *functions: Traced) -> list[Key]:
    """One, or none if nothing draws."""
    ops = [op for traced in functions for op in traced.ops if registry[op.type].draws(op.args)]
    if not ops:
        return []
    in_test = any("is_test" not in registry[op.type].args.model_fields or op.args.get("draws_in_test") for op in ops)
    first = net.add("RandomKey", is_test=all(op.args.get("is_test") for op in ops), draws_in_test=in_test)
    parameter, following = (str(net.fresh_blob("key")) for _ in range(2))
    return [Key(str(first), parameter, OperatorDef(type="NextKey", inputs=(parameter,), outputs=(following,)))]


def _fresh(net: Recorder, stem: str, count: int) -> list[Blob]:
    return [net.fresh_blob(stem) for _ in range(count)]


def scan(net: Recorder, body: Callable[..., Any], init: Any, xs: Any, length: Any, **args: bool) -> tuple[Any, Any]:
    scanned = list(map(_settled, leaves(xs)))
    if length is None and not scanned:
        raise DefinitionError("a scan needs `xs` or a `length`")
    if isinstance(length, float) or (isinstance(length, int) and length < 0):
        raise DefinitionError(f"a scan's length is an integer, 0 or more, but {length} came")
    specs = list(map(net.spec, scanned))
    for x, spec in zip(scanned, specs, strict=True):
        if spec and not spec.ndim:
            raise ShapeError(f"{str(x)!r} is a scalar, so it has no axis to scan")
    carries, step = _trace_with_carries(
        net, body, init, [xs], [spec and spec.with_shape(spec.shape[1:]) for spec in specs]
    )
    if not (isinstance(step.result, tuple | list) and len(step.result) == 2):
        raise DefinitionError("a scan's body returns a pair: the next carry, and what to stack or None")
    _check_form(init, step.result[0])

    count, keys, state = len(carries), _keys(net, step), step.overwritten
    steps = [] if length is None else [math.arange(length)]  # only its length counts
    captured = [blob for blob in step.captured() if blob not in state]
    inner = [*step.parameters[:count], *state, *(key.parameter for key in keys), *step.parameters[count:]]
    outputs = [*step.outputs[:count], *state, *(key.following.outputs[0] for key in keys), *step.outputs[count:]]
    inner += [*_fresh(net, "step", len(steps)), *captured]
    lasts, stacked = _fresh(net, "Scan", count), _fresh(net, "Scan", len(step.outputs) - count)
    if not (lasts or stacked or state):
        raise DefinitionError("a scan's body must give a carry or something to stack")
    net.add(
        "Scan",
        [*map(str, carries), *state, *(key.first for key in keys), *map(str, scanned), *steps, *captured],
        [*lasts, *state, *_fresh(net, "key", len(keys)), *stacked],
        body=step.closed(inner, outputs, keys[0].parameter if keys else None, *(key.following for key in keys)),
        carries=count + len(state) + len(keys),
        scanned=len(scanned) + len(steps),
        **{name: value for name, value in args.items() if value},
    )
    return rebuilt(init, iter(lasts)), rebuilt(step.result[1], iter(stacked))


def while_loop(net: Recorder, test: Callable[..., Any], body: Callable[..., Any], init: Any, **args: Any) -> Any:
    carries, step = _trace_with_carries(net, body, init, [], [])
    _check_form(init, step.result)
    check = _trace(net, test, [init], list(map(net.spec, carries)))
    if check.overwritten or len(check.outputs) != 1:
        raise DefinitionError("a loop's test returns one bool, and writes to no blob from outside")

    state, step_keys, check_keys = step.overwritten, _keys(net, step), _keys(net, check)
    keys = step_keys + check_keys
    captured = [blob for blob in dict.fromkeys(step.captured() + check.captured()) if blob not in state]
    shared = [*state, *(key.parameter for key in keys), *captured]
    outputs, lasts = (
        [*step.outputs, *state, *(key.following.outputs[0] for key in keys)],
        _fresh(net, "While", len(carries)),
    )
    step_key, check_key = (each[0].parameter if each else None for each in (step_keys, check_keys))
    net.add(
        "While",
        [*map(str, carries), *state, *(key.first for key in keys), *captured],
        [*lasts, *state, *_fresh(net, "key", len(keys)), net.fresh_blob("steps")],
        test=check.closed([*check.parameters, *shared], check.outputs, check_key),
        body=step.closed([*step.parameters, *shared], outputs, step_key, *(key.following for key in keys)),
        **{name: value for name, value in args.items() if value is not None and value is not False},
    )
    return rebuilt(init, iter(lasts))


def cond(
    net: Recorder, condition: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], operands: Any
) -> Any:
    flag, given = math.asarray(condition), list(map(_settled, leaves(operands)))
    specs = list(map(net.spec, given))
    first = _trace(net, if_true, operands, specs)
    second = _trace(net, if_false, operands, specs, first.specs)
    if any(a and b and a.dtype != b.dtype for a, b in zip(first.specs, second.specs, strict=False)):
        with net.scope("", reuse=True):  # for a number in the first branch
            first = _trace(net, if_true, operands, specs, second.specs)
    if len(first.outputs) != len(second.outputs):
        raise DefinitionError(f"one branch gives {len(first.outputs)} blobs, but the other {len(second.outputs)}")
    for a, b in zip(first.specs, second.specs, strict=True):
        if a and b and (a.dtype != b.dtype or shapes_differ(a.shape, b.shape)):
            raise ShapeError(f"one branch gives {a.with_shape(a.shape)}, but the other {b.with_shape(b.shape)}")
    return rebuilt(first.result, iter(add_if(net, flag, given, first, second)))


def trace_leniently(net: Recorder, branches: Sequence[Callable[[], Any]]) -> list[Traced]:
    """For a file's branches. One that does not fit is refused only if it is taken, unless neither does."""
    traced, errors = {}, {}
    for position, branch in enumerate(branches):
        try:
            traced[position] = _trace(net, branch, [], [])
        except Error as error:
            errors[position] = error
    if not traced:
        raise errors[0]
    (*_, fitting) = traced.values()
    stand_in = fitting._replace(ops=[], outputs=[])
    return [traced.get(i) or stand_in._replace(refusal=str(errors[i])) for i in range(len(branches))]


def add_if(net: Recorder, condition: str, given: Sequence[Blob], first: Traced, second: Traced) -> list[Blob]:
    state, keys = list(dict.fromkeys(first.overwritten + second.overwritten)), _keys(net, first, second)
    captured = list(dict.fromkeys(first.captured(*state) + second.captured(*state)))
    shared, key = [*(key.parameter for key in keys), *captured], keys[0].parameter if keys else None
    nets = [each.closed([*each.parameters, *shared], [*each.outputs, *state], key) for each in (first, second)]
    results = _fresh(net, "If", len(first.specs))
    if not (results or state):
        raise DefinitionError("a branch must return a blob, or write to one from outside")
    inputs = [condition, *map(str, given), *(key.first for key in keys), *captured]
    net.add("If", inputs, [*results, *state], if_true=nets[0], if_false=nets[1])
    return results
