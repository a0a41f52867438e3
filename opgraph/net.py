"""Building a net."""

from __future__ import annotations

import contextlib
import functools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from opgraph import drawing, pruning
from opgraph.blob import Blob
from opgraph.errors import DefinitionError, UnknownAttributeError, UnknownNameError, suggest
from opgraph.gradients import BackwardPass, SparseGradient, derive_backward
from opgraph.runtime import arrays
from opgraph.runtime.engines import check_engine
from opgraph.schema import NetDef, OperatorDef, OpSchema, Role, Source, TensorSpec, incoming_blobs, registry
from opgraph.schema.dims import Dim
from opgraph.schema.inference import advance, check_declared, infer_where_known
from opgraph.schema.names import Names
from opgraph.text import printable

if TYPE_CHECKING:
    import graphviz

BlobNames: TypeAlias = str | Iterable[str]
Losses: TypeAlias = BlobNames | Mapping[str, str]


class Net:
    """A list of operators over named blobs. `net.Conv(...)` is `net.add("Conv", ...)`."""

    def __init__(self, name: str = "net") -> None:
        self.name = name
        self._ops: list[OperatorDef] = []
        self._inputs: dict[str, TensorSpec] = {}
        self._params: dict[str, TensorSpec] = {}
        self._states: dict[str, TensorSpec] = {}
        self._outputs: tuple[str, ...] = ()
        self._pruned_inputs: tuple[str, ...] = ()
        self._init: Net | None = None
        self._is_init = False
        self._names = Names()
        self._specs: dict[str, TensorSpec] = {}  # of each blob's last value, where declarations tell it
        self._definition: NetDef | None = None
        self._prefix, self._reuse = "", False

    @classmethod
    def from_definition(cls, definition: NetDef) -> Net:
        net = cls(definition.name)
        net._inputs, net._params, net._states = (
            dict(definition.inputs),
            dict(definition.params),
            dict(definition.states),
        )
        net._outputs, net._pruned_inputs, net._is_init = (
            definition.outputs,
            definition.pruned_inputs,
            definition.is_init,
        )
        net._init = cls.from_definition(definition.init) if definition.init else None
        ops = []
        for index, op in enumerate(definition.ops):
            with op.blamed(index):
                ops.append(registry[op.type].validate(op))
        net._replace_ops(ops)
        return net

    @property
    def definition(self) -> NetDef:
        """The net as frozen data. It is the same object until the net changes."""
        init = self._init.definition if self._init and self._init._ops else None
        if self._definition is None or self._definition.init is not init or self._definition.name != self.name:
            self._definition = NetDef(
                name=self.name,
                ops=tuple(self._ops),
                inputs=self._inputs,
                outputs=self._outputs,
                params=self._params,
                states=self._states,
                pruned_inputs=self._pruned_inputs,
                init=init,
                is_init=self._is_init,
            )
        return self._definition

    @property
    def ops(self) -> list[OperatorDef]:
        return list(self._ops)

    @property
    def inputs(self) -> dict[Blob, TensorSpec]:
        """The declared inputs."""
        return {Blob(name, self): spec for name, spec in self._inputs.items()}

    @property
    def outputs(self) -> list[Blob]:
        """The declared outputs, which `ws.compile` gives unless it is told others."""
        return [Blob(name, self) for name in self._outputs]

    @outputs.setter
    def outputs(self, names: BlobNames) -> None:
        self._outputs, self._definition = as_names(names), None

    @property
    def params(self) -> list[Blob]:
        """The trainable blobs."""
        return [Blob(name, self) for name in self._params]

    @property
    def states(self) -> list[Blob]:
        """The declared blobs that persist but are not trained."""
        return [Blob(name, self) for name in self._states]

    @property
    def init(self) -> Net:
        """The net that fills parameters and state. It fills only what the workspace lacks."""
        if self._init is None:
            self._init = Net(f"{self.name} init")
            self._init._is_init = True
        return self._init

    def input(self, name: str, shape: Iterable[Dim], dtype: DTypeLike = "float32") -> Blob:
        """Declares a blob that is fed. A string in the shape is a free dimension."""
        return self._declare(self._inputs, name, TensorSpec(shape, dtype))

    def param(
        self, name: str, shape: Iterable[int], fill: str = "XavierFill", dtype: DTypeLike = "float32", **args: Any
    ) -> Blob:
        """Declares a trainable blob, which `init` fills by the operator `fill` with these arguments."""
        return self._filled(self._params, name, TensorSpec(shape, dtype), fill, args)

    def state(
        self, name: str, shape: Iterable[int], fill: str = "ConstantFill", dtype: DTypeLike = "float32", **args: Any
    ) -> Blob:
        """Declares a blob that persists from step to step but is not trained. By default it starts as zeros."""
        return self._filled(self._states, name, TensorSpec(shape, dtype), fill, args)

    def freeze(self, params: BlobNames) -> None:
        """Turns parameters into state, so that `minimize` leaves them alone from now on."""
        names = dict.fromkeys(as_names(params))
        for name in names.keys() - self._params.keys():
            raise UnknownNameError(f"net {self.name!r} has no parameter {name!r}.{suggest(name, self._params)}")
        self._states.update((name, self._params.pop(name)) for name in names)
        self._definition = None

    @contextlib.contextmanager
    def scope(self, name: str | None, *, reuse: bool = False) -> Iterator[None]:
        """Inside it, the names of parameters, state and layers begin with `name/`. None leaves all scopes.

        With `reuse`, a parameter that is declared already is shared, where it would be an error.
        """
        outer = self._prefix, self._reuse
        self._prefix, self._reuse = (
            ("", False) if name is None else (self.scoped(name) + "/" * bool(name), self._reuse or reuse)
        )
        try:
            yield
        finally:
            self._prefix, self._reuse = outer

    def scoped(self, name: str) -> str:
        return self._prefix + str(name)

    def unused(self, name: str) -> str:
        """`name`, or a fresh one like it if a blob has that."""
        return self._names.fresh(name) if name in self._names.taken else name

    def spec(self, blob: str) -> TensorSpec | None:
        """What the declarations imply about a blob's present value, if anything."""
        return self._specs.get(blob)

    def add(
        self,
        type: str,
        inputs: BlobNames = (),
        outputs: BlobNames | int | None = None,
        *,
        name: str | None = None,
        engine: str | None = None,
        **args: Any,
    ) -> Any:
        """Appends an operator, and returns its output blob, or a tuple of them.

        `outputs` is a name, a list of them, or a count. Left out, the main results get fresh names.
        """
        return self.append(type, inputs, outputs, args, name=name, engine=engine)

    def append(
        self,
        type: str,
        inputs: BlobNames,
        outputs: BlobNames | int | None,
        args: Mapping[str, Any],
        *,
        name: str | None = None,
        engine: str | None = None,
        role: Role = "forward",
        early: bool = False,
    ) -> Any:
        """`add` for code that builds nets: the arguments are a dict, and the operator's role can be set.

        An `early` operator goes right after the last one that it must follow.
        """
        if not all(isinstance(text, str) for text in (type, name or "", engine or "")):
            raise DefinitionError(f"an operator's type, name and engine are strings, but {type, name, engine} came")
        op = OperatorDef(type=type, args=dict(args), name=name, engine=engine, role=role, source=Source.of_caller())
        with op.blamed(len(self._ops)):
            schema, sources = registry[type], as_names(inputs)
            schema.inputs.check_count("inputs", sources)
            if engine:
                check_engine(engine)
            parsed = schema.parse_args(args)
            results = self._name_outputs(schema, parsed, sources, outputs)
            op = schema.validate(
                op.model_copy(
                    update={"inputs": sources, "outputs": results + schema.implied_updates(parsed, sources, results)}
                )
            )
            advance(op, self._specs)
        self._ops.insert(self._earliest_place(op) if early else len(self._ops), op)
        self._names.taken.update(op.inputs + op.outputs)
        self._definition = None
        blobs = tuple(Blob(blob, self) for blob in results)
        return blobs[0] if len(blobs) == 1 else blobs

    def __getattr__(self, type: str) -> Callable[..., Any]:
        if type not in registry:
            raise UnknownAttributeError(f"there is no operator {type!r}.{suggest(type, dir(self))}")
        adder = functools.partial(self.add, type)
        adder.__doc__ = registry[type].doc
        return adder

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *registry]

    def infer(self, shapes: Mapping[str, Any] | None = None) -> dict[str, TensorSpec]:
        """The spec of every blob, without running anything. `shapes` gives shapes, specs or arrays by name."""
        specs = self.incoming_specs(shapes)
        filled = infer_where_known(self._init._ops, specs) if self._init else {}
        for blob in incoming_blobs(self._ops):
            if blob not in specs and blob not in filled:
                reader = next(op.describe(index) for index, op in enumerate(self._ops) if blob in op.inputs)
                raise UnknownNameError(
                    f"{reader}: the shape of {blob!r} is unknown: declare it, or give it in `shapes`"
                )
        return infer_where_known(self._ops, filled | specs)

    def add_gradient_ops(self, of: Losses, wrt: BlobNames | None = None, *, sparse: bool = False) -> dict[str, Any]:
        """Appends the backward pass, and returns the blob that holds the gradient of each blob in `wrt`.

        Args:
            of: A blob or a list of them, each seeded with ones, or a map from a blob to its gradient's blob.
            wrt: By default, every float blob that the net reads before it writes it.
            sparse: Give a looked-up table's gradient as a pair of blobs, (indices, rows).
        """
        derived = _backward_pass(self, of, wrt, sparse=sparse)
        self._replace_ops(derived.forward + derived.backward)
        return _as_blobs(derived, self)

    def prune(self, outputs: BlobNames) -> Net:
        """A new net with only what `outputs` need, and the writes to state that it reads. It trains nothing."""
        return Net.from_definition(pruning.prune(self.definition, as_names(outputs)))

    def for_inference(self, outputs: BlobNames) -> Net:
        """`prune`, with operators such as Dropout and SpatialBN in test mode."""
        in_test_mode = self.definition.model_copy(update={"ops": tuple(map(pruning.in_test_mode, self._ops))})
        return Net.from_definition(pruning.prune(in_test_mode, as_names(outputs)))

    def draw(self, shapes: Mapping[str, Any] | None = None) -> graphviz.Digraph:
        """A Graphviz picture, with the shapes that are known. `shapes` is as for `infer`."""
        return drawing.draw(self.definition, self.incoming_specs(shapes))

    def incoming_specs(self, shapes: Mapping[str, Any] | None = None) -> dict[str, TensorSpec]:
        """The specs of blobs before the first operator runs: the declared ones, replaced by any in `shapes`."""
        declared, incoming = self.definition.declared, incoming_blobs(self._ops)
        known = self._names.taken.union(self._pruned_inputs)
        for blob in shapes or {}:
            if blob not in known and (hint := suggest(blob, set(declared).union(incoming).difference(shapes or ()))):
                raise UnknownNameError(f"net {self.name!r} has no input {blob!r}.{hint}")
        given = {blob: _as_spec(blob, value, declared.get(blob)) for blob, value in (shapes or {}).items()}
        check_declared(given, declared)
        return declared | given

    def _earliest_place(self, op: OperatorDef) -> int:
        used, written = {*op.inputs, *op.outputs}, set(op.outputs)
        conflicts = (
            i
            for i, other in enumerate(self._ops)
            if not (used.isdisjoint(other.outputs) and written.isdisjoint(other.inputs))
        )
        return max(conflicts, default=-1) + 1

    def _replace_ops(self, ops: Sequence[OperatorDef]) -> None:
        declared = self._inputs | self._params | self._states
        self._specs = infer_where_known(ops, declared)
        self._ops, self._definition = list(ops), None
        self._names.taken.update(declared, *(op.inputs + op.outputs for op in ops))

    def _name_outputs(
        self, schema: OpSchema, args: Any, inputs: tuple[str, ...], outputs: BlobNames | int | None
    ) -> tuple[str, ...]:
        if outputs is None:
            outputs = schema.default_output_count(args, len(inputs))
        if not isinstance(outputs, numbers.Integral):
            return as_names(outputs)  # type: ignore[arg-type]
        return tuple(
            schema.updated_blob(position, inputs) or self._names.fresh(schema.name) for position in range(outputs)
        )

    def _declare(self, kind: dict[str, TensorSpec], name: str, spec: TensorSpec) -> Blob:
        (name,) = as_names([name])
        self._check_undeclared(name)
        kind[name] = spec
        if name in self._names.taken:  # operators that are there already can now be checked
            try:
                self._replace_ops(self._ops)
            except Exception:
                del kind[name]
                raise
        else:
            self._names.taken.add(name)
            self._specs[name], self._definition = spec, None
        return Blob(name, self)

    def _check_undeclared(self, name: str) -> None:
        for title, kind in (("an input", self._inputs), ("a parameter", self._params), ("state", self._states)):
            if name in kind:
                hint = " To share it, use `net.scope(..., reuse=True)`." * (kind is self._params and not self._reuse)
                raise DefinitionError(f"net {self.name!r} has {name!r} already, as {title}: {kind[name]}.{hint}")

    def _filled(
        self, kind: dict[str, TensorSpec], name: str, spec: TensorSpec, fill: str, args: dict[str, Any]
    ) -> Blob:
        name = self.scoped(*as_names([name]))
        if self._reuse and (self._params.get(name) or self._states.get(name)) == spec:
            return Blob(name, self)
        self._check_undeclared(name)
        self.init.add(fill, [], [name], shape=spec.shape, dtype=spec.dtype.name, **args)
        self.init._states[str(name)] = spec
        return self._declare(kind, name, spec)

    def __str__(self) -> str:
        kinds = {"input": self._inputs, "param": self._params, "state": self._states}
        lines = [f"{kind} {name}: {spec}" for kind, specs in kinds.items() for name, spec in specs.items()]
        lines += [f"{index:>3}  {op}" for index, op in enumerate(self._ops)]
        lines += [f"output {name}" for name in self._outputs]
        return "\n  ".join(map(printable, [f"net {self.name}", *lines]))

    def __repr__(self) -> str:
        return f"<Net {self.name!r} of {len(self._ops)} operators>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """What Jupyter shows."""
        return drawing.for_notebook(self.definition, str(self))


class Differentiated(NamedTuple):
    forward: Net
    backward: Net
    grads: dict[str, Any]


def differentiate(net: Net, of: Losses, wrt: BlobNames | None = None) -> Differentiated:
    """As `net.add_gradient_ops`, but leaves `net` alone. Run the two nets in turn, with the same feeds."""
    whole, derived = net.definition, _backward_pass(net, of, wrt, apart=True)
    infer_where_known(derived.forward + derived.backward, whole.declared)
    read = set(incoming_blobs(derived.backward))
    written = {blob for op in derived.forward for blob in op.outputs}
    declared: dict[str, Any] = {
        kind: {blob: spec for blob, spec in getattr(whole, kind).items() if blob in read - written}
        for kind in ("inputs", "params", "states")
    }
    feeds = tuple(dict.fromkeys([*whole.pruned_inputs, *whole.inputs, *incoming_blobs(whole.ops), *(read - written)]))
    forward = Net.from_definition(whole.model_copy(update={"ops": tuple(derived.forward), "pruned_inputs": feeds}))
    backward = Net.from_definition(
        NetDef(name=f"{net.name} backward", ops=tuple(derived.backward), pruned_inputs=feeds, **declared)
    )
    return Differentiated(forward, backward, _as_blobs(derived, backward))


def as_names(blobs: BlobNames) -> tuple[str, ...]:
    listed = list(blobs) if isinstance(blobs, Iterable) and not isinstance(blobs, str | np.ndarray) else [blobs]
    for blob in listed:
        if not isinstance(blob, str) or not blob:
            came = "an empty name" if isinstance(blob, str) else f"a {type(blob).__name__}"
            raise DefinitionError(f"a blob's name is wanted, but {came} came. Arrays are fed, or put in the workspace")
    return tuple(map(str, listed))


def _backward_pass(net: Net, of: Losses, wrt: BlobNames | None, **options: bool) -> BackwardPass:
    seeds = (
        dict(zip(as_names(of), as_names(of.values()), strict=True))
        if isinstance(of, Mapping)
        else dict.fromkeys(as_names(of))
    )
    if not seeds:
        raise DefinitionError("there is nothing to differentiate: `of` is empty")
    return derive_backward(net.definition, seeds, None if wrt is None else as_names(wrt), **options)


def _as_blobs(derived: BackwardPass, net: Net) -> dict[str, Any]:
    return {
        blob: Blob(grad, net) if isinstance(grad, str) else SparseGradient(*(Blob(part, net) for part in grad))
        for blob, grad in derived.grads.items()
    }


def _as_spec(blob: str, given: Any, declared: TensorSpec | None) -> TensorSpec:
    if isinstance(given, TensorSpec):
        return given
    if isinstance(given, tuple | list):
        return TensorSpec(given, declared.dtype if declared else "float32")
    return TensorSpec.of(arrays.clean(blob, given, declared.dtype if declared else None))
