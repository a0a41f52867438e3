"""From operators on named blobs to one graph, in which each write is a new value."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from opgraph import ir, mpi
from opgraph.compiler import blocked, calls, data_sizes, engines, splicing, users_rules
from opgraph.compiler.data_sizes import Measure, contents_of
from opgraph.compiler.engines import Options
from opgraph.compiler.find_attention import Applied
from opgraph.compiler.splicing import RANDOM_KEY as RANDOM_KEY
from opgraph.dims import fixed, known, number
from opgraph.dtypes import BYTE, Array, is_float
from opgraph.errors import DefinitionError, Error, ShapeError
from opgraph.ir import Graph, NotYetKnown, Origin, Tensor, halves, random
from opgraph.ir.graph import ancestors
from opgraph.ir.primitives.sources import Input
from opgraph.kernels.schedule import Result
from opgraph.schema import PLAIN, OperatorDef, SubNet, TensorSpec, incoming_blobs, registry, subnets
from opgraph.sizes import concrete, estimate, is_concrete

MOST_BYTES = 2**46

_KEY_STEP = 0xD1B54A32D192ED03  # odd, so that keys repeat only after 2**64 runs
_LARGE_BYTES = 2**30


class Wanted(NamedTuple):
    """A blob that a program must give."""

    blob: str
    as_stored: bool = False
    """Whether it keeps its layout, and stays on the device."""
    destination: int | None = None
    """The input that it overwrites, if it has that one's spec."""


class Program(NamedTuple):
    """What is compiled: operators on input arrays, whose sizes may be free."""

    ops: Sequence[tuple[int | None, OperatorDef, int]]
    """Each with its place in the net, and with how many random operators come before it there."""
    specs: list[TensorSpec]
    slots: dict[str, int]
    """Which of the inputs holds each blob."""
    wanted: list[Wanted]
    weights: Mapping[int, str] = {}
    """The inputs that seldom change, with their blobs."""
    declared: Mapping[str, TensorSpec] = {}
    constants: Mapping[str, Stored] = {}
    """The blobs of earlier stages that are the same in every run."""


class Stored(NamedTuple):
    """A blob's value: its storage, and what that means."""

    tensor: Tensor
    spec: TensorSpec

    @classmethod
    def plain(cls, x: Tensor) -> Stored:
        return cls(x, TensorSpec(x.shape, x.dtype))

    @property
    def logical(self) -> Tensor:
        return blocked.to_logical(self.tensor, self.spec)


class Lowering:
    """Lowers a program up to the first operator whose shapes depend on data that is still to be computed."""

    def __init__(self, program: Program, options: Options, measure: Measure) -> None:
        self._program, self._options, self._bypass = program, options, engines.bypassed(options)
        self._measure, self._ops = measure, list(program.ops)
        inputs = []
        for slot, spec in enumerate(program.specs):
            shape = blocked.storage_shape(spec)
            inputs.append(Input(shape, spec.dtype, functools.partial(contents_of, slot, spec, shape, measure))())
        self._slots = {x: slot for slot, x in enumerate(inputs)}
        self._blobs = {blob: Stored(inputs[slot], program.specs[slot]) for blob, slot in program.slots.items()}
        self._blobs |= program.constants
        self._checks: dict[Tensor, Tensor] = {}
        """For `check_finite`, each tensor's check."""
        self._fresh = {wanted.blob for wanted in program.wanted if wanted.destination is None}
        self._written: list[str] = []
        self._is_body = False
        self.origins: list[Origin] = []
        """One for each operator that has been lowered."""
        self.applied: list[Applied] = []
        """The operators whose lowerings the passes can see."""
        self.is_interpreted = bool(program.ops)
        """Whether the reference engine has every operator."""
        self.rest: Program | None = None
        """The remaining operators. Their inputs are this program's, and then its results."""
        wanted = program.wanted
        try:
            self._add_all()
        except NotYetKnown:
            if not self.origins:  # The first operator's own inputs are known, so this came from a body.
                index, op, _ = self._ops[0]
                raise ShapeError(f"{op.describe(index)}: a shape in a loop cannot depend on what it computes") from None
            wanted = self._hand_over(len(self.origins))
        outputs = [self._output(each) for each in wanted]
        self.results = [result for _, result in outputs]
        self.graph = Graph.of(inputs, [tensor for tensor, _ in outputs], list(self._checks.values()))

    def _add_all(self) -> None:
        for index, op, stream in self._ops:  # adding one may insert others after it
            add = self._add_branch if registry[op.type].chosen_net else self._add
            with op.blamed(index):
                add(index, op, stream)

    def _lower_net(self, net: SubNet, inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs and the checks of a loop's body or a branch."""
        body = copy.copy(self)
        body._ops, body._is_body = subnets.numbered(net.ops), True
        body._blobs = {blob: Stored.plain(x) for blob, x in zip(net.inputs, inputs, strict=True)}
        if net.key:
            body._blobs[RANDOM_KEY] = body._blobs[net.key]
        body._slots, body._checks, body._fresh = {}, {}, set()
        body._written, body.origins, body.applied = [], [], []
        body._add_all()
        return [body._blobs[blob].logical for blob in net.outputs], list(body._checks.values())

    def _add_branch(self, index: int | None, op: OperatorDef, stream: int) -> None:
        """Plans both branches, or only the taken one if the condition is constant or the shapes depend on it."""
        failure: Exception = NotYetKnown()
        if not self._blobs[op.inputs[0]].tensor.is_constant:
            try:
                return self._add(index, op, stream)
            except (Error, NotYetKnown) as error:
                failure = error
        schema = registry[op.type]
        assert schema.chosen_net
        try:
            net = schema.chosen_net(schema.parse_args(op.args), *map(self._spec, op.inputs))
        except NotYetKnown:
            if self._is_body:  # a stage cannot end inside a loop
                raise failure from None
            raise
        self.origins.append(Origin(op.type, op.describe(index)))
        done = len(self.origins)
        self._ops[done:done] = splicing.in_place_of(op, net, len(self._ops))

    def _spec(self, blob: str) -> TensorSpec:
        return self._blobs[blob].spec.of_blob(blob, functools.partial(self._peek, blob))

    def _add(self, index: int | None, op: OperatorDef, stream: int) -> None:
        schema = registry[op.type]
        args = schema.parse_args(op.args)
        specs = list(map(self._spec, op.inputs))
        inferred = self._infer(index, op, args, specs)
        counts = any(map(data_sizes.is_counted, inferred))
        results = list(map(data_sizes.at_its_bound, inferred)) if counts else inferred
        for blob, spec in itertools.zip_longest(op.outputs, results):
            self._check_size(spec, blob in self._fresh)
        inputs = [self._blobs[blob] for blob in op.inputs]
        choice, image = engines.choose(op, args, specs, self._options, self._bypass), results[0]
        # An elementwise lowering can work on a blocked layout as it lies.
        on_storage = image.layout != PLAIN and choice.kernel is None and schema.keeps_layout(args)
        origin = _origin(index, op, choice, _layout_remarks(specs, image, on_storage))
        with origin.building():
            tensors = [blocked.stored_like(*x, image) if on_storage else x.logical for x in inputs]
            if choice.kernel:
                if counts and not choice.on_host:
                    raise DefinitionError("only a CPU kernel can return a count, as `og.at_most` needs")
                outputs = calls.call_kernel(schema, choice.kernel, args, tensors, results, counts)
                count = outputs[-1]
            else:
                outputs = self._lower(op, args, tensors, stream)
            store = blocked.with_zero_padding if on_storage else blocked.to_storage
            outputs = [store(y, spec) for y, spec in zip(outputs[: len(op.outputs)], results, strict=False)]
            _check_against_shape_rule(outputs, results)
            if choice.is_interpreted:
                read = [*inputs, self._blobs[RANDOM_KEY]] if schema.draws(op.args) else inputs
                outputs = calls.call_interpreter([x.tensor for x in read], outputs)
            elif not choice.kernel and image.layout == PLAIN:
                self.applied.append(Applied(op.type, args, tensors, outputs))

            self._check_finite("input", op.inputs)  # so that a bad feed is named as the cause
            for blob, y, spec in zip(op.outputs, outputs, results, strict=False):
                self._blobs[blob] = Stored(y, spec.of_blob(None, None) if spec.peek else spec)
            self._check_finite("output", op.outputs)
            for blob, spec in zip(op.outputs, inferred, strict=False):
                if counts and data_sizes.is_counted(spec):
                    self._cut_to_count(index, blob, data_sizes.counted_ends(spec, count))
        self._written += op.outputs
        self.origins.append(origin)
        self.is_interpreted &= choice.is_interpreted

    def _lower(self, op: OperatorDef, args: Any, inputs: list[Tensor], stream: int) -> list[Tensor]:
        schema, extras = registry[op.type], dict[str, Any]()
        if schema.draws(op.args):
            rank = mpi.current_world().rank if schema.differs_by_rank(args) else 0
            extras["key"] = random.derive(self._blobs[RANDOM_KEY].tensor, stream + (rank << 32))
        if schema.holds_nets:
            extras["lower_net"] = self._lower_net
        return schema.lower(args, inputs, len(op.outputs), **extras)

    def _peek(self, blob: str) -> Array:
        """A blob's contents. A constant is folded, so that the lowering and later shapes need not compute it again."""
        tensor, spec = self._blobs[blob]
        if spec.layout != PLAIN:
            return blocked.logical_array(ir.value_of(tensor), spec)
        contents = ir.sizes_in(tensor)
        if tensor.is_constant:
            self._blobs[blob] = Stored(ir.constant(contents, tensor.dtype), spec)
        return contents

    def _infer(self, index: int | None, op: OperatorDef, args: Any, specs: list[TensorSpec]) -> list[TensorSpec]:
        """The specs of the operator's results.

        A lowering may read the same data as its shape rule, so the plan is tied to that data. A kernel needs only the
        shapes, so a rule that reads the program's inputs is run again before each step, and the plan stays.
        """
        schema, inputs = registry[op.type], [self._blobs[blob].tensor for blob in op.inputs]
        if schema.lowering_rule:
            return schema.infer(args, specs, len(op.outputs))
        try:
            blind = [spec.of_blob(spec.blob, _unknown) for spec in specs]
            return users_rules.shapes_by(lambda given: schema.infer(args, given, len(op.outputs)), blind)
        except NotYetKnown:
            if not self._slots.keys() >= set(inputs):
                raise
        slots = [self._slots[x] for x in inputs]
        stored = [_as_input(replace(spec, peek=None)) for spec in specs]

        def infer(arrays: Sequence[Any]) -> list[TensorSpec]:
            values = (blocked.logical_array(np.array(arrays[slot]), x) for slot, x in zip(slots, stored, strict=True))
            given = [replace(TensorSpec.of(value), blob=blob) for value, blob in zip(values, op.inputs, strict=True)]
            with op.blamed(index):
                return schema.infer(args, given, len(op.outputs))

        return data_sizes.measured(("operator", len(self.origins)), infer, self._measure)

    def _cut_to_count(self, index: int | None, blob: str, ends: Tensor) -> None:
        """Inserts a Slice after the operator at hand. Its shape depends on the count, so it begins the next stage."""
        bounds = {f"@starts of {blob}": ir.full(ends.shape, 0, ends.dtype), f"@ends of {blob}": ends}
        self._blobs |= {name: Stored.plain(x) for name, x in bounds.items()}
        self._written += bounds
        cut = OperatorDef(type="Slice", inputs=(blob, *bounds), outputs=(blob,))
        self._ops.insert(len(self.origins) + 1, (index, cut, 0))

    def _check_size(self, spec: TensorSpec, is_result: bool) -> None:
        if not known(*spec.shape):
            raise DefinitionError(f"its shape rule gives {spec}; for sizes from data use `x.value` or `og.at_most`")
        nbytes = number(spec.size) * spec.dtype.itemsize
        if nbytes > MOST_BYTES:
            raise ShapeError(f"its output {spec} is past the limit of {MOST_BYTES >> 40} TiB")
        if is_result and estimate(nbytes) > _LARGE_BYTES:
            # Fail now if the system refuses so much, before the lowering builds tables that are nearly as large.
            self._options.device.empty((estimate(nbytes),), BYTE)

    def _check_finite(self, side: str, blobs: Sequence[str]) -> None:
        if not self._options.check_finite:
            return
        for blob in blobs:
            x = self._blobs[blob]
            if is_float(x.spec.dtype) and x.tensor not in self._checks:
                wide = halves.widened(x.logical)
                largest = math.inf if self._options.check_finite == "nan" else float(np.finfo(wide.dtype).max)
                self._checks[x.tensor] = ir.checked(wide, -largest, largest, f"{side} {blob!r}")

    def _output(self, wanted: Wanted) -> tuple[Tensor, Result]:
        blob, value = wanted.blob, self._blobs[wanted.blob]
        if not wanted.as_stored:
            shape = fixed(value.spec.shape)
            return value.logical, Result(blob, value.spec.with_shape(shape), shape, fetched=True)
        tensor = value.tensor
        if blob == RANDOM_KEY:  # the plan writes it as it does other state, so it lands with its step or not at all
            with Origin("NextRandomKey", "NextRandomKey").building():
                tensor += _KEY_STEP
        if value.spec.layout != PLAIN:  # its storage does not tell its shape
            value = Stored(tensor, replace(value.spec, shape=concrete(value.spec.shape)))
        fits = wanted.destination is not None and self._program.specs[wanted.destination] == value.spec
        return tensor, Result(blob, value.spec, tensor.shape, wanted.destination if fits else None)

    def _hand_over(self, done: int) -> list[Wanted]:
        """Ends this stage, and returns what the later operators need of it. Only the last stage writes state."""
        program, ops = self._program, self._ops
        later = [op for _, op, _ in ops[done:]]
        written = set(self._written)
        rewritten = {blob for op in later for blob in op.outputs}
        finished = [each.blob for each in program.wanted if each.blob not in rewritten]
        needed = [RANDOM_KEY, *incoming_blobs(later), *finished]
        made = {blob: self._blobs[blob] for blob in needed if blob in written or blob in program.constants}
        constants = {blob: x for blob, x in made.items() if _is_fixed(x.tensor) and is_concrete(x.spec.shape)}
        carried = [blob for blob in made if blob not in constants]
        slots = program.slots | {blob: len(program.specs) + i for i, blob in enumerate(carried)}
        specs = [_as_input(spec) for spec in (*program.specs, *(self._blobs[blob].spec for blob in carried))]
        self.rest = Program(ops[done:], specs, slots, program.wanted, program.weights, constants=constants)
        return [Wanted(blob, as_stored=True) for blob in carried]


def _check_against_shape_rule(outputs: Sequence[Tensor], specs: Sequence[TensorSpec]) -> None:
    for y, spec in zip(outputs, specs, strict=False):
        if (y.shape, y.dtype) != (blocked.storage_shape(spec), spec.dtype):
            raise DefinitionError(f"its shape rule gives {spec}, but it computes {TensorSpec(y.shape, y.dtype)}")


def _is_fixed(x: Tensor) -> bool:
    return x.is_constant and all(is_concrete(each.shape, *vars(each.primitive).values()) for each in ancestors([x]))


def _unknown() -> NoReturn:
    raise NotYetKnown


def _as_input(spec: TensorSpec) -> TensorSpec:
    """With numbers for its sizes, since the next stage has free sizes of its own."""
    return replace(spec, shape=tuple(map(estimate, fixed(spec.shape))))


def _layout_remarks(inputs: Sequence[TensorSpec], result: TensorSpec, on_storage: bool) -> list[str]:
    kept = (PLAIN, result.layout if on_storage else PLAIN)
    remarks = [f"a Reorder of {x.blob!r} from {x.layout} is inserted" for x in inputs if x.layout not in kept]
    return remarks if result.layout == PLAIN else [*remarks, f"its result has layout {result.layout}"]


def _origin(index: int | None, op: OperatorDef, choice: engines.Choice, remarks: list[str]) -> Origin:
    schema = registry[op.type]
    while schema.gradient_of:  # a gradient operator's inputs begin with the forward one's
        schema = schema.gradient_of
    label = op.type if op.name is None else f"{op.type} {op.name!r}"
    blobs = dict(zip(schema.inputs, op.inputs, strict=False))
    return Origin(label, op.describe(index), choice.engine, choice.on_host, blobs, (*choice.remarks, *remarks))
