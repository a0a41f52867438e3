"""Which parameter of a user's kernel takes which input, output or argument."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from opgraph.errors import KernelError
from opgraph.schema.op_schema import OpSchema
from opgraph.schema.ports import Ports


class Bound(NamedTuple):
    """What a kernel is called with."""

    positional: list[Any]
    keywords: dict[str, Any]


def bind(
    schema: OpSchema, kernel: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[Any], args: Mapping[str, Any]
) -> Bound:
    """What a parameter names goes to it. The others take the inputs, the outputs and the arguments, in order."""
    inputs, outputs = _with_absent(schema.inputs, inputs), _with_absent(schema.outputs, outputs)
    is_jitted = hasattr(kernel, "py_func")
    try:
        signature = inspect.signature(getattr(kernel, "py_func", kernel))
    except ValueError:  # a function written in C
        return Bound([*inputs, *outputs, *args.values()], {})
    parameters = signature.parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    keywords = [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]

    # An argument may have the name of a port, as Split's `split` has. Among the tensors, that means the port.
    ports = set(names[: len(inputs) + len(outputs)]) & {*schema.inputs, *schema.outputs}
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters)
    taken = {name for name in args if name in names or name in keywords or takes_any}
    named = {name: value for name, value in args.items() if name in taken and name not in ports}
    tensors = _tensors_in_order(schema, [name for name in names if name not in named], inputs, outputs)
    unnamed = [*tensors, *(value for name, value in args.items() if name not in named)]

    positional = []
    for name in names:
        if name in named:
            positional.append(named.pop(name))
        elif unnamed:
            positional.append(unnamed.pop(0))
        else:
            break
    try:
        bound = signature.bind(*positional, *unnamed, **named)
    except TypeError as error:
        wanted = ", ".join(filter(None, [str(schema.inputs), str(schema.outputs), *args]))
        raise KernelError(f"its kernel takes {signature}, but is called with ({wanted}): {error}") from None
    if not is_jitted:
        return Bound([*positional, *unnamed], named)
    bound.apply_defaults()  # numba takes even keyword-only parameters by position
    return Bound([*bound.args, *bound.kwargs.values()], {})


def _with_absent(ports: Ports, tensors: Sequence[Any]) -> list[Any]:
    """With None for each optional port that has no tensor."""
    return [*tensors, *(None for port in list(ports.values())[len(tensors) :] if not port.variadic)]


def _tensors_in_order(schema: OpSchema, names: list[str], inputs: list[Any], outputs: list[Any]) -> list[Any]:
    """Names count only if they are the ports' own, reordered: `y` in `add(x, y, out)` is not the output `y`."""

    def arranged(names: list[str], ports: list[str], tensors: list[Any]) -> list[Any] | None:
        if len(ports) != len(tensors) or sorted(names) != sorted(ports):
            return None
        return [tensors[ports.index(name)] for name in names]

    first, last = names[: len(inputs)], names[len(inputs) : len(inputs) + len(outputs)]
    return arranged(first + last, [*schema.inputs, *schema.outputs], inputs + outputs) or [
        *(arranged(first, list(schema.inputs), inputs) or inputs),
        *(arranged(last, list(schema.outputs), outputs) or outputs),
    ]
