"""Running one operator on arrays now."""

import functools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from opgraph.compiler.engines import Options
from opgraph.compiler.lowering import RANDOM_KEY, Program, Wanted
from opgraph.dtypes import FLOAT32, FLOAT64, FLOATS, NATIVE_DTYPES, Array, DType, is_float
from opgraph.errors import DefinitionError
from opgraph.kernels.backends import open_device
from opgraph.kernels.device import Device
from opgraph.runtime.arenas import Arena
from opgraph.runtime.plans import PlanCache
from opgraph.runtime.recent import remember
from opgraph.runtime.weights import PreparedWeights
from opgraph.schema import OperatorDef, OpSchema, TensorSpec, arrays, registry
from opgraph.schema.arguments import plain
from opgraph.tensor_code.builder import builder_among, symbols_among

Runner: TypeAlias = Callable[[Sequence[Array]], list[Any]]

_KEPT_CALLS = 512
_NO_ARENA = np.empty(0, np.uint8)

_runners: dict[Hashable, Runner] = {}
_plans: dict[Hashable, PlanCache] = {}


def call(type: str, /, *inputs: Any, **args: Any) -> Any:
    """Runs an operator, and returns a fresh array, or a tuple of them.

    Beside its arguments it takes `engine`, and `outputs`, the number to return: by default the main results.
    Python numbers and lists take the dtype of the arrays beside them. Given blobs, it adds the operator to their net.
    """
    # The arguments are keyed as text, since lists cannot be hashed, and 1, 1.0 and True hash alike.
    named = (type, OpSchema.revision, repr(plain(list(args.items()))) if args else None)
    key: Hashable = named
    for x in inputs:  # a plain loop, as this path is counted in tenths of a microsecond
        key = (key, x.shape, x.strides, x.dtype) if x.__class__ is np.ndarray else None
    runner = _runners.get(key)
    if runner is None:
        if list(symbols_among(inputs)) and (net := builder_among(inputs)):
            return net.add(type, inputs, **args)
        are_clean = all(x.__class__ is np.ndarray and x.flags.carray and x.dtype in NATIVE_DTYPES for x in inputs)
        tensors = list(inputs) if are_clean else as_arrays(type, inputs, args)
        if any(clean is not given for clean, given in zip(tensors, inputs, strict=True)):
            return call(type, *tensors, **args)
        kinds = (*named, *[(x.ndim, x.dtype) for x in tensors])
        plans = remember(_plans, kinds, _plans.get(kinds) or _plans_for(type, tensors, **args), _KEPT_CALLS)
        runner = remember(_runners, key, _runner(registry[type], plans, tensors), _KEPT_CALLS)
    results = runner(inputs)
    return results[0] if len(results) == 1 else tuple(results)


def as_arrays(type: str, inputs: Sequence[Any], args: Mapping[str, Any] | None = None) -> list[Array]:
    """Python's floats are float32, unless an array beside them or the dtype that is asked for would lose by that."""
    schema = registry[type]
    names = schema.inputs.labels(len(inputs)) if schema.inputs else []
    with OperatorDef(type=type).blamed():
        schema.inputs.check_count("inputs", tuple(x.__class__.__name__ for x in inputs))
        tensors = [arrays.exact(name, x) for name, x in zip(names, inputs, strict=True)]
        typed = [i for i, x in enumerate(inputs) if arrays.has_dtype(x)]
        untyped = [i for i in range(len(inputs)) if i not in typed]
        if not untyped:
            return tensors
        is_precise = any(tensors[i].dtype == FLOAT64 for i in typed) or _converts(schema, args or {})
        floats = FLOAT64 if is_precise else FLOAT32
        # The inputs that must all have one dtype, since their ports list none of their own.
        sharing = [i for i in range(len(inputs)) if schema.dtypes and not schema.inputs.at(i).dtypes]
        shared = next((tensors[i].dtype for i in sharing if i in typed), None)
        if shared is None and sharing:
            shared = _common_dtype([tensors[i] for i in sharing], schema.dtypes or (), floats)
        for i in untyped:
            if i in sharing:
                tensors[i] = arrays.clean(names[i], inputs[i], shared)
            elif is_float(tensors[i].dtype):
                allowed = schema.inputs.at(i).dtypes or FLOATS
                tensors[i] = arrays.clean(names[i], inputs[i], floats if floats.name in allowed else FLOAT32)
    return tensors


def _converts(schema: OpSchema, args: Mapping[str, Any]) -> bool:
    """Whether it is a cast to other than float32, as in `Cast(0.1, to="float64")`."""
    return schema.name == "Cast" and "to" in args and schema.parse_args({"to": args["to"]}).to != "float32"


def _common_dtype(numbers: Sequence[Array], allowed: Collection[str], floats: DType) -> DType:
    dtype = np.result_type(*numbers)
    if all(not is_float(x.dtype) for x in numbers):
        dtype = np.dtype(np.uint64) if is_float(dtype) else dtype  # NumPy's answer for int64 with uint64
        if dtype.name in allowed:
            return dtype
    return floats if floats.name in allowed else FLOAT32


@functools.cache
def _cpu() -> Device:
    return open_device("cpu")


def _plans_for(
    type: str, inputs: list[Array], /, outputs: int | None = None, engine: str | None = None, **args: Any
) -> PlanCache:
    schema = registry[type]
    with OperatorDef(type=type).blamed():
        schema.inputs.check_count("inputs", ("ndarray",) * len(inputs))
    names = schema.inputs.labels(len(inputs))
    op = OperatorDef(type=type, inputs=tuple(names), args=args, engine=engine)
    specs, slots = [TensorSpec(x.shape, x.dtype) for x in inputs], {name: slot for slot, name in enumerate(names)}
    with op.blamed():
        if outputs is None:
            outputs = schema.default_output_count(schema.parse_args(args), specs)
        if not isinstance(outputs, int):
            raise DefinitionError(f"`outputs` is a count here, but {outputs!r} came")
        op = schema.validate(op.model_copy(update={"outputs": tuple(f"result {i}" for i in range(outputs))}))
    if schema.is_random:
        specs.append(TensorSpec((), np.uint64))
        slots[RANDOM_KEY] = len(inputs)
    return PlanCache(Program([(None, op, 0)], specs, slots, list(map(Wanted, op.outputs))), Options(_cpu()))


def _runner(schema: OpSchema, plans: PlanCache, inputs: list[Array]) -> Runner:
    def run(arrays: Sequence[Array]) -> list[Any]:
        keys = [np.random.SeedSequence().generate_state(1, np.uint64).reshape(())] if schema.is_random else []
        return plans.run(Arena(_cpu()), PreparedWeights({}), [*arrays, *keys])

    if schema.is_random:
        return run
    # Most operators need nothing but their plan's `run`, and a call then skips the rest.
    planned, plan, arena_bytes = plans.stage(inputs)
    if arena_bytes or plan.preparation or schema.is_collective or planned.pattern.reads_data or planned.following:
        return run
    return functools.partial(plan.run, _NO_ARENA)
