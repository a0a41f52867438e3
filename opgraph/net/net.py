"""`Net`, which keeps a net's operators and declarations. The modules beside this one do the work of its tools."""

from __future__ import annotations

import contextlib
import copy
import numbers
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from opgraph.dims import known
from opgraph.dtypes import DType, is_float, widened
from opgraph.errors import DefinitionError, UnknownNameError, suggest
from opgraph.gradients import Losses, derive_backward
from opgraph.gradients.backward import seeds_of
from opgraph.gradients.sharing import SharedPass, derive_shared
from opgraph.net import control_flow, drawing, editing, given_shapes, jacobians, pruning
from opgraph.net.operator_methods import OperatorMethods
from opgraph.schema import OpSchema, TensorSpec, arguments, registry, used_blobs
from opgraph.schema.definitions import Multipliers, NetDef, OperatorDef, Role, Source
from opgraph.schema.inference import advance, infer_where_known
from opgraph.schema.names import Names
from opgraph.schema.noise import with_noise_marked
from opgraph.tensor_code import Blob, BlobNames, Inputs, as_inputs, as_name, as_names
from opgraph.tensor_code.builder import builder_among, building

if TYPE_CHECKING:
    import graphviz


class Net(OperatorMethods):
    """A list of operators over named blobs. `net.Conv(...)` is `net.add("Conv", ...)`."""

    def __init__(self, name: str = "net") -> None:
        self.name = name
        self._ops: list[OperatorDef] = []
        self._inputs: dict[str, TensorSpec] = {}
        self._params: dict[str, TensorSpec] = {}
        self._states: dict[str, TensorSpec] = {}
        self._multipliers: dict[str, Multipliers] = {}
        self._outputs: tuple[str, ...] = ()
        self._pruned_inputs: tuple[str, ...] = ()
        self._init: Net | None = None
        self._is_init = False
        self._names = Names()
        self._specs: dict[str, TensorSpec] = {}  # of each blob's last value, where declarations tell it
        self._versions: Counter[str] = Counter()  # how often each blob has been written
        self._updated_in: dict[str, str] = {}  # by parameter, the name of another net that updates it
        self._definition: NetDef | None = None
        self._prefix, self._reuse = "", False
        self._role: Role = "forward"
        self._is_recording = False
        self._shared_passes: dict[object, SharedPass] = {}  # by loss

    @classmethod
    def from_definition(cls, definition: NetDef) -> Net:
        net = cls(definition.name)
        net._inputs, net._params, net._states = map(dict, (definition.inputs, definition.params, definition.states))
        net._outputs, net._pruned_inputs = definition.outputs, definition.pruned_inputs
        net._multipliers, net._is_init = dict(definition.multipliers), definition.is_init
        net._init = cls.from_definition(definition.init) if definition.init else None
        ops = []
        for index, op in enumerate(definition.ops):
            with op.blamed(index):
                ops.append(registry[op.type].validate(op))
        net.replace_ops(ops)
        return net

    @property
    def definition(self) -> NetDef:
        """The net as frozen data. It is the same object until the net changes."""
        init = self._init.definition if self._init and self._init._ops else None
        if self._definition is None or self._definition.init is not init or self._definition.name != self.name:
            definition = NetDef(
                name=self.name,
                ops=tuple(self._ops),
                inputs=self._inputs,
                outputs=self._outputs,
                params=self._params,
                states=self._states,
                multipliers=self._multipliers,
                pruned_inputs=self._pruned_inputs,
                init=init,
                is_init=self._is_init,
            )
            self._definition = with_noise_marked(definition)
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

    def blob(self, name: str) -> Blob:
        """The blob of this name, for tensor code on a net that was loaded."""
        if (name := as_name(name)) not in self._names.taken:
            raise UnknownNameError(f"net {self.name!r} has no blob {name!r}.{suggest(name, self._names.taken)}")
        return Blob(name, self)

    def input(self, name: str, shape: Iterable[int | str], dtype: DTypeLike = "float32") -> Blob:
        """Declares a blob that is fed. A string in the shape is a free dimension.

        Declaring it again can give sizes to its free dimensions.
        """
        spec, name = TensorSpec(shape, dtype), as_name(name)
        if not (name in self._inputs and _narrows(spec, self._inputs[name])):
            self._check_undeclared(name)
        return self._declare(self._inputs, name, spec)

    def param(
        self, name: str, shape: Iterable[int], fill: str = "XavierFill", dtype: DTypeLike = "float32", **args: Any
    ) -> Blob:
        """Declares a trainable blob, which `init` fills by the operator `fill` with these arguments."""
        return self._declare_filled(self._params, name, TensorSpec(shape, dtype), fill, args)

    def state(
        self, name: str, shape: Iterable[int], fill: str = "ConstantFill", dtype: DTypeLike = "float32", **args: Any
    ) -> Blob:
        """Declares a blob that persists from step to step but is not trained. By default it starts as zeros."""
        return self._declare_filled(self._states, name, TensorSpec(shape, dtype), fill, args)

    def freeze(self, params: BlobNames) -> None:
        """Turns parameters into state, so that `minimize`, which must come after, leaves them alone."""
        names = dict.fromkeys(as_names(params))
        self._check_trainable(names, self._params, "freeze")
        self._states.update((name, self._params.pop(name)) for name in names)
        self._definition = None

    def set_multipliers(self, param: str, *, lr: float = 1.0, decay: float = 1.0) -> None:
        """Scales every optimizer's learning rate and weight decay for one parameter, as Caffe's `lr_mult` does."""
        name = as_name(param)
        trainable = self._names.taken - self._inputs.keys()  # `minimize` may be given blobs that are not declared
        self._check_trainable([name], trainable, "set_multipliers")
        self._multipliers[name] = arguments.parse(Multipliers, {"lr": lr, "decay": decay})
        if self._multipliers[name] == Multipliers():
            del self._multipliers[name]
        self._definition = None

    @contextlib.contextmanager
    def scope(self, name: str | None, *, reuse: bool = False) -> Iterator[None]:
        """Inside it, the names of parameters, state and layers begin with `name/`. None leaves all scopes.

        With `reuse`, a parameter that is declared already is shared, where it would be an error.
        """
        outer = self._prefix, self._reuse
        if name is None:
            self._prefix, self._reuse = "", False
        else:
            self._prefix += f"{name}/" if name else ""
            self._reuse = self._reuse or reuse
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
        # An update whose gradient has no known spec still leaves a parameter as it was declared.
        return self._specs.get(blob) or self._params.get(blob) or self._states.get(blob)

    def version(self, blob: str) -> int:
        """A number that changes whenever an operator that writes the blob is added."""
        return self._versions[blob]

    def add(
        self,
        type: str,
        inputs: Inputs = (),
        outputs: BlobNames | int | None = None,
        *,
        name: str | None = None,
        engine: str | None = None,
        **args: Any,
    ) -> Any:
        """Appends an operator, and returns its output blob, or a tuple of them.

        Numbers and arrays may stand among the inputs. `outputs` is a name, a list of them, or a count. Left out, the
        main results get fresh names.
        """
        looks_like_two_inputs = isinstance(inputs, str) and isinstance(outputs, Blob) and str(outputs) != str(inputs)
        if looks_like_two_inputs and _takes_several_inputs(type):
            raise DefinitionError(
                f"this would write the {type} of {str(inputs)!r} alone over {str(outputs)!r}. Inputs go in one list, "
                f"as in `net.{type}([a, b])`. To overwrite, write `net.{type}([a], b)`"
            )
        return self.append(type, inputs, outputs, args, name=name, engine=engine, role=self._role)

    def append(
        self,
        type: str,
        inputs: Inputs,
        outputs: BlobNames | int | None,
        args: Mapping[str, Any],
        *,
        name: str | None = None,
        engine: str | None = None,
        role: Role = "forward",
        early: bool = False,
    ) -> Any:
        """`add` for code that builds nets: the arguments are a dict, and the operator's role can be set.

        An `early` operator goes as early in the net as the blobs that it reads and writes allow.
        """
        if not all(isinstance(each, str) for each in (type, name or "", engine or "")):
            raise DefinitionError(f"an operator's type, name and engine are strings, but {type, name, engine} came")
        op = OperatorDef(type=type, args=dict(args), name=name, engine=engine, role=role, source=Source.of_caller())
        with op.blamed(len(self._ops)), self.undoing_on_error():
            schema = registry[type]
            sources, args = as_inputs(self, schema, inputs, args)
            if engine:
                registry.check_engine(engine)
            parsed = schema.parse_args(args)
            results = self._name_outputs(schema, parsed, sources, outputs)
            written = results + schema.implied_updates(parsed, sources, results)
            op = schema.validate(op.model_copy(update={"inputs": sources, "outputs": written, "args": dict(args)}))
            advance(op, self._specs)
        self._ops.insert(editing.earliest_place(self._ops, op) if early else len(self._ops), op)
        self._names.taken.update(op.inputs + op.outputs)
        self._versions.update(op.outputs)
        self._definition = None
        blobs = tuple(Blob(blob, self) for blob in results)
        return blobs[0] if len(blobs) == 1 else blobs

    @contextlib.contextmanager
    def undoing_on_error(self) -> Iterator[None]:
        ops, count, specs = self._ops, len(self._ops), self._specs
        try:
            yield
        except BaseException:
            self._versions.subtract(blob for op in ops[count:] for blob in op.outputs)
            self._ops, self._specs, self._definition = ops[:count], specs, None
            raise

    @contextlib.contextmanager
    def adding_as(self, role: Role) -> Iterator[None]:
        """For code that builds nets: inside it, all tensor code adds to this net, in this role."""
        outer, self._role = self._role, role
        forget_declarations = self.restore_point()
        try:
            with building(self), self.undoing_on_error():
                yield
        except BaseException:  # so that a second try can declare them again
            forget_declarations()
            raise
        finally:
            self._role = outer

    def restore_point(self) -> Callable[[], None]:
        """For code that builds nets: a function that removes whatever is declared from now on."""
        inputs, params, states = dict(self._inputs), dict(self._params), dict(self._states)

        def restore() -> None:
            added = (self._inputs | self._params | self._states).keys() - (inputs | params | states).keys()
            self._inputs, self._params, self._states, self._definition = inputs, params, states, None
            self._specs = {blob: spec for blob, spec in self._specs.items() if blob not in added}
            self._names.taken -= added
            if self._init and added:
                self._init._states = {blob: spec for blob, spec in self._init._states.items() if blob not in added}
                self._init.replace_ops([op for op in self._init.ops if added.isdisjoint(op.outputs)])

        return restore

    def only_float(self) -> DType | None:
        """For code that builds nets: the dtype that arithmetic is done in, if the declared floats agree on one."""
        declared = self._inputs | self._params | self._states
        named = (spec.dtype for blob, spec in declared.items() if "@" not in blob)  # a body's inputs are all blobs
        floats = {widened(dtype) for dtype in named if is_float(dtype)}
        return floats.pop() if len(floats) == 1 else None

    def replace(self, op: OperatorDef | str, build: Callable[..., Any]) -> None:
        """Puts `build(*inputs)` in the place of one operator. It adds to the net, and returns the new outputs.

        `op` is one of `net.ops`, or its name, or a blob that it alone writes.
        """
        with self.adding_as("forward"):
            editing.replace(self, op, build)

    def wrap(self, op: OperatorDef | str, build: Callable[..., Any]) -> None:
        """As `replace`, but the operator stays, and `build(y, *inputs)` gets its output, or a tuple of several."""
        with self.adding_as("forward"):
            editing.wrap(self, op, build)

    def replace_ops(self, ops: Sequence[OperatorDef]) -> None:
        """For code that rewrites nets. If the shapes do not fit, nothing changes."""
        declared = self._inputs | self._params | self._states
        self._specs = infer_where_known(ops, declared)
        self._ops, self._definition = list(ops), None
        self._names.taken.update(declared, used_blobs(ops))

    def scan(
        self,
        body: Callable[..., Any],
        init: Any,
        xs: Any = None,
        *,
        length: Any = None,
        reverse: bool = False,
        recompute: bool = False,
    ) -> tuple[Any, Any]:
        """Runs `body(carry, x) -> (carry, y)` over the first axis of `xs`. Gives the last carry, and the ys stacked.

        Each of those is a blob, a tuple or dict of them, or None. The body is called now, and adds to this net.

        Args:
            body: It may read any blob, and declare parameters.
            init: The first carry.
            xs: What to scan.
            length: The number of steps, if there are no `xs`.
            reverse: Start from the last x. Each y stays beside its x.
            recompute: Its gradient runs the body again, and keeps only about the square root of as many steps.
        """
        with self._adding_a_subnet():
            return control_flow.scan(self, body, init, xs, length, reverse=reverse, recompute=recompute)

    def while_loop(
        self,
        test: Callable[..., Any],
        body: Callable[..., Any],
        init: Any,
        *,
        max_steps: int | None = None,
        recompute: bool = False,
    ) -> Any:
        """Runs `carry = body(carry)` while `test(carry)` holds, at most `max_steps` times. Gives the last carry."""
        with self._adding_a_subnet():
            return control_flow.while_loop(self, test, body, init, max_steps=max_steps, recompute=recompute)

    def cond(self, condition: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
        """Gives `if_true(*operands)` or `if_false(*operands)`. Only that one runs, checks data and passes gradients."""
        with self._adding_a_subnet():
            return control_flow.cond(self, condition, if_true, if_false, operands)

    def _adding_a_subnet(self) -> contextlib.AbstractContextManager[None]:
        if (outer := builder_among([])) and outer.is_trace:
            raise DefinitionError(
                "an operator cannot hold a loop or a branch: leave out `@og.function`, and add to the net"
            )
        return self.adding_as(self._role)

    def fresh_blob(self, stem: str, spec: TensorSpec | None = None) -> Blob:
        """For code that builds nets: an unused name. With a spec, it is a parameter of the body being recorded."""
        name = self._names.fresh(stem)
        if spec:
            self._inputs[name] = self._specs[name] = spec
        return Blob(name, self)

    @contextlib.contextmanager
    def recording(self) -> Iterator[control_flow.Recorded]:
        """For the body of a loop or a branch: operators that are added inside go to the record, not to the net.

        Inside, the net looks like an empty one whose inputs are all the blobs so far, so a body can take gradients.
        What the body declares stays declared.
        """
        outer = self._ops, self._inputs, self._specs, self._is_recording, self._shared_passes
        outside, stored = set(self._names.taken), self._params | self._states
        given = {blob: spec for blob, spec in self._specs.items() if blob not in stored}
        self._ops, self._inputs, self._specs = [], dict(given), dict(self._specs)
        self._is_recording, self._shared_passes, self._definition = True, {}, None
        recorded = control_flow.Recorded([], [])
        try:
            yield recorded
        finally:
            recorded.ops.extend(self._ops)
            stored = self._params | self._states
            written = dict.fromkeys(blob for op in self._ops for blob in op.outputs)
            recorded.overwritten.extend(blob for blob in written if blob in outside or blob in stored)
            self._names.taken -= written.keys() - recorded.overwritten
            # The inputs that the body declared, without its own parameters, whose names are generated.
            fed = {blob: spec for blob, spec in self._inputs.items() if blob not in given and "@" not in blob}
            self._ops, self._inputs, self._specs, self._is_recording, self._shared_passes = outer
            self._inputs |= fed
            self._specs |= {blob: spec for blob, spec in (stored | fed).items() if blob not in outside}
            self._definition = None

    def note_updates(self, params: BlobNames, by: Net) -> None:
        """For optimizers: another net trains these parameters, so it is too late to freeze them here."""
        self._updated_in.update(dict.fromkeys(as_names(params), by.name))

    def infer(self, shapes: Mapping[str, Any] | None = None) -> dict[str, TensorSpec]:
        """The spec of every blob, without running anything. `shapes` gives shapes, specs or arrays by name."""
        return given_shapes.infer(self.definition, shapes or {})

    def add_gradient_ops(self, of: Losses, wrt: BlobNames | None = None, *, sparse: bool = False) -> dict[str, Any]:
        """Appends the backward pass, and returns the blob that holds the gradient of each blob in `wrt`.

        Args:
            of: A blob or a list of them, each seeded with ones, or a map from a blob to its gradient's blob.
            wrt: By default, every float blob that the net reads before it writes it.
            sparse: Give a looked-up table's gradient as a pair of blobs, (indices, rows).
        """
        derived = derive_backward(self.definition, of, wrt, sparse=sparse, is_nested=self._is_recording)
        self.replace_ops(derived.forward + derived.backward)
        return derived.grads_in(self)

    def add_shared_gradient_ops(self, of: Losses, params: Sequence[str], sparse: Collection[str]) -> dict[str, Any]:
        """`add_gradient_ops` for optimizers. Those that have the same loss share one backward pass."""
        seeds = seeds_of(of)
        key = tuple(seeds.items())
        ops, shared = derive_shared(self.definition, seeds, params, sparse, self._shared_passes.get(key))
        self.replace_ops(ops)
        self._shared_passes[key], grads = shared, shared.derived.grads_in(self)
        return {param: grads[param] for param in params}

    def jvp(self, of: BlobNames, tangents: Mapping[str, Any]) -> Any:
        """Appends forward mode: how `of` changes as each blob in `tangents` moves along its tangent.

        A tangent is a blob, an array or a number. The result is a blob, or for a list of them a tuple.
        """
        with self.adding_as("gradient"):
            results = jacobians.jvp(self, as_names(of), tangents)
        return results[0] if isinstance(of, str) else results

    def jacobian(self, of: str, wrt: str) -> Blob:
        """Appends the derivative of each element of `of` by each of `wrt`, of shape `of.shape + wrt.shape`."""
        y, x = Blob(as_name(of), self), Blob(as_name(wrt), self)
        with self.adding_as("gradient"):
            return jacobians.jacobian(self, y, x)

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
        return given_shapes.incoming_specs(self.definition, shapes or {})

    def _check_trainable(self, params: Collection[str], trainable: Container[str], method: str) -> None:
        """Checks that each of them is a parameter that nothing updates yet."""
        for param in params:
            if param not in trainable:
                raise UnknownNameError(f"net {self.name!r} has no parameter {param!r}.{suggest(param, self._params)}")
        updaters = {param: f"net {name!r}" for param, name in self._updated_in.items()}
        past_gradients = False  # a write from there on is an update, even one built by hand
        for index, op in enumerate(self._ops):
            past_gradients |= op.computes_gradient
            if past_gradients or op.role == "update":
                updaters.update(dict.fromkeys(op.outputs, op.describe(index)))
        for param in params:
            if param in updaters:
                raise DefinitionError(
                    f"{updaters[param]} updates {param!r} already: call `{method}` before `minimize`. "
                    "`net.prune(loss)` gives this net without its updates"
                )

    def _name_outputs(
        self, schema: OpSchema, args: Any, inputs: tuple[str, ...], outputs: BlobNames | int | None
    ) -> tuple[str, ...]:
        if outputs is None:
            outputs = schema.default_output_count(args, list(map(self.spec, inputs)))
        if not isinstance(outputs, numbers.Integral):
            return as_names(outputs)  # type: ignore[arg-type]
        return tuple(schema.updated_blob(i, inputs) or self._names.fresh(schema.name) for i in range(outputs))

    def _declare(self, kind: dict[str, TensorSpec], name: str, spec: TensorSpec) -> Blob:
        earlier = kind.get(name)
        kind[name] = spec
        if name in self._names.taken:  # operators that are there already can now be checked
            try:
                self.replace_ops(self._ops)
            except Exception:
                if earlier:
                    kind[name] = earlier
                else:
                    del kind[name]
                raise
        else:
            self._names.taken.add(name)
            self._specs[name], self._definition = spec, None
        return Blob(name, self)

    def _check_undeclared(self, name: str) -> None:
        for title, kind in (("an input", self._inputs), ("a parameter", self._params), ("state", self._states)):
            if name in kind:
                may_share = kind is self._params and not self._reuse
                hint = " To share it, use `net.scope(..., reuse=True)`." if may_share else " `net.blob` gives it."
                raise DefinitionError(f"net {self.name!r} has {name!r} already, as {title}: {kind[name]}.{hint}")

    def _declare_filled(
        self, kind: dict[str, TensorSpec], name: str, spec: TensorSpec, fill: str, args: dict[str, Any]
    ) -> Blob:
        name = self.scoped(as_name(name))
        if self._reuse and (self._params.get(name) or self._states.get(name)) == spec:
            return Blob(name, self)
        self._check_undeclared(name)
        self.init.add(fill, [], [name], shape=spec.shape, dtype=spec.dtype.name, **args)
        self.init._states[str(name)] = spec
        return self._declare(kind, name, spec)

    def __copy__(self) -> Net:
        """A net is one thing to its user, so even a shallow copy shares nothing with it."""
        return copy.deepcopy(self)

    def __str__(self) -> str:
        return self.definition.listing()

    def __repr__(self) -> str:
        return f"<Net {self.name!r} of {len(self._ops)} operators>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """What Jupyter shows."""
        return drawing.for_notebook(self.definition, str(self))


def _takes_several_inputs(type: str) -> bool:
    ports = registry[type].inputs
    return ports.variadic or len(ports) > 1


def _narrows(spec: TensorSpec, earlier: TensorSpec) -> bool:
    """Whether `spec` differs only in giving sizes to free dimensions."""
    if spec == earlier or (spec.ndim, spec.dtype) != (earlier.ndim, earlier.dtype):
        return False
    return all(a == b or (known(a) and not known(b)) for a, b in zip(spec.shape, earlier.shape, strict=True))
