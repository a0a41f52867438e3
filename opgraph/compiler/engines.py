"""Chooses the engine that runs an operator. To the passes, the reference engine's work is a call like any other."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from opgraph.compiler import users_rules
from opgraph.errors import KernelError, UnknownNameError, suggest
from opgraph.kernels.device import Device
from opgraph.schema import REFERENCE, TUNED, Kernel, OperatorDef, OpSchema, TensorSpec, registry

FiniteCheck: TypeAlias = bool | Literal["nan"]


@dataclass
class Options:
    """All that a plan depends on beside the net and its shapes. `Workspace` documents them."""

    device: Device
    engines: tuple[str, ...] = ()
    bypass: tuple[str, ...] = ()
    check_finite: FiniteCheck = False


class Choice(NamedTuple):
    engine: str
    kernel: Kernel | None
    """None for the operator's lowering."""
    on_host: bool
    remarks: list[str]

    @property
    def is_interpreted(self) -> bool:
        return self.engine == REFERENCE and self.kernel is None


def as_names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    """From a list, or from text such as `Tanh, Conv`."""
    listed = names.split(",") if isinstance(names, str) else names or ()
    return tuple(name.strip() for name in listed if name.strip())


def bypassed(options: Options) -> set[str]:
    names = {*options.bypass, *as_names(os.environ.get("OPGRAPH_BYPASS"))}
    for name in names - {"all"}:
        if name not in registry:
            hint = suggest(name, [*registry, "all"])
            raise UnknownNameError(f"cannot bypass {name!r}, as there is no such operator.{hint}")
    return names


def choose(op: OperatorDef, args: Any, inputs: Sequence[TensorSpec], options: Options, bypass: set[str]) -> Choice:
    """The first engine that takes the operator."""
    schema, asked = registry[op.type], [op.engine, *options.engines] if op.engine else options.engines
    for engine in asked:
        registry.check_engine(engine)
    lowered = _lowering_engines(schema, options.device)
    declined: list[tuple[str, str]] = []
    for device in dict.fromkeys([options.device.name, "cpu"]):  # a CPU kernel can run on copies
        kernels = {engine: kernel for (where, engine), kernel in schema.kernels.items() if where == device}
        offered = dict.fromkeys(lowered) | kernels
        defaults = lowered[:1] if lowered and TUNED not in kernels else [TUNED]
        for engine in dict.fromkeys([*asked, *defaults, REFERENCE, *offered]):
            kernel = offered.get(engine)
            if engine not in offered:
                reason = f"it has no {device} kernel for {schema.name}"
            elif engine != REFERENCE and REFERENCE in offered and _is_bypassed(schema, bypass):
                reason = "bypassed"
            elif not (reason := _declined(kernel, args, inputs)):
                remarks = [f"engine {other!r} declined ({why}), so {engine!r} runs it" for other, why in declined]
                on_host = device == "cpu" or (engine == REFERENCE and kernel is None)
                if on_host and options.device.name != "cpu":
                    remarks.append("it runs on the CPU, with copies of its inputs to the host and of its outputs back")
                return Choice(engine, kernel, on_host, remarks)
            declined.append((engine, reason))
    raise KernelError("no engine takes it. " + "; ".join(f"{engine}: {reason}" for engine, reason in declined))


def _lowering_engines(schema: OpSchema, device: Device) -> list[str]:
    """The engines that can run the operator's lowering, the default first."""
    if not schema.lowering_rule:
        return []
    # Ranks must exchange in one order whatever their engines, so a collective is never interpreted.
    # Nor is a loop, as the operators in its body choose for themselves.
    if schema.is_collective or schema.holds_nets:
        return list(device.engines)
    return [*device.engines, REFERENCE]


def _declined(kernel: Kernel | None, args: Any, inputs: Sequence[TensorSpec]) -> str:
    """The kernel's reason not to take these inputs, or an empty string."""
    if kernel is None or (declines := kernel.declines) is None:
        return ""
    return users_rules.reason_by(lambda specs: declines(args, *specs), [x.widened() for x in inputs]) or ""


def _is_bypassed(schema: OpSchema | None, bypass: set[str]) -> bool:
    """Bypassing an operator bypasses its gradients too."""
    return schema is not None and ("all" in bypass or schema.name in bypass or _is_bypassed(schema.gradient_of, bypass))
