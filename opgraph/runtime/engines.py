"""Which engine runs an operator."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from opgraph.errors import KernelError, UnknownNameError, suggest
from opgraph.runtime.devices import DIRECT, Device
from opgraph.schema import PLAIN, REFERENCE, TUNED, Kernel, Layout, OperatorDef, OpSchema, TensorSpec, registry
from opgraph.schema.op_schema import CUBLAS

FiniteCheck: TypeAlias = bool | Literal["nan"]


@dataclass
class Options:
    """All that a plan depends on beside the net and its shapes. `Workspace` documents them."""

    device: Device
    engines: tuple[str, ...] = ()
    bypass: tuple[str, ...] = ()
    check_finite: FiniteCheck = False


@dataclass(eq=False)
class Origin:
    """The operator that a piece of work came from, and the engine that took it."""

    index: int | None
    op: OperatorDef
    engine: str = TUNED
    device: str = "cpu"
    declined: list[tuple[str, str]] = field(default_factory=list)
    """The engines that were asked first, with their reasons."""
    layout: Layout = PLAIN
    reordered: list[tuple[str, Layout]] = field(default_factory=list)
    """The inputs that had to leave their layout."""


def as_names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    """From a list, or from text such as `Tanh, Conv`."""
    listed = names.split(",") if isinstance(names, str) else names or ()
    return tuple(name.strip() for name in listed if name.strip())


def bypassed(options: Options) -> set[str]:
    names = {*options.bypass, *as_names(os.environ.get("OPGRAPH_BYPASS"))}
    for name in names - {"all"}:
        if name not in registry:
            raise UnknownNameError(
                f"cannot bypass {name!r}, as there is no such operator.{suggest(name, [*registry, 'all'])}"
            )
    return names


def check_engine(name: str) -> None:
    if name not in (TUNED, REFERENCE, DIRECT) and name not in (known := {DIRECT, *registry.engines()}):
        raise UnknownNameError(f"no kernel is registered for an engine {name!r}.{suggest(name, known)}")


def choose(origin: Origin, args: Any, inputs: Sequence[TensorSpec], options: Options, bypass: set[str]) -> Kernel:
    """The kernel of the first engine that takes the operator. Records the outcome in `origin`."""
    schema = registry[origin.op.type]
    requested = [origin.op.engine] if origin.op.engine else []
    asked = [*requested, *options.engines]
    for engine in asked:
        check_engine(engine)
    for device in dict.fromkeys([options.device.name, "cpu"]):  # a CPU kernel can run on copies
        offered = {engine: kernel for (where, engine), kernel in schema.kernels.items() if where == device}
        if device == "cpu" and TUNED in offered and offered[TUNED].is_lowering:
            offered.setdefault(DIRECT, offered[TUNED])
        skips_to_reference = _is_bypassed(schema, bypass) and REFERENCE in offered
        for engine in dict.fromkeys([*asked, *[CUBLAS] * (CUBLAS in offered), TUNED, REFERENCE, *offered]):
            kernel = offered.get(engine)
            if kernel is None:
                reason = f"it has no {device} kernel for {schema.name}"
            elif skips_to_reference and engine != REFERENCE:
                reason = "bypassed"
            elif not (kernel.declines and (reason := kernel.declines(args, *inputs) or "")):
                origin.engine, origin.device = engine, device
                return kernel
            origin.declined.append((engine, reason))
    raise KernelError("no engine takes it. " + "; ".join(f"{engine}: {reason}" for engine, reason in origin.declined))


def _is_bypassed(schema: OpSchema | None, bypass: set[str]) -> bool:
    """Bypassing an operator bypasses its gradients too."""
    return schema is not None and ("all" in bypass or schema.name in bypass or _is_bypassed(schema.gradient_of, bypass))
