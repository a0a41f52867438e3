"""The optimizers. Their hyperparameters have PyTorch's names, meanings and defaults."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypedDict, Unpack

from opgraph.dtypes import HALVES
from opgraph.errors import DefinitionError, UnknownNameError, suggest
from opgraph.gradients import Losses
from opgraph.net import Net
from opgraph.optim.groups import Group, Rate, groups_from
from opgraph.optim.rates import RateNames
from opgraph.optim.schedules import Schedule, as_schedules, factor_of
from opgraph.schema import Multipliers, OperatorDef, registry
from opgraph.tensor_code import Blob, BlobNames, as_names


class Options(TypedDict, total=False):
    name: str
    schedule: Schedule | Sequence[Schedule]
    clip_norm: float
    lazy: bool
    maximize: bool
    groups: Sequence[Mapping[str, Any]]


class Optimizer:
    """Appends updates to a net. Beside its hyperparameters, every optimizer takes these options.

    Args:
        name: Begins the names of its state. Two of one kind that share a parameter need names of their own.
        schedule: One such as `og.optim.cosine_decay(steps)` or `lambda step: 0.9**step`, or a list, whose factors
            multiply.
        clip_norm: Scale the gradients down so that their joint L2 norm is at most this.
        lazy: Update only a table's looked-up rows, even where that differs from the dense step.
        maximize: Step up the gradient.
        groups: Dicts of some `params` and the hyperparameters in which they differ from the constructor's.
    """

    update: ClassVar[str]
    """The operator that takes one step."""

    def __init__(self, lr: float, options: Options, **hyperparameters: Any) -> None:
        with OperatorDef(type=type(self).__name__).blamed():
            for option in options:
                if option not in Options.__annotations__:
                    hint = suggest(option, [*Options.__annotations__, *hyperparameters, "lr"])
                    raise UnknownNameError(f"there is no option {option!r}.{hint}")
            hyperparameters["maximize"] = options.get("maximize", False)
            self._default_group = Group.of((), Rate(lr), self.update, hyperparameters)
            self.groups = groups_from(
                options.get("groups") or [], self._default_group.rate, self.update, hyperparameters
            )
            self._clipping = None if options.get("clip_norm") is None else {"max_norm": options["clip_norm"]}
            if self._clipping:
                registry["ClipByGlobalNorm"].parse_args(self._clipping)
            self._schedules = as_schedules(options.get("schedule") or [])
        self.name, self._is_lazy = options.get("name", type(self).__name__.lower()), options.get("lazy", False)
        self._group_of = {param: group for group in self.groups for param in group.params}
        self._applied: tuple[Net, Mapping[str, Any], OperatorDef] | None = None
        self._grad_norm: str | None = None

    @property
    def lr(self) -> str:
        """The blob that holds the learning rate, before any schedule. `ws[optimizer.lr] = 0.001` sets it."""
        return self._default_group.lr

    @property
    def scheduled_lr(self) -> str:
        """The blob that holds the rate of each step. To log it, make it an output."""
        return self._default_group.scheduled_lr

    @property
    def grad_norm(self) -> str:
        """The blob that holds the gradients' joint L2 norm, before any clipping. Asking for it adds it to the net."""
        if self._applied is None:
            raise DefinitionError("the gradients' norm becomes a blob after `minimize` or `apply`")
        net, grads, update = self._applied
        if self._grad_norm is None:
            ops = net.ops
            self._grad_norm = _append(net, "GlobalNorm", [_merged(net, *each) for each in grads.items()])
            place = ops.index(update)  # the new operators go there, since later ones may clear the gradients
            net.replace_ops([*ops[:place], *net.ops[len(ops) :], *ops[place:]])
        return self._grad_norm

    def minimize(self, net: Net, loss: Losses, params: BlobNames | None = None) -> dict[str, Any]:
        """Appends the backward pass and the updates of `params`, by default all. Returns their gradients."""
        params = self.trained(net, params)
        with net.undoing_on_error():
            grads = net.add_shared_gradient_ops(loss, params, list(filter(self._takes_sparse, params)))
            self.apply(net, grads)
        return grads

    def apply(self, net: Net, grads: Mapping[str, Any]) -> None:
        """Appends the update of each parameter by its gradient: a blob, or a pair of indices and rows."""
        params, models = self.trained(net, list(grads)), _other_nets(net, grads)
        self._check_groups(params, [*models, net])
        with net.scope(None):
            # One for each parameter, as in PyTorch, so that others can be frozen or thawed on resuming.
            counts = {param: net.state(f"{self.name}/{param}/iter", (), dtype="int64") for param in params}
        rates = self._add_rates(net, params, list(counts.values()))
        multipliers = {param: each for model in [*models, net] for param, each in model.definition.multipliers.items()}
        scaled = functools.cache(lambda rate, by: rate if by == 1 else _append(net, "Scale", [rate], scale=by))
        for param, parts in self._prepared(net, grads).items():
            group, scale = self._group(param), multipliers.get(param, Multipliers())
            rule = group.rule.model_copy(update={"weight_decay": group.rule.weight_decay * scale.decay})
            names = [f"{self.name}/{param}/{kind}" for kind in rule.state]
            state = [net.init.FillLike([param], name, value=group.initial_state) for name in names]
            update = self.update if len(parts) == 1 else f"Sparse{self.update}"
            net.append(
                update,
                [param, *parts, scaled(rates[param], scale.lr), counts[param], *state],
                [param, *state],
                rule.model_dump(exclude_defaults=True),
                name=self.name,
                role="update",
            )
            _append(net, "Iter", [counts[param]])
        for rate_names in dict.fromkeys(self._names_of(self._group(param).rate) for param in params):
            rate_names.inherit(net, [*models, net])
        for model in models:
            model.note_updates(params, by=net)
        self._applied, self._grad_norm = (net, dict(grads), net.ops[-1]), None

    def trained(self, net: Net, params: BlobNames | None) -> tuple[str, ...]:
        """The parameters to train, by default all. Raises if this optimizer cannot train one of them."""
        if params is None and any(op.role == "update" for op in net.ops):
            raise DefinitionError(f"net {net.name!r} has updates already, so say which `params` this optimizer trains")
        params = as_names(net.params if params is None else params)
        if not params:
            raise DefinitionError(
                f"net {net.name!r} has no parameters: declare them with `net.param`, or give `params`"
            )
        for param in params:
            if (spec := net.spec(param)) and spec.dtype in HALVES:
                raise DefinitionError(f"{param!r} is {spec.dtype}: {registry[self.update].refuses_halves}")
        updated = {op.inputs[0] for op in net.ops if op.role == "update" and op.name == self.name}
        if twice := updated.intersection(params):
            raise DefinitionError(
                f"an optimizer called {self.name!r} updates {min(twice)!r} already; give this one another `name`"
            )
        return params

    def _group(self, param: str) -> Group:
        return self._group_of.get(param, self._default_group)

    def _names_of(self, rate: Rate) -> RateNames:
        return RateNames(self.name if rate is self._default_group.rate else f"{self.name} group", rate.first_value)

    def _takes_sparse(self, param: str) -> bool:
        return self._is_lazy or self._group(param).rule.leaves_other_rows

    def _check_groups(self, trained: Sequence[str], nets: Sequence[Net]) -> None:
        """A group may hold frozen parameters, but a misspelt one would silently take the constructor's values."""
        known = {*trained, *(str(blob) for net in nets for blob in [*net.params, *net.states])}
        for param in self._group_of:
            if param not in known:
                raise UnknownNameError(f"a group has {param!r}, which is no parameter.{suggest(param, known)}")

    def _add_rates(self, net: Net, params: Sequence[str], counts: list[str]) -> dict[str, str]:
        """Each parameter's scheduled rate."""
        with net.adding_as("update"), net.scope(None):
            factors = []
            if self._schedules:
                step = net.Max(counts)
                factors = [factor_of(schedule, step) for schedule in self._schedules]
            for rate in dict.fromkeys(self._group(param).rate for param in params):
                # The constructor's rate is named from all the parameters, so changing the groups does not rename it.
                is_default = rate is self._default_group.rate
                first = min(param for param in params if is_default or self._group(param).rate is rate)
                rate.blob = rate.blob or self._names_of(rate).blob(first)
                if rate.blob not in net.states:
                    net.state(rate.blob, (), dtype="float64", value=rate.first_value)
                rate.scheduled = math.prod(factors, start=Blob(rate.blob, net))
        return {param: self._group(param).scheduled_lr for param in params}

    def _prepared(self, net: Net, grads: Mapping[str, Any]) -> dict[str, list[str]]:
        """Each gradient as one blob or two, dense if it must be, and clipped."""
        prepared = {str(param): list(as_names(grad)) for param, grad in grads.items()}
        for param, parts in prepared.items():
            if len(parts) > 1 and not self._takes_sparse(param):
                parts[:] = [_append(net, "ScatterAdd", [_append(net, "FillLike", [param]), *parts])]
            elif self._clipping:
                parts[-1] = _merged(net, param, parts)
        if self._clipping:
            clipped = _append(net, "ClipByGlobalNorm", [parts[-1] for parts in prepared.values()], **self._clipping)
            for parts, blob in zip(prepared.values(), as_names(clipped), strict=True):
                parts[-1] = blob
        return prepared


def _merged(net: Net, param: str, grad: Any) -> str:
    """A dense gradient, or a sparse one's rows with their repeats added up, as a norm needs them."""
    parts = as_names(grad)
    return parts[0] if len(parts) == 1 else str(_append(net, "MergeRows", [param, *parts]))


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
        super().__init__(
            lr,
            options,
            initial_accumulator_value=initial_accumulator_value,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            eps=eps,
        )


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
