"""A module as a graph of the operators that we convert, by `torch.export`."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from opgraph.errors import DefinitionError
from opgraph.pytorch import decompositions, detaching
from opgraph.pytorch.converters import recurrent
from opgraph.pytorch.translation import NO_GRADIENT, UNKNOWN_GRADIENT, example_of

_SETTING_GRAD = torch.ops.higher_order.wrap_with_set_grad_enabled
_IN_PLACE = re.compile(r"[a-z]\w*_|__setitem__")
_HOOK_DROPPED = "the gradient hook on {} would be dropped. Remove it, or write it as an `@og.function` with a gradient"


class _Watcher(torch.overrides.TorchFunctionMode):
    """Keeps what exporting would lose: where gradients stop, and that a recurrent layer takes any length."""

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), keywords: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # a branch or a loop, which is traced again without annotations
            return function(*args, **keywords or {})
        if function is torch.Tensor.register_hook:
            raise DefinitionError(_HOOK_DROPPED.format("a tensor in `forward`"))
        with torch.fx.traceback.annotate(_annotations(function, args)):
            if function in recurrent.KINDS and isinstance(args[2], list):  # else it is a packed sequence
                return _recurrent(function, *args)
            return function(*args, **keywords or {})


def _annotations(function: Any, args: Sequence[Any]) -> dict[str, Any]:
    if torch.is_grad_enabled():
        return {NO_GRADIENT: False}
    # Of all that turns gradients off, only these two turn forward mode off too.
    if not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()):
        return {UNKNOWN_GRADIENT: "torch.export drops the backward of an autograd.Function"}
    if _IN_PLACE.fullmatch(function.__name__) and args and getattr(args[0], "requires_grad", False):
        return {UNKNOWN_GRADIENT: "a tensor that has a gradient is overwritten under no_grad"}
    return {NO_GRADIENT: True}


def _recurrent(function: Callable[..., Any], x: Any, state: Any, *rest: Any) -> tuple[Any, ...]:
    states = list(state) if function is torch.lstm else [state]
    return tuple(recurrent.recurrent(recurrent.KINDS[function], x, states, *rest))


def captured(
    module: Any, args: Sequence[Any], keywords: Mapping[str, Any], dynamic_shapes: Any
) -> tuple[Any, list[Any]]:
    """The exported program, and the conditions on sizes under which it holds."""
    for name, parameter in module.named_parameters():
        if parameter._backward_hooks:
            raise DefinitionError(_HOOK_DROPPED.format(name))
    args, keywords = _distinct((tuple(args), dict(keywords)))
    try:
        with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.enable_grad():
            with torch.fx.traceback.preserve_node_meta(), _Watcher():
                program = torch.export.export(module, args, keywords, dynamic_shapes=dynamic_shapes)
            for each in program.graph_module.modules():
                _keep_annotations(each)
                detaching.rewrite(each)
            conditions = _conditions(program)
            return program.run_decompositions(decompositions.for_export()), conditions
    except Exception as error:
        raise DefinitionError(f"torch.export cannot capture {type(module).__name__}: {error}") from error


def _distinct(examples: Any) -> Any:
    """Exporting would take a tensor that is given twice, as in `labels=input_ids`, to be one input for good."""
    seen = set()

    def distinct(x: Any) -> Any:
        is_repeated = id(x) in seen
        seen.add(id(x))
        return x.clone() if is_repeated else x

    return pytree.tree_map_only(torch.Tensor, distinct, examples)


def _keep_annotations(module: Any) -> None:
    """`no_grad` and `autocast` become sub-graphs, whose nodes lose their annotations unless they are interpreted."""
    for wrapper in _SETTING_GRAD, torch.ops.higher_order.wrap_with_autocast:
        for call in module.graph.find_nodes(op="call_function", target=wrapper):
            body = module.get_submodule(call.all_input_nodes[0].target)
            body.forward = torch.fx.Interpreter(body).run
            if wrapper is _SETTING_GRAD and not call.args[0]:
                for node in body.graph.nodes:  # for those in a branch or a loop, which `_Watcher` has not seen
                    node.meta["custom"] = {NO_GRADIENT: True, **node.meta.get("custom", {})}


def shape_environment(program: Any) -> Any:
    mode = torch._guards.detect_fake_mode(list(map(example_of, program.graph.find_nodes(op="placeholder"))))
    return mode.shape_env if mode and mode.shape_env else torch.fx.experimental.symbolic_shapes.ShapeEnv()


def _conditions(program: Any) -> list[Any]:
    """Sizes 0 and 1 are let in, as the program itself does."""
    environment, conditions = shape_environment(program), []
    for size, bounds in program.range_constraints.items():
        if size.free_symbols <= environment.backed_var_to_val.keys():  # the graph itself checks those from data
            conditions += [size >= bounds.lower] if bounds.lower > 2 else []
            conditions += [size <= bounds.upper] if bounds.upper.is_Integer else []
    return [*conditions, *environment.get_nontrivial_guards()]
