"""Optimizers, which append their updates to a net as operators."""

import math
from collections.abc import Mapping
from typing import Any

from opgraph.blob import Blob
from opgraph.errors import DefinitionError
from opgraph.net import BlobNames, Losses, Net


class SGD:
    """Stochastic gradient descent, with PyTorch's formulas.

    `name` begins the names of its state. After `minimize`, `ws[optimizer.lr] = 0.001` sets the learning rate.
    """

    def __init__(
        self,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        name: str = "sgd",
    ) -> None:
        for key, value in {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}.items():
            if not 0 <= value < math.inf:
                raise DefinitionError(f"{key} must be 0 or more, but {value} came")
        if nesterov and (not momentum or dampening):
            raise DefinitionError("nesterov needs a momentum, and no dampening")
        self.name, self._initial_lr = name, float(lr)
        self._args = {"momentum": momentum, "dampening": dampening, "weight_decay": weight_decay, "nesterov": nesterov}
        self._lr: Blob | None = None

    @property
    def lr(self) -> Blob:
        """The blob that holds the learning rate."""
        if self._lr is None:
            raise DefinitionError("the learning rate becomes a blob in `minimize`")
        return self._lr

    def minimize(self, net: Net, loss: Losses, params: BlobNames | None = None) -> dict[str, Any]:
        """Appends the backward pass and the updates of `params`, by default all. Returns their gradients."""
        if params is None and any(op.role == "update" for op in net.ops):
            raise DefinitionError(f"net {net.name!r} has updates already, so say which `params` this optimizer trains")
        grads = net.add_gradient_ops(loss, net.params if params is None else params)
        self.apply(net, grads)
        return grads

    def apply(self, net: Net, grads: Mapping[str, str]) -> None:
        """Appends the update of each parameter by its gradient."""
        if not grads:
            raise DefinitionError(
                f"net {net.name!r} has no parameters: declare them with `net.param`, or give `params`"
            )
        stem = f"{self.name}/{next(iter(grads))}"
        self._lr = net.state(f"{stem}/lr_from_{self._initial_lr}", (), dtype="float64", value=self._initial_lr)
        counts = (
            [net.state(f"{stem}/iter", (), dtype="int64")] if self._args["momentum"] and self._args["dampening"] else []
        )
        for param, grad in grads.items():
            state = [net.init.FillLike([param], f"{self.name}/{param}/velocity")] if self._args["momentum"] else []
            args = {key: value for key, value in self._args.items() if value}
            net.append("SGDUpdate", [param, grad, self._lr, *state, *counts], None, args, role="update")
        for count in counts:
            net.append("Iter", [count], None, {}, role="update")
