"""Checkers for operators, ours and users' alike."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from opgraph.dims import shapes_differ
from opgraph.dtypes import Array, is_float, widened
from opgraph.errors import CheckError, GradientError
from opgraph.net import Net
from opgraph.runtime import Workspace
from opgraph.runtime.eager import as_arrays
from opgraph.schema import REFERENCE, TUNED, NetDef, TensorSpec, registry
from opgraph.tensor_code.builder import as_list

Arrays = Mapping[str, Array]

# The step and the relative tolerance of finite differences, by precision.
_DIFFERENCES = {"float64": (1e-6, 1e-5), "float32": (1e-2, 1e-2)}
_TOLERANCES = {"float64": 1e-10, "float32": 2e-5, "float16": 2**-10, "bfloat16": 2**-7}
_TRIES_AT_A_KINK = 5


def check_gradient(
    type: str, /, *inputs: Any, outputs: int | None = None, orders: int = 1, engine: str | None = None, **args: Any
) -> None:
    """Compares an operator's gradients with finite differences, along a random direction in each input.

    It works in float64 if the operator takes that, and steps aside from kinks. With `orders=2` it checks the
    gradient's gradient too. Other keywords are the operator's arguments.
    """
    schema, arrays = registry[type], _arrays(type, inputs)
    precision = "float64" if schema.dtypes is None or "float64" in schema.dtypes else "float32"
    precise = [x.astype(precision) if is_float(x.dtype) else x for x in arrays]
    net, feeds, results = _net(type, precise, outputs, engine, args)
    wrt = [blob for blob in schema.inputs.carrying_gradient(feeds) if is_float(feeds[blob].dtype)]
    if not (wrt and schema.differentiable):
        raise GradientError(f"{type} has no gradient by any of these inputs")
    results = schema.outputs.carrying_gradient(results)
    rng = np.random.default_rng(0)
    for order in range(1, orders + 1):
        values = dict(zip(results, _evaluate(net, results, feeds), strict=True))
        seeds = {blob: f"seed of {blob}" for blob, y in values.items() if is_float(y.dtype)}
        if not seeds:
            raise GradientError(f"{type} has no differentiable output with these inputs")
        rounded = precision == "float64" and any(y.dtype == np.float32 for y in values.values())
        remark = " (its float64 inputs give a float32 output: see its shape rule)" if rounded else ""
        weights = {blob: rng.standard_normal(values[blob].shape).astype(values[blob].dtype) for blob in seeds}
        feeds |= {seeds[blob]: weight for blob, weight in weights.items()}
        forward, grads = Net.from_definition(net.definition), net.add_gradient_ops(seeds, wrt)
        objective = functools.partial(_weighted_sum, forward, weights)
        for blob in wrt:
            title = f"{type}: the gradient{f' of order {order}' if order > 1 else ''} by {blob!r}{remark}"
            _compare_slopes(title, blob, feeds, rng, objective, functools.partial(_evaluate, net, [grads[blob]]))
        results, wrt = list(grads.values()), wrt + list(seeds.values())


def check_operator(
    type: str, /, *inputs: Any, expected: Any = None, outputs: int | None = None, orders: int = 1, **args: Any
) -> None:
    """Checks that every engine gives the same outputs, of the inferred shapes, and then calls `check_gradient`.

    Each engine is tried by `run`, by `compile`, and in place where the schema allows. `expected` is the right
    answer: an array, a tuple of them, or a function of the inputs and of any arguments that it names. Left
    out, the reference engine gives it. `orders=0` skips the gradient.
    """
    schema, arrays = registry[type], _arrays(type, inputs)
    if callable(expected):
        named = list(inspect.signature(expected).parameters)[len(arrays) :] if inspect.isfunction(expected) else []
        expected = expected(*arrays, **{name: value for name, value in schema.parse_args(args) if name in named})
    wanted: list[Any] = []  # if it stays empty, the first engine fills it, and the reference engine comes first
    if expected is not None:
        wanted = list(expected) if isinstance(expected, tuple) else [expected]
    offered = {engine for _, engine in schema.kernels}.union([TUNED, REFERENCE] if schema.lowering_rule else [])
    engines = sorted(offered, key=lambda engine: (engine != REFERENCE, engine))
    for engine in engines or [None]:  # type: ignore[list-item]
        net, feeds, results = _net(type, arrays, outputs, engine, args)
        specs, ws = net.infer(feeds), Workspace(seed=0)
        ws.run(net, feeds)
        ways = {"run": [ws[blob] for blob in results], "compile": list(_evaluate(net, results, feeds))}
        for source, target in schema.inplace:
            if source < len(feeds) and target < len(results):
                overwritten = _in_place(net, feeds, source, target)
                ways[f"run with output {target} over input {source}"] = overwritten[: len(results)]
        wanted = wanted or ways["run"]
        if len(wanted) != len(results):
            raise CheckError(f"{type}: {len(wanted)} outputs are expected, but it gives {len(results)}")
        for way, values in ways.items():
            for position, (blob, got, want) in enumerate(zip(results, values, wanted, strict=True)):
                title = f"{type}: output {position}, by {way} on engine {engine!r},"
                if shapes_differ(specs[blob].shape, got.shape) or specs[blob].dtype != got.dtype:
                    raise CheckError(f"{title} is {got.dtype}{list(got.shape)}, but was inferred as {specs[blob]}")
                _compare_values(title, got, np.asarray(want))
    takes_float = any(is_float(x.dtype) for x in schema.inputs.carrying_gradient(arrays))
    gives_float = any(is_float(y.dtype) for y in schema.outputs.carrying_gradient(ways["run"]))
    if orders and schema.differentiable and takes_float and gives_float:
        check_gradient(type, *arrays, outputs=outputs, orders=orders, **args)


def _arrays(type: str, inputs: Sequence[Any]) -> list[Array]:
    listed = len(inputs) == 1 and isinstance(inputs[0], list) and all(isinstance(x, np.ndarray) for x in inputs[0])
    return as_arrays(type, inputs[0] if listed else inputs)


def _net(
    type: str, inputs: Sequence[Array], outputs: int | None, engine: str | None, args: dict[str, Any]
) -> tuple[Net, dict[str, Array], list[str]]:
    feeds = dict(zip(registry[type].inputs.labels(len(inputs)), inputs, strict=True))
    # Declared, for a gradient maker that reads shapes.
    net = Net.from_definition(NetDef(name=type, inputs={blob: TensorSpec.of(x) for blob, x in feeds.items()}))
    results = net.append(type, list(feeds), outputs, args, engine=engine)
    return net, feeds, as_list(results)


def _evaluate(net: Net, outputs: Sequence[str], feeds: Arrays) -> tuple[Array, ...]:
    """In a new workspace each time, so that a random operator draws the same numbers."""
    read = {blob for op in net.ops for blob in op.inputs}
    return Workspace(seed=0).compile(net, outputs)({blob: x for blob, x in feeds.items() if blob in read})


def _in_place(net: Net, feeds: Arrays, source: int, target: int) -> list[Array]:
    (op,) = net.ops
    outputs = [op.inputs[source] if position == target else f"result {position}" for position in range(len(op.outputs))]
    in_place, ws = Net(), Workspace(seed=0)
    in_place.append(op.type, op.inputs, outputs, op.args, engine=op.engine)
    ws.update(feeds)
    ws.run(in_place)
    return [ws[blob] for blob in outputs]


def _weighted_sum(net: Net, weights: Arrays, feeds: Arrays) -> float:
    values = _evaluate(net, list(weights), feeds)
    return float(sum(np.sum(y * weight, dtype=np.float64) for y, weight in zip(values, weights.values(), strict=True)))


def _compare_slopes(
    title: str, blob: str, feeds: Arrays, rng: Generator, objective: Callable[..., float], gradient: Callable[..., Any]
) -> None:
    step, tolerance = _DIFFERENCES[feeds[blob].dtype.name]
    x = feeds[blob]
    for _ in range(_TRIES_AT_A_KINK):
        direction = rng.standard_normal(x.shape)
        points = (np.asarray(x + k * step * direction, x.dtype) for k in (-1, 0, 1))
        before, here, after = (objective({**feeds, blob: point}) for point in points)
        (derived,) = gradient({**feeds, blob: x})
        if derived.shape != x.shape:
            raise CheckError(f"{title} has shape {derived.shape}, but the input has {x.shape}")
        numerical, analytic = (after - before) / (2 * step), float(np.sum(derived * direction))
        rounding = 8 * float(np.finfo(x.dtype).eps) * (abs(here) + 1) / step
        slack = tolerance * (abs(numerical) + float(np.linalg.norm(derived * direction))) + rounding
        if abs(numerical - analytic) <= slack:
            return
        if abs(after - 2 * here + before) / step <= slack:  # both sides agree, so this is no kink
            break
        x = np.asarray(x + 100 * step * rng.standard_normal(x.shape), x.dtype)
    raise CheckError(f"{title} gives a slope of {analytic:.6g}, but finite differences give {numerical:.6g}")


def _compare_values(title: str, got: Array, want: Array) -> None:
    if got.shape != want.shape:
        raise CheckError(f"{title} has shape {got.shape}, but {want.shape} is expected")
    tolerance = _TOLERANCES.get(got.dtype.name)
    got, want = (x.astype(widened(x.dtype), copy=False) for x in (got, want))
    if tolerance:
        scale = np.abs(want[np.isfinite(want)]).max(initial=0) if is_float(want.dtype) else 1
        close = np.isclose(got, want, rtol=tolerance, atol=tolerance * min(scale, 1), equal_nan=True)
    else:
        close = got == want
    if not np.all(close):
        index = tuple(np.argwhere(~close)[0].tolist())
        raise CheckError(f"{title} is {got[index]} at {list(index)}, but {want[index]} is expected")
