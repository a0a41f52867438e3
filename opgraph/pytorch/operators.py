"""`og.to_torch`. One custom operator of PyTorch's runs any of ours, or a derivative of it of any order."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pydantic
import torch

from opgraph.dims import Dim, FreeDim
from opgraph.errors import DefinitionError, Error
from opgraph.net import Net
from opgraph.pytorch import tensors
from opgraph.pytorch.calls import NetFunction, random_key
from opgraph.pytorch.converters import CONVERTERS
from opgraph.pytorch.converters.table import require
from opgraph.pytorch.symbols import expression_of, is_free
from opgraph.schema import OperatorDef, OpSchema, SubNet, TensorSpec, registry
from opgraph.schema.arguments import plain
from opgraph.tensor_code import Blob, as_names
from opgraph.tensor_code.builder import as_list
from opgraph.tensor_code.drafts import inline
from opgraph.tensor_code.free_sizes import ARITHMETIC

_KEPT_NETS = 512


class Call(pydantic.BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """What to run. It travels as JSON, as a graph of PyTorch's can hold a string."""

    type: str
    args: dict[str, Any]
    outputs: int | None = None
    derivatives: list[tuple[list[int], list[int]]] = []
    """For each order, the results whose gradients follow the inputs so far, and the inputs whose gradients it gives."""

    def net(self, specs: Sequence[TensorSpec]) -> Net:
        net = Net(self.type)
        labels = registry[self.type].inputs.labels(count := len(specs) - sum(len(of) for of, _ in self.derivatives))
        labels += [f"gradient {i}" for i in range(len(specs) - count)]
        inputs = [net.input(label, spec.shape, spec.dtype) for label, spec in zip(labels, specs, strict=True)]
        # Of copies, since some operators overwrite their inputs.
        copies = [net.Copy([x], net.unused(x)) if _updates(self.type) else x for x in inputs[:count]]
        results, seeds = as_list(net.add(self.type, copies, self.outputs, **self.args)), iter(inputs[count:])
        for of, wrt in self.derivatives:
            gradients = net.add_gradient_ops({results[i]: next(seeds) for i in of}, [inputs[i] for i in wrt])
            results = [gradients[inputs[i]] for i in wrt]
        net.outputs = results
        return net


def _updates(type: str) -> bool:
    return any(port.updates for port in registry[type].outputs.values())


def _net(call: str, specs: Sequence[TensorSpec]) -> Net:
    return Call.model_validate_json(call).net(specs)


@functools.lru_cache(_KEPT_NETS)
def _function(call: str, kinds: tuple[tuple[int, Any], ...], revision: int) -> NetFunction:
    free = [[f"size {i}.{axis}" for axis in range(ndim)] for i, (ndim, _) in enumerate(kinds)]
    return NetFunction(_net(call, [TensorSpec(shape, dtype) for shape, (_, dtype) in zip(free, kinds, strict=True)]))


@functools.lru_cache(_KEPT_NETS)
def _function_for_sizes(call: str, specs: tuple[TensorSpec, ...], revision: int) -> NetFunction:
    return NetFunction(_net(call, specs))


@torch.library.custom_op("opgraph::run", mutates_args=())
def run(call: str, inputs: list[torch.Tensor], key: torch.Tensor | None) -> list[torch.Tensor]:
    """The key is an input so that a gradient draws the numbers that the forward pass drew."""
    for x in inputs:
        tensors.check_shareable(x)
    arrays = list(map(tensors.shared, inputs))
    try:
        function = _function(call, tuple((x.ndim, x.dtype) for x in arrays), OpSchema.revision)
    except Error:  # a shape rule may need numbers, and a message is clearer with them
        function = _function_for_sizes(call, tuple(TensorSpec(x.shape, x.dtype) for x in arrays), OpSchema.revision)
    return function(arrays, key)


@run.register_fake
def _shapes(call: str, inputs: Sequence[Any], key: Any) -> list[Any]:
    sizes = {str(expression_of(size)): size for x in inputs for size in x.shape if is_free(size)}

    def size_of(dim: Dim) -> Any:
        if not isinstance(dim, FreeDim):
            return dim
        return functools.reduce(lambda total, name: total * named(name), dim.names, dim.scale) + dim.offset

    def named(name: Any) -> Any:
        if name not in sizes and (definition := getattr(name, "definition", None)):
            return ARITHMETIC[definition[1]](size_of(definition[0]), size_of(definition[2]))
        if name not in sizes:  # it depends on data
            sizes[name] = torch.library.get_ctx().new_dynamic_size()
        return sizes[name]

    def specs(dim: Callable[[Any], Any]) -> list[TensorSpec]:
        return [TensorSpec(map(dim, x.shape), tensors.dtype_of(x)) for x in inputs]

    try:
        net = _net(call, specs(lambda size: str(expression_of(size)) if is_free(size) else int(size)))
    except Error:
        net = _net(call, specs(int))
    return [torch.empty(list(map(size_of, y.shape)), dtype=tensors.torch_dtype(y.dtype)) for y in net.outputs]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.call, operands, key = inputs
    ctx.wrt = [position for position, x in enumerate(operands) if x.requires_grad]
    ctx.of = _differentiable(ctx.call, output)
    ctx.mark_non_differentiable(*(y for position, y in enumerate(output) if position not in ctx.of))
    ctx.save_for_backward(*operands, key)


def _differentiable(call: str, results: Sequence[Any]) -> list[int]:
    parsed = Call.model_validate_json(call)
    schema, floats = registry[parsed.type], [i for i, y in enumerate(results) if y.is_floating_point()]
    return [
        i for i in floats if parsed.derivatives or (schema.differentiable and schema.outputs.at(i).carries_gradient)
    ]


def _backward(ctx: Any, gradients: Sequence[Any]) -> tuple[Any, ...]:
    (*inputs, key), call = ctx.saved_tensors, Call.model_validate_json(ctx.call)
    derivative = call.model_copy(update={"derivatives": [*call.derivatives, (ctx.of, ctx.wrt)]}).model_dump_json()
    results = dict(zip(ctx.wrt, run(derivative, inputs + [gradients[i] for i in ctx.of], key), strict=True))
    return None, [results.get(position) for position in range(len(inputs))], None


run.register_autograd(_backward, setup_context=_save)


def _inlined(call: str, inputs: Sequence[Blob], key: Blob | None) -> list[Any]:
    """Our own back end puts the operator back into a net, where it fuses with its neighbours."""
    net = _net(call, [TensorSpec(x.shape, x.dtype) for x in inputs])
    require(key is None, "a random operator that PyTorch has seeded")
    body = SubNet(inputs=as_names(net.inputs), ops=tuple(net.ops), outputs=as_names(net.outputs))
    return inline(inputs[0].net, body, inputs)


CONVERTERS[torch.ops.opgraph.run.default] = _inlined


@torch.compiler.assume_constant_result
def _described(type: str, outputs: int | None, args: dict[str, Any]) -> tuple[str, bool]:
    """The call, and whether it draws random numbers."""
    with OperatorDef(type=type).blamed():
        schema, args = registry[type], plain(args)
        schema.parse_args(args)
    return Call(type=type, args=args, outputs=outputs).model_dump_json(), schema.draws(args)


def to_torch(type: str) -> Callable[..., Any]:
    schema = registry[type]
    sharing = [bool(schema.dtypes and not port.dtypes) for port in schema.inputs.values()]

    def function(*inputs: Any, outputs: int | None = None, **args: Any) -> Any:
        call, is_random = _described(type, outputs, args)
        shares = [sharing[min(position, len(sharing) - 1)] for position in range(len(inputs))]
        like = next((x for x, flag in zip(inputs, shares, strict=True) if flag and torch.is_tensor(x)), None)
        operands = [_as_tensor(x, like if flag else None) for x, flag in zip(inputs, shares, strict=True)]
        results = run(call, operands, random_key() if is_random else None)
        return results[0] if len(results) == 1 else tuple(results)

    function.__name__, function.__qualname__, function.__doc__ = type, type, schema.doc
    return function


def _as_tensor(x: Any, like: Any) -> Any:
    """Numbers take the dtype of the tensors beside them."""
    if torch.is_tensor(x):
        return x
    if not isinstance(x, int | float | list | tuple | np.ndarray | np.generic):
        raise DefinitionError(f"an input is a tensor or numbers, but a {x.__class__.__name__} came")
    return torch.as_tensor(x, dtype=None if like is None else like.dtype)
