"""The backward-pass generator: one reverse walk over the net in single assignment."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from opgraph.dtypes import is_float
from opgraph.errors import DefinitionError, GradientError
from opgraph.gradients.context import Gradient, GradientContext, SparseGradient
from opgraph.gradients.results import gradients_from_maker
from opgraph.gradients.specs import Specs
from opgraph.schema import NetDef, OperatorDef, Source, registry, used_blobs, written_blobs
from opgraph.schema.assignment import SingleAssignment, Value, check_has_blobs, needed_ops
from opgraph.schema.names import Names
from opgraph.tensor_code import Blob, BlobNames, Builder, as_name, as_names

Losses: TypeAlias = BlobNames | Mapping[str, str | None]


class BackwardPass(NamedTuple):
    forward: list[OperatorDef]
    """The net's operators, with a `Copy` of each value that is needed after it is overwritten."""
    backward: list[OperatorDef]
    grads: dict[str, Gradient]

    def grads_in(self, net: Builder) -> dict[str, Any]:
        return {
            blob: Blob(grad, net) if isinstance(grad, str) else SparseGradient(*(Blob(part, net) for part in grad))
            for blob, grad in self.grads.items()
        }


def derive_backward(
    net: NetDef,
    losses: Losses,
    wrt: BlobNames | None,
    *,
    sparse: bool | Collection[str] = False,
    apart: bool = False,
    taken: Iterable[str] = (),
    is_nested: bool = False,
) -> BackwardPass:
    """The backward pass that `Net.add_gradient_ops` describes.

    Args:
        sparse: Whether a looked-up table gets a sparse gradient, or the tables that do.
        apart: The forward and backward operators will run as separate nets.
        taken: Names that no new blob may have.
        is_nested: The net is the body of a loop or a branch.
    """
    of, wrt = seeds_of(losses), None if wrt is None else as_names(wrt)
    generator = _Generator(net, apart, [*taken, *filter(None, of.values())], is_nested)
    values = generator.values
    check_has_blobs(net, [*of, *(wrt or [])])
    sources = {
        blob: Value(blob, 0) if blob in values.incoming else values.last(blob)
        for blob in (_float_inputs(net, values) if wrt is None else wrt)
    }
    for value in [*map(values.last, of), *sources.values()]:
        spec = generator.specs.of_value.get(value)
        if spec and not is_float(spec.dtype):
            raise GradientError(f"{value.blob!r} is {spec.dtype}, and only floats have gradients")
    generator.propagate(of, sources.values())
    if isinstance(sparse, Collection):
        return generator.finish(sources, sparse)
    return generator.finish(sources, sources if sparse else ())


def seeds_of(losses: Losses) -> Mapping[str, str | None]:
    """The blob that holds each loss's gradient, or None for ones."""
    blobs = as_names(losses)
    if not blobs:
        raise DefinitionError("there is nothing to differentiate: `of` is empty")
    if isinstance(losses, Mapping):
        seeds = [None if seed is None else as_name(seed) for seed in losses.values()]
        return dict(zip(blobs, seeds, strict=True))
    return dict.fromkeys(blobs)


def _float_inputs(net: NetDef, values: SingleAssignment) -> list[str]:
    """The incoming blobs that are floats. Of an undeclared one, only its use can tell."""
    indices = {
        value.blob
        for op, reads in zip(net.ops, values.reads, strict=True)
        for position, value in enumerate(reads)
        if not value.version and not registry[op.type].takes_floats(position, op.args)
    }
    declared = net.declared
    floats = {blob: is_float(spec.dtype) for blob, spec in declared.items()}
    return [blob for blob in values.incoming if floats.get(blob, blob not in indices)]


class _Generator:
    """The state of one walk. Makers see it through a `GradientContext`."""

    def __init__(self, net: NetDef, apart: bool, taken: Iterable[str], is_nested: bool) -> None:
        self.forward, self.is_nested = list(net.ops), is_nested
        self.values = SingleAssignment(net.ops)
        self.specs = Specs(net, self.values)
        self.active: set[Value] = set()
        """The values that depend differentiably on a source."""
        self.contributions: dict[Value, list[Gradient]] = {}
        self._apart = apart
        self._names = Names([*net.declared, *taken, *used_blobs(net.ops)])
        self._emitted: list[OperatorDef] = []
        self._saved: dict[Value, str] = {}
        self._source = Source.of_caller()

    def propagate(self, of: Mapping[str, str | None], sources: Iterable[Value]) -> None:
        self._mark_active(sources)
        for blob, seed in of.items():
            value = self.values.last(blob)
            if value in self.active:
                if seed:
                    self.specs.name(seed, value)
                self.contributions[value] = [seed or self._emit_one("FillLike", [self.blob_of(value)], value=1)]
        for index in reversed(range(len(self.forward))):
            if any(value in self.contributions for value in self.values.writes[index]):
                with self.forward[index].blamed(index):
                    self._differentiate(index)

    def _mark_active(self, sources: Iterable[Value]) -> None:
        self.active.update(sources)
        for op, reads, writes in zip(self.forward, self.values.reads, self.values.writes, strict=True):
            schema = registry[op.type]
            if schema.differentiable and not self.active.isdisjoint(schema.inputs.carrying_gradient(reads)):
                self.active.update(schema.outputs.carrying_gradient(writes))

    def _differentiate(self, index: int) -> None:
        g = GradientContext(self, index)
        wanted = [position for position in range(g.input_count) if g.needs(position)]
        if not (wanted and g.schema.differentiable):
            return
        for position, gradient in gradients_from_maker(g, wanted).items():
            self.contributions.setdefault(self.values.reads[index][position], []).append(gradient)

    def blob_of(self, value: Value) -> str:
        """The blob that holds `value` once the forward pass is over."""
        # A separate backward net is fed again, and that feed would hide what was written over it.
        hidden = self._apart and value.version and value.blob in self.values.incoming
        if value == self.values.last(value.blob) and not hidden:
            return value.blob
        if value not in self._saved:
            self._saved[value] = self._names.fresh(value.blob, "saved")
            self.specs.name(self._saved[value], value)
        return self._saved[value]

    def output_blob(self, index: int, position: int) -> str:
        """An optional output that the operator lacks is added to it."""
        if position < len(self.values.writes[index]):
            return self.blob_of(self.values.writes[index][position])
        self.extend(index, position + 1, {})
        return self.forward[index].outputs[position]

    def extend(self, index: int, outputs: int, args: Mapping[str, Any]) -> None:
        """Gives a forward operator at least this many outputs, and these arguments."""
        op = self.forward[index]
        ports = registry[op.type].outputs
        added = [self._names.fresh(op.outputs[0], ports.name_at(i)) for i in range(len(op.outputs), outputs)]
        if added or args:
            self.forward[index] = op.model_copy(update={"outputs": (*op.outputs, *added), "args": {**op.args, **args}})
            self.specs.add_outputs(index, self.forward[index])

    def emit(
        self, type: str, inputs: Sequence[str], count: int, args: dict[str, Any], cause: OperatorDef | None = None
    ) -> tuple[str, ...]:
        outputs = tuple(self._names.fresh(type) for _ in range(count))
        engine, source = (cause.engine, cause.source) if cause else (None, self._source)
        op = OperatorDef(
            type=type, inputs=tuple(inputs), outputs=outputs, args=args, engine=engine, role="gradient", source=source
        )
        self._emitted.append(registry[type].validate(op))
        self.specs.emitted(self._emitted[-1])
        return outputs

    def _emit_one(self, type: str, inputs: Sequence[str], **args: Any) -> str:
        return self.emit(type, inputs, 1, args)[0]

    def dense_total(self, value: Value) -> str:
        """The sum of what has flowed into `value`, in order of arrival, so every process builds the same net."""
        parts = self.contributions.get(value, [])
        dense = [part for part in parts if isinstance(part, str)]
        if not dense:
            total = self._emit_one("FillLike", [self.blob_of(value)], value=0)
        else:
            total = dense[0] if len(dense) == 1 else self._emit_one("Sum", dense)
        for part in parts:
            if isinstance(part, SparseGradient):
                total = self._emit_one("ScatterAdd", [total, *part])
        self.contributions[value] = [total]
        return total

    def _total(self, value: Value, sparse: bool) -> Gradient:
        parts = self.contributions.get(value, [])
        if not (sparse and parts and all(isinstance(part, SparseGradient) for part in parts)):
            return self.dense_total(value)
        if len(parts) == 1:
            return parts[0]
        return SparseGradient(*(self._emit_one("Concat", blobs, axis=0) for blobs in zip(*parts, strict=True)))

    def finish(self, sources: Mapping[str, Value], sparse: Collection[str]) -> BackwardPass:
        """Gives each source's gradient a blob of its own, and drops what those blobs do not need."""
        totals = {blob: self._total(value, blob in sparse) for blob, value in sources.items()}
        emitted = written_blobs(self._emitted)
        renamed: dict[str, str] = {}

        def publish(blob: str, source: str, tag: str) -> str:
            """Renames the blob for its source, or a copy of it if it is a seed or another source's gradient."""
            if blob in renamed or blob not in emitted:
                blob = self._emit_one("Copy", [blob])
            renamed[blob] = self._names.fresh(source, tag)
            return renamed[blob]

        grads: dict[str, Gradient] = {}
        for blob, total in totals.items():
            if isinstance(total, SparseGradient):
                indices = publish(total.indices, blob, "grad_indices")
                grads[blob] = SparseGradient(indices, publish(total.rows, blob, "grad_rows"))
            else:
                grads[blob] = publish(total, blob, "grad")
        backward = [with_blobs_renamed(op, renamed) for op in needed_ops(self._emitted, renamed).values()]
        return BackwardPass(self._forward_with_copies({blob for op in backward for blob in op.inputs}), backward, grads)

    def _forward_with_copies(self, read: set[str]) -> list[OperatorDef]:
        copies_after: dict[int, list[OperatorDef]] = defaultdict(list)  # by the writer's index, or -1 for an input
        for value, blob in self._saved.items():
            if blob in read:
                copy = OperatorDef(
                    type="Copy", inputs=(value.blob,), outputs=(blob,), role="gradient", source=self._source
                )
                copies_after[self.values.writer.get(value, -1)].append(copy)
        return copies_after[-1] + [each for i, op in enumerate(self.forward) for each in (op, *copies_after[i])]


def with_blobs_renamed(op: OperatorDef, names: Mapping[str, str]) -> OperatorDef:
    inputs, outputs = (tuple(names.get(blob, blob) for blob in blobs) for blobs in (op.inputs, op.outputs))
    return op.model_copy(update={"inputs": inputs, "outputs": outputs})
