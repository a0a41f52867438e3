"""A module as a graph of the operators that we convert, by `torch.export`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from opgraph.errors import DefinitionError
from opgraph.pytorch import decompositions
from opgraph.pytorch.converters import recurrent
from opgraph.pytorch.translation import NO_GRADIENT, OWN_BACKWARD, example_of


class _Watcher(torch.overrides.TorchFunctionMode):
    """Keeps what exporting would lose: where gradients stop, and that a recurrent layer takes any length."""

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), keywords: Any = None) -> Any:
        with torch.fx.traceback.annotate(_annotations()):
            if function in recurrent.KINDS and isinstance(args[2], list):  # else it is a packed sequence
                return _recurrent(function, *args)
            return function(*args, **keywords or {})


def _annotations() -> dict[str, bool]:
    if torch.is_grad_enabled():
        return {}
    # Of all that turns gradients off, only these two turn forward mode off too.
    in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    return {OWN_BACKWARD if in_function else NO_GRADIENT: True}


def _recurrent(function: Callable[..., Any], x: Any, state: Any, *rest: Any) -> tuple[Any, ...]:
    states = list(state) if function is torch.lstm else [state]
    return tuple(recurrent.recurrent(recurrent.KINDS[function], x, states, *rest))


def captured(
    module: Any, args: Sequence[Any], keywords: Mapping[str, Any], dynamic_shapes: Any
) -> tuple[Any, list[Any]]:
    """The exported program, and the conditions on sizes under which it holds."""
    try:
        with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.enable_grad():
            with torch.fx.traceback.preserve_node_meta(), _Watcher():
                program = torch.export.export(module, tuple(args), dict(keywords), dynamic_shapes=dynamic_shapes)
            _annotate_no_grad(program.graph_module)
            conditions = _conditions(program)
            return program.run_decompositions(decompositions.for_export()), conditions
    except Exception as error:
        raise DefinitionError(f"torch.export cannot capture {type(module).__name__}: {error}") from error


def _annotate_no_grad(root: Any) -> None:
    """Exporting records `no_grad` without obeying it, as sub-graphs that decomposing would dissolve."""
    for module in root.modules():
        for call in module.graph.find_nodes(
            op="call_function", target=torch.ops.higher_order.wrap_with_set_grad_enabled
        ):
            is_enabled, body = call.args[:2]
            for node in [] if is_enabled else [call, *module.get_submodule(body.target).graph.nodes]:
                node.meta["custom"] = {**node.meta.get("custom", {}), NO_GRADIENT: True}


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
