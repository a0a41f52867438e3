"""Running one operator on arrays now."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from opgraph.errors import DefinitionError
from opgraph.kernels.cpu import host
from opgraph.runtime import arrays
from opgraph.runtime.engines import Options
from opgraph.runtime.lowering import RANDOM_KEY
from opgraph.runtime.program import Arena, Program, Wanted, remember
from opgraph.schema import Array, OperatorDef, OpSchema, TensorSpec, registry
from opgraph.schema.arguments import plain

_KEPT_CALLS = 512

_programs: dict[Hashable, tuple[Program, bool]] = {}


def call(type: str, /, *inputs: Any, outputs: int | None = None, engine: str | None = None, **args: Any) -> Any:
    """Runs an operator, and returns a fresh array, or a tuple of them.

    `outputs` is how many to return, by default the main results. Python numbers and lists take the dtype of the
    arrays beside them.
    """
    tensors = as_arrays(type, inputs)
    key = (type, OpSchema.revision, outputs, engine, _key_of(args), *[(x.shape, x.dtype) for x in tensors])
    program, is_random = _programs.get(key) or remember(
        _programs, key, _plan(type, tensors, outputs, engine, args), _KEPT_CALLS
    )
    if is_random:
        tensors.append(np.random.SeedSequence().generate_state(1, np.uint64).reshape(()))
    _, results = program.run(Arena(), tensors)
    return results[0] if len(results) == 1 else tuple(results)


def _key_of(args: dict[str, Any]) -> str:
    """Text, since lists cannot be hashed, and 1, 1.0 and True hash alike."""
    return repr({name: plain(value) for name, value in args.items()}) if args else ""


def as_arrays(type: str, inputs: Sequence[Any]) -> list[Array]:
    schema = registry[type]
    with OperatorDef(type=type).blamed():
        schema.inputs.check_count("inputs", tuple(f"a {x.__class__.__name__}" for x in inputs))
    shares = [schema.dtypes is not None and not schema.inputs.at(position).dtypes for position in range(len(inputs))]
    names = [f"{schema.inputs.name_at(position)} of {type}" for position in range(len(inputs))]
    typed = {i: arrays.clean(names[i], x) for i, x in enumerate(inputs) if arrays.has_dtype(x) or not shares[i]}
    shared = next((x.dtype for i, x in typed.items() if shares[i]), None)
    untyped = [arrays.clean(names[i], x) for i, x in enumerate(inputs) if i not in typed]
    if shared is None and untyped:
        common = np.result_type(*untyped)
        shared = common if common.name in (schema.dtypes or ()) and common.kind != "f" else np.dtype(np.float32)
    return [typed[i] if i in typed else arrays.clean(names[i], x, shared) for i, x in enumerate(inputs)]


def _plan(
    type: str, inputs: Sequence[Array], outputs: int | None, engine: str | None, args: dict[str, Any]
) -> tuple[Program, bool]:
    schema = registry[type]
    names = schema.inputs.labels(len(inputs))
    op = OperatorDef(type=type, inputs=tuple(names), args=args, engine=engine)
    with op.blamed():
        if outputs is None:
            outputs = schema.default_output_count(schema.parse_args(args), len(inputs))
        if not isinstance(outputs, int):
            raise DefinitionError(f"`outputs` is a count here, but {outputs!r} came")
        op = schema.validate(op.model_copy(update={"outputs": tuple(f"result {i}" for i in range(outputs))}))
    specs = [TensorSpec(x.shape, x.dtype) for x in inputs] + [TensorSpec((), np.uint64)] * schema.is_random
    slots = {name: slot for slot, name in enumerate(names + [RANDOM_KEY] * schema.is_random)}
    return Program(
        [(None, op)], specs, slots, list(map(Wanted, op.outputs)), Options("cpu", host.available_threads())
    ), schema.is_random
