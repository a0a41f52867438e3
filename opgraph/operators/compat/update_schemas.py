"""Declares one of Caffe2's updates, dense or sparse, from its step and the names of its ports."""

from collections.abc import Callable
from typing import Any

from opgraph.dims import Shape, shapes_differ
from opgraph.ir import Tensor
from opgraph.operators import shapes
from opgraph.operators.declare import require
from opgraph.operators.lookups import ROW_INDICES
from opgraph.operators.scatters import require_rows, update_rows
from opgraph.operators.updates import RATE, STEPS, declare, require_scalars
from opgraph.schema import Args, Port, TensorSpec

_PORTS: dict[str, str | Port] = {
    "param": "The parameter.",
    "grad": "Its gradient.",
    "m": "The first moment, or the momentum.",
    "v": "The second moment.",
    "delta": "The second moment of the steps.",
    "row_v": "The mean second moment of each row.",
    "nz": "For each element, its sum of squares and its linear term.",
    "total": "One number, which grows with the gradients' squares.",
    "lr": RATE,
    "iter": STEPS,
    "indices": ROW_INDICES,
}
# What has a row for each of the parameter's, with its shape from the parameter's.
_TABLES: dict[str, Callable[[Shape], Shape]] = {
    **dict.fromkeys(("param", "m", "v", "delta"), tuple),
    "row_v": lambda shape: shape[:1],
    "nz": lambda shape: (*shape, 2),
}
_STATE = (*_TABLES, "total")

_Step = Callable[..., dict[str, Tensor]]


def update(name: str, doc: str, inputs: str, outputs: str, args: type[Args], step: _Step) -> None:
    """Declares an operator from its ports' names, with optional ones in brackets. `step` uses those names too."""
    names, results = inputs.split(), [each.strip("[]") for each in outputs.split()]
    tables = [each for each in _TABLES if each in names]
    schema = declare(
        name,
        doc,
        inputs={each: _PORTS[each] for each in names},
        outputs=dict(map(_output_port, outputs.split())),
        args=args,
        inplace=[(names.index(each), results.index(each)) for each in tables],
    )

    @schema.shape
    def shape(args: Any, *specs: TensorSpec) -> list[TensorSpec]:
        given = dict(zip(names, specs, strict=True))
        param, grad = given["param" if "param" in given else "m"], given["grad"]
        require_scalars(*(given[each] for each in ("lr", "iter", "total") if each in given))
        for each in tables:
            wanted = _TABLES[each](param.shape)
            require(not shapes_differ(given[each].shape, wanted), f"input {given[each]} must have the shape {wanted}")
        if "indices" in given:
            require_rows(param, given["indices"], grad)
        else:
            shapes.require_same_shape(param, grad)
        return [given.get(each, grad) for each in results]

    @schema.lowering
    def lowering(args: Any, *tensors: Tensor) -> list[Tensor]:
        given = dict(zip(names, tensors, strict=True))
        if "lr" in given:
            given["lr"] = given["lr"].reshape().astype(given["grad"].dtype)
        indices = given.pop("indices", None)
        new = step(args, **given) if indices is None else _sparse_step(step, args, given, indices)
        return [new[each] for each in results]


def _output_port(spelling: str) -> tuple[str, Port]:
    name = spelling.strip("[]")
    if name in _STATE:
        return f"new_{name}", Port(f"{name} after the step.", updates=name)
    return name, Port(f"The {name} of each element.", optional=spelling != name)


def _sparse_step(step: _Step, args: Any, given: dict[str, Tensor], indices: Tensor) -> dict[str, Tensor]:
    """`step` on the indexed rows. The tables come back whole, and the other results in the gradient's shape."""
    tables = [each for each in _TABLES if each in given]
    new_rows: dict[str, Tensor] = {}

    def on_rows(grad: Tensor, *rows: Tensor) -> list[Tensor]:
        looked_up = dict(zip(tables, rows, strict=True), grad=grad)
        new_rows.update(step(args, **(given | looked_up)))
        return [new_rows[each] for each in tables]

    updated = update_rows([given[each] for each in tables], indices, given["grad"], on_rows)
    others = {name: rows.reshape(*given["grad"].shape) for name, rows in new_rows.items() if name not in _STATE}
    return new_rows | dict(zip(tables, updated, strict=True)) | others
