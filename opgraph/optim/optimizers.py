"""The optimizers. Their hyperparameters have PyTorch's names, meanings and defaults."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypedDict, Unpack

import numpy as np

from opgraph.errors import DefinitionError, UnknownNameError, suggest
from opgraph.gradients import Losses
from opgraph.net import Net
from opgraph.operators.updates import Rule
from opgraph.optim.rates import Rates
from opgraph.optim.schedules import Schedule, as_schedules
from opgraph.schema import Blob, BlobNames, Multipliers, OperatorDef, as_names, registry


class Options(TypedDict, total=False):
    name: str
    schedule: Schedule | Sequence[Schedule]
    clip_norm: float
    lazy: bool
    maximize: bool


class Optimizer:
    """Appends updates to a net. Beside its hyperparameters, every optimizer takes these options.

    Args:
        name: Begins the names of its state. Two of one kind that share a parameter need names of their own.
        schedule: One such as `og.optim.cosine_decay(steps)`, or a list of them, whose factors multiply.
        clip_norm: Scale the gradients down so that their joint L2 norm is at most this.
        lazy: Update only a table's looked-up rows, even where that differs from the dense step.
        maximize: Step up the gradient.
    """

    update: ClassVar[str]
    """The operator that takes one step."""

    def __init__(self, lr: float, options: Options, initial_state: float = 0.0, **hyperparameters: Any) -> None:
        with OperatorDef(type=type(self).__name__).blamed():
            for option in set(options).difference(Options.__annotations__):
                hint = suggest(option, [*Options.__annotations__, *hyperparameters, "lr"])
                raise UnknownNameError(f"there is no option {option!r}.{hint}")
            if not (isinstance(lr, int | float | np.floating) and 0 <= lr < math.inf):
                raise DefinitionError(f"lr must be a number, 0 or more, but {lr!r} came")
            self.rule: Rule = registry[self.update].parse_args(
                {**hyperparameters, "maximize": options.get("maximize", False)}
            )
            self._clipping = None if options.get("clip_norm") is None else {"max_norm": options["clip_norm"]}
            if self._clipping:
                registry["ClipByGlobalNorm"].parse_args(self._clipping)
            self._schedules = as_schedules(options.get("schedule") or [])
        self.name = options.get("name", type(self).__name__.lower())
        self.takes_sparse = options.get("lazy", False) or self.rule.leaves_other_rows
        self._rates, self._initial_state = Rates(self.name, float(lr)), initial_state
        self._lr: str | None = None

    @property
    def lr(self) -> str:
        """The blob that holds the learning rate, before any schedule. `ws[optimizer.lr] = 0.001` sets it."""
        if self._lr is None:
            raise DefinitionError("the learning rate becomes a blob in `minimize` or `apply`")
        return self._lr

    def minimize(self, net: Net, loss: Losses, params: BlobNames | None = None) -> dict[str, Any]:
        """Appends the backward pass and the updates of `params`, by default all. Returns their gradients."""
        grads = net.add_gradient_ops(loss, self.trained(net, params), sparse=self.takes_sparse)
        self.apply(net, grads)
        return grads

    def apply(self, net: Net, grads: Mapping[str, Any]) -> None:
        """Appends the update of each parameter by its gradient: a blob, or a pair of indices and rows."""
        params, models = self.trained(net, list(grads)), _other_nets(net, grads)
        self._lr = self._lr or self._rates.blob(min(params))
        with net.scope(None):
            if self._lr not in net.states:
                net.state(self._lr, (), dtype="float64", value=self._rates.first_value)
            # One for each parameter, as in PyTorch, so that others can be frozen or thawed on resuming.
            counts = {param: net.state(f"{self.name}/{param}/iter", (), dtype="int64") for param in grads}
        rates = {1.0: self._scheduled(net, list(counts.values()))}
        multipliers = {param: each for model in [*models, net] for param, each in model.definition.multipliers.items()}
        for param, parts in self._prepared(net, grads).items():
            scale = multipliers.get(param, Multipliers())
            if scale.lr not in rates:
                rates[scale.lr] = _append(net, "Scale", [rates[1.0]], scale=scale.lr)
            rule = self.rule.model_copy(update={"weight_decay": self.rule.weight_decay * scale.decay})
            names = [f"{self.name}/{param}/{kind}" for kind in self.rule.state]
            state = [net.init.FillLike([param], name, value=self._initial_state) for name in names]
            update = self.update if len(parts) == 1 else f"Sparse{self.update}"
            net.append(
                update,
                [param, *parts, rates[scale.lr], counts[param], *state],
                [param, *state],
                rule.model_dump(exclude_defaults=True),
                name=self.name,
                role="update",
            )
            _append(net, "Iter", [counts[param]])
        self._rates.inherit(net, [*models, net])
        for model in models:
            model.note_updates(params, by=net)

    def trained(self, net: Net, params: BlobNames | None) -> tuple[str, ...]:
        """The parameters to train, once it is known that this optimizer can."""
        if params is None and any(op.role == "update" for op in net.ops):
            raise DefinitionError(f"net {net.name!r} has updates already, so say which `params` this optimizer trains")
        params = as_names(net.params if params is None else params)
        if not params:
            raise DefinitionError(
                f"net {net.name!r} has no parameters: declare them with `net.param`, or give `params`"
            )
        updated = {op.inputs[0] for op in net.ops if op.role == "update" and op.name == self.name}
        for param in updated.intersection(params):
            raise DefinitionError(
                f"an optimizer called {self.name!r} updates {param!r} already; give this one another `name`"
            )
        return params

    def _scheduled(self, net: Net, counts: list[str]) -> str:
        if not self._schedules:
            return self.lr
        rate, count = self.lr, _append(net, "Max", counts)
        for args, last_step in self._schedules:
            step = count if last_step is None else _append(net, "Clip", [count], max=last_step)
            rate = _append(net, "Mul", [rate, _append(net, "LearningRate", [step], **args)])
        return rate

    def _prepared(self, net: Net, grads: Mapping[str, Any]) -> dict[str, list[str]]:
        """Each gradient as one blob or two, dense if it must be, and clipped."""
        prepared = {param: list(as_names(grad)) for param, grad in grads.items()}
        for param, parts in prepared.items():
            if len(parts) > 1 and not self.takes_sparse:
                parts[:] = [_append(net, "ScatterAdd", [_append(net, "FillLike", [param]), *parts])]
            elif len(parts) > 1 and self._clipping:
                parts[-1] = _append(net, "MergeRows", [param, *parts])
        if self._clipping:
            clipped = _append(net, "ClipByGlobalNorm", [parts[-1] for parts in prepared.values()], **self._clipping)
            for parts, blob in zip(prepared.values(), as_names(clipped), strict=True):
                parts[-1] = blob
        return prepared


def _other_nets(net: Net, grads: Mapping[str, Any]) -> list[Net]:
    """Where updates have a net of their own, the nets that the parameters and gradients come from."""
    blobs = [*grads, *(part for grad in grads.values() for part in ([grad] if isinstance(grad, str) else grad))]
    nets = dict.fromkeys(blob.net for blob in blobs if isinstance(blob, Blob))
    return [each for each in nets if isinstance(each, Net) and each is not net]


def _append(net: Net, type: str, inputs: list[str], **args: Any) -> Any:
    return net.append(type, inputs, None, args, role="update")


class SGD(Optimizer):
    """Gradient descent, with momentum if asked. See `Optimizer` for the `options`."""

    update = "SGDUpdate"

    def __init__(
        self,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            lr, options, momentum=momentum, dampening=dampening, weight_decay=weight_decay, nesterov=nesterov
        )


class Adam(Optimizer):
    """Steps by the running mean of the gradient over its root mean square. See `Optimizer` for the `options`."""

    update = "AdamUpdate"
    decouples_weight_decay = False

    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            lr,
            options,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            decoupled_weight_decay=self.decouples_weight_decay,
        )


class AdamW(Adam):
    """Adam, whose weight decay acts on the weights directly. See `Optimizer` for the `options`."""

    decouples_weight_decay = True

    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(lr, betas, eps, weight_decay, amsgrad, **options)


class Adagrad(Optimizer):
    """Divides the gradient by the root of its squares so far. See `Optimizer` for the `options`."""

    update = "AdagradUpdate"

    def __init__(
        self,
        lr: float = 0.01,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(lr, options, initial_accumulator_value, lr_decay=lr_decay, weight_decay=weight_decay, eps=eps)


class RMSProp(Optimizer):
    """Divides the gradient by its running root mean square. See `Optimizer` for the `options`."""

    update = "RMSPropUpdate"

    def __init__(
        self,
        lr: float = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            lr, options, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum, centered=centered
        )
