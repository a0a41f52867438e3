"""Learning-rate schedules. An optimizer multiplies its rate by each one that it is given."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from opgraph import math
from opgraph.errors import DefinitionError, Error
from opgraph.schema import registry
from opgraph.tensor_code import Blob

Schedule: TypeAlias = Callable[[Blob], Any]
"""Tensor code that gives a factor from the number of steps so far."""


class Step(Blob):
    """The number of steps so far. Any other blob is true in an `if`, which would hide a schedule's mistake."""

    def __bool__(self) -> bool:
        raise DefinitionError("a schedule cannot branch on the step in Python: use og.math.where")


def as_schedules(given: Any) -> list[Schedule]:
    listed = list(given) if isinstance(given, list | tuple) else [given]
    if not all(map(callable, listed)):
        raise DefinitionError(
            f"a schedule such as `og.optim.cosine_decay(steps)` or `lambda step: 0.9**step` is wanted, not {given!r}"
        )
    return listed


def factor_of(schedule: Schedule, step: Blob) -> Blob:
    try:
        factor: Blob = math.asarray(schedule(Step(step, step.net)))
    except Error:
        raise
    except Exception as error:
        raise DefinitionError(
            f"a schedule is tensor code on the step's number, but this one raised {type(error).__name__}: {error}"
        ) from error
    return factor if factor.known_dtype() == "float64" else factor.astype("float64")


def _schedule(policy: str, last_step: int | None = None, **args: Any) -> Schedule:
    args = {"base_lr": 1.0, "policy": policy, "dtype": "float64", **args}
    registry["LearningRate"].parse_args(args)
    return functools.partial(_by_policy, args, last_step)


def _by_policy(args: dict[str, Any], last_step: int | None, step: Blob) -> Any:
    return step.net.add("LearningRate", [step if last_step is None else math.minimum(step, last_step)], **args)


def step_decay(step_size: int, gamma: float = 0.1) -> Schedule:
    """Shrinks by `gamma` every `step_size` steps."""
    return _schedule("step", stepsize=step_size, gamma=gamma)


def exponential_decay(gamma: float) -> Schedule:
    """Shrinks by `gamma` every step."""
    return _schedule("exp", gamma=gamma)


def polynomial_decay(steps: int, power: float = 1.0) -> Schedule:
    """Falls to 0 in `steps`, by default along a line."""
    return _schedule("poly", max_iter=steps, power=power)


def cosine_decay(steps: int, floor: float = 0.0) -> Schedule:
    """Falls along half a cosine toward `floor`, and after `steps` keeps its last value."""
    return _schedule("cosine", steps - 1, period=steps, min_lr=floor, max_lr=1.0)


def linear_warmup(steps: int, start: float = 0.0) -> Schedule:
    """Rises from `start` to 1 in `steps`."""
    return _schedule("linearWarmup", num_iter=steps, start_multiplier=start)
