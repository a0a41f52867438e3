"""Changes in the middle of a net: other code in the place of one operator, or an operator as early as it can go."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from opgraph import math
from opgraph.dims import shapes_differ
from opgraph.dtypes import is_float
from opgraph.errors import DefinitionError, ShapeError, UnknownNameError, listing, suggest
from opgraph.schema import NetDef, OperatorDef, TensorSpec, incoming_blobs, registry, written_blobs
from opgraph.tensor_code import Blob
from opgraph.tensor_code.builder import as_list


class Editable(Protocol):
    """The `Net`. The caller makes it the builder of tensor code, and undoes all changes after an error."""

    @property
    def definition(self) -> NetDef: ...
    @property
    def ops(self) -> list[OperatorDef]: ...
    def spec(self, blob: str) -> TensorSpec | None: ...
    def fresh_blob(self, stem: str) -> Blob: ...
    def replace_ops(self, ops: Sequence[OperatorDef]) -> None: ...
    def append(
        self, type: str, inputs: Any, outputs: Any, args: Mapping[str, Any], *, name: Any = None, engine: Any = None
    ) -> Any: ...


def replace(net: Editable, target: OperatorDef | str, build: Callable[..., Any]) -> None:
    whole, ops = net.definition, net.ops
    place = _place_of(whole, target)
    old = ops[place]
    net.replace_ops(ops[: place + 1])
    old_specs = list(map(net.spec, old.outputs))
    net.replace_ops(ops[:place])
    results = as_list(build(*map(math.asarray, old.inputs)))
    specs = itertools.chain(old_specs, itertools.repeat(None))
    # Each result is copied twice, since one of them may have the name that another must get.
    copies = [net.append("Copy", _fitted(result, next(specs)), None, {}) for result in results]
    _check_replaced(whole, place, len(copies), net.ops[place:])
    for copy, blob in zip(copies, old.outputs, strict=False):
        net.append("Copy", copy, blob, {})
    net.replace_ops(net.ops + ops[place + 1 :])


def wrap(net: Editable, target: OperatorDef | str, build: Callable[..., Any]) -> None:
    old = net.ops[_place_of(net.definition, target)]

    def around(*inputs: Blob) -> Any:
        ys = tuple(map(net.fresh_blob, _main_outputs(old)))
        net.append(old.type, inputs, [*ys, *old.outputs[len(ys) :]], old.args, name=old.name, engine=old.engine)
        return build(ys if len(ys) > 1 else ys[0], *inputs)

    replace(net, target, around)


def earliest_place(ops: Sequence[OperatorDef], op: OperatorDef) -> int:
    """Where `op` can be inserted: after the last operator that writes a blob of it, or reads one that it writes."""
    used, written = {*op.inputs, *op.outputs}, set(op.outputs)
    for index in reversed(range(len(ops))):
        if not (used.isdisjoint(ops[index].outputs) and written.isdisjoint(ops[index].inputs)):
            return index + 1
    return 0


def _place_of(net: NetDef, target: OperatorDef | str) -> int:
    """The index of an operator that is given as such, by its name, or by a blob that it alone writes."""
    if any(op.role != "forward" for op in net.ops):
        raise DefinitionError(
            f"net {net.name!r} has a backward pass, which would not follow the change: edit it before `minimize`, "
            "or start from `net.prune(loss)`"
        )
    ops = list(enumerate(net.ops))
    if isinstance(target, OperatorDef):
        places = [i for i, op in ops if op is target] or [i for i, op in ops if op == target]
    else:
        places = [i for i, op in ops if op.name == str(target)] or [i for i, op in ops if str(target) in op.outputs]
    if not places:
        names = [name for op in net.ops for name in (op.name, *op.outputs) if name]
        raise UnknownNameError(f"net {net.name!r} has no operator {str(target)!r}.{suggest(target, names)}")
    if len(places) > 1:
        found = listing([net.ops[i].describe(i) for i in places])
        raise DefinitionError(f"{str(target)!r} may mean {found}: give one of `net.ops`")
    return places[0]


def _main_outputs(op: OperatorDef) -> tuple[str, ...]:
    """The outputs that come before any state that it updates."""
    ports = registry[op.type].outputs
    return op.outputs[: next((i for i in range(1, len(op.outputs)) if ports.at(i).updates), None)]


def _fitted(result: Any, old: TensorSpec | None) -> Blob:
    """A new output as a blob, which must have the old one's shape and dtype. A weak one takes that dtype."""
    blob: Blob = math.asarray(result)
    if old is None:
        return blob
    if blob.is_weak and is_float(old.dtype):
        blob = blob.astype(old.dtype)
    new = blob.net.spec(blob)
    if new and (new.dtype != old.dtype or shapes_differ(new.shape, old.shape)):
        raise ShapeError(f"the operator gives {old.bare()}, but the code for it {new.bare()}")
    return blob


def _check_replaced(net: NetDef, place: int, count: int, added: Sequence[OperatorDef]) -> None:
    """Checks that `count` new blobs stand for all the outputs that are used, and need nothing that comes later."""
    op, later = net.ops[place], net.ops[place + 1 :]
    available = {*incoming_blobs(net.ops), *net.declared, *written_blobs(net.ops[:place])}
    not_yet_computed = written_blobs([op, *later]) - available
    for blob in incoming_blobs(added):
        if blob in not_yet_computed:
            raise DefinitionError(f"the code for {op.describe(place)} reads {blob!r}, which is computed later")
    used = {*net.outputs, *(blob for each in later for blob in each.inputs)}
    needed = max((i + 1 for i, blob in enumerate(_main_outputs(op)) if blob in used), default=1)
    if not needed <= count <= len(op.outputs):
        raise DefinitionError(f"the code for {op.describe(place)} must return {needed} blobs, but gave {count}")
