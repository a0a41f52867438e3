"""Learning-rate schedules. An optimizer multiplies its rate by each one that it is given."""

from typing import Any, NamedTuple

from opgraph.errors import DefinitionError
from opgraph.schema import registry


class Schedule(NamedTuple):
    """A factor that depends on the number of steps so far."""

    args: dict[str, Any]
    """Of the LearningRate operator."""
    last_step: int | None = None
    """After it, the factor stays as it is."""


def as_schedules(given: Any) -> list[Schedule]:
    listed = given if isinstance(given, list | tuple) and not isinstance(given, Schedule) else [given]
    if not all(isinstance(each, Schedule) for each in listed):
        raise DefinitionError(
            f"a schedule such as `og.optim.cosine_decay(steps)` is wanted, but {given!r} came. "
            "For a function of your own, set `ws[optimizer.lr]` before each step"
        )
    return list(listed)


def _schedule(policy: str, last_step: int | None = None, **args: Any) -> Schedule:
    args = {"base_lr": 1.0, "policy": policy, "dtype": "float64", **args}
    registry["LearningRate"].parse_args(args)
    return Schedule(args, last_step)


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
