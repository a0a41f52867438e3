"""`og.quantize`: a net whose products and convolutions run on bytes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from opgraph import math, ops
from opgraph.dtypes import FLOAT32, Array
from opgraph.errors import DataError, DefinitionError, listing
from opgraph.net import Net
from opgraph.net.serving import default_outputs, fed_blobs
from opgraph.runtime import Workspace
from opgraph.schema import NetDef, OperatorDef, TensorSpec, arrays, registry
from opgraph.tensor_code import Blob

Feeds = Mapping[str, Any]

_SMALLEST_SCALE = float(np.finfo(FLOAT32).tiny)


def quantize(
    net: Net, blobs: Mapping[str, Any], samples: Iterable[Feeds] | None = None
) -> tuple[Net, dict[str, Array]]:
    """The net for inference, with int8 weights that have a scale for each output channel, and its blobs.

    Args:
        net: It is left as it is. Its outputs are chosen as for an export.
        blobs: A dict or a workspace, with the net's parameters and state.
        samples: Feeds, whose range the activations get. Without them, each call scales its own.
    """
    if not isinstance(net, Net):
        raise DefinitionError(f"an og.Net is wanted, but a {type(net).__name__} came")
    serving = net.for_inference(default_outputs(net, fed_blobs(net, blobs)))
    if lacking := [blob for blob in serving.params + serving.states if blob not in blobs]:
        raise DefinitionError(f"the blobs lack {listing(lacking)}")
    read = {blob for op in serving.ops for blob in op.inputs}.union(serving.outputs).difference(serving.inputs)
    stored = {
        blob: arrays.clean(blob, blobs[blob]) for blob in blobs if blob in read and not _is_computed(serving, blob)
    }
    written = {blob for op in serving.ops for blob in op.outputs}
    weights = {blob: x for blob, x in stored.items() if blob not in written and x.dtype == FLOAT32 and x.size}
    axes = {i: axis for i, op in enumerate(serving.ops) if (axis := _channel_axis(op, weights)) is not None}
    if not axes:
        raise DefinitionError(f"net {net.name!r} has no product or convolution by a stored float32 weight")
    ranges = None if samples is None else _ranges(serving, stored, list(axes), samples)
    return _Quantizer(serving, stored, ranges).rewritten(axes)


def _is_computed(net: Net, blob: str) -> bool:
    """Whether the net writes the blob before it reads it. A workspace holds such blobs too, from its last run."""
    first = next((op for op in net.ops if blob in op.inputs + op.outputs), None)
    return first is not None and blob not in first.inputs


def _channel_axis(op: OperatorDef, weights: Mapping[str, Array]) -> int | None:
    """The weight's axis of output channels, or None if the operator has no weight that gains from bytes."""
    if op.type not in ("Conv", "FC", "MatMul", "BatchMatMul") or op.inputs[1] not in weights:
        return None
    args = registry[op.type].parse_args(op.args)
    if op.type in ("Conv", "FC"):
        return 0 if getattr(args, "group", 1) == getattr(args, "axis_w", 1) == 1 else None
    if weights[op.inputs[1]].ndim != 2 or getattr(args, "axis_b", 1) != 1:
        return None
    return 0 if args.trans_b else 1


def _ranges(net: Net, blobs: Mapping[str, Array], places: list[int], samples: Iterable[Feeds]) -> dict[int, Array]:
    """For the operator at each place, the least and the greatest value of its first input."""
    probe, bounds = Net.from_definition(net.definition), []
    probe.replace_ops([])
    for place, op in enumerate(net.ops):
        if place in places:
            bounds.append(math.stack(_bounds(Blob(op.inputs[0], probe))))
        probe.append(op.type, op.inputs, op.outputs, op.args)
    ws = Workspace()
    ws.update(blobs)
    step = ws.compile(probe, bounds)
    seen = np.array([step(feeds) for feeds in ([samples] if isinstance(samples, Mapping) else samples)])
    if not seen.size:
        raise DefinitionError("there are no samples: give some feeds, or None to scale on each call")
    if not np.isfinite(seen).all():
        reader = places[np.argwhere(~np.isfinite(seen))[0, 1]]
        raise DataError(f"the samples bring a NaN or an infinity to {net.ops[reader].describe(reader)}")
    return dict(zip(places, np.stack([seen[..., 0].min(0), seen[..., 1].max(0)], -1), strict=True))


def _bounds(x: Blob) -> list[Any]:
    """The least and the greatest element. ReduceAlong takes an empty batch too, but needs a declared rank."""
    if x.net.spec(x) is None:
        return [x.min(), x.max()]
    return [ops.ReduceAlong(x, np.arange(x.ndim), kind=kind, keepdims=False) for kind in ("min", "max")]


def _scale_and_zero_point(low: Any, high: Any) -> tuple[Any, Any]:
    """Of numbers or of blobs. The range is widened to hold 0 exactly."""
    low, high = math.minimum(low, 0), math.maximum(high, 0)
    scale = math.maximum((high - low) / 255, _SMALLEST_SCALE)
    return scale, math.round(-low / scale).astype("uint8")


class _Quantizer:
    def __init__(self, net: Net, blobs: Mapping[str, Array], ranges: Mapping[int, Array] | None) -> None:
        self._old, self._blobs, self._ranges = net, dict(blobs), ranges
        self._net = Net.from_definition(net.definition)
        self._net.replace_ops([])
        self._activations: dict[tuple[str, int], Any] = {}
        """The dequantised ones, by name and version."""
        self._weights: dict[tuple[str, int], Any] = {}
        """The dequantised ones, by name and axis."""

    def rewritten(self, axes: Mapping[int, int]) -> tuple[Net, dict[str, Array]]:
        net = self._net
        for place, op in enumerate(self._old.ops):
            inputs = list(op.inputs)
            if place in axes:
                inputs[:2] = self._activation(inputs[0], place), self._weight(inputs[1], axes[place])
            net.append(op.type, inputs, op.outputs, op.args, name=op.name, engine=op.engine)
        used = {blob for op in net.ops for blob in op.inputs}.union(net.outputs)
        blobs = {blob: x for blob, x in self._blobs.items() if blob in used}
        params = {blob: spec for blob, spec in net.definition.params.items() if blob in used}
        states = {blob: TensorSpec(x.shape, x.dtype) for blob, x in blobs.items() if blob not in params}
        kept = {name: getattr(net.definition, name) for name in ("name", "ops", "inputs", "outputs", "pruned_inputs")}
        declared = {blob: net.definition.states.get(blob, spec) for blob, spec in states.items()}
        return Net.from_definition(NetDef(**kept, params=params, states=declared)), blobs

    def _activation(self, name: str, place: int) -> Any:
        net, key = self._net, (name, self._net.version(name))
        if key not in self._activations:
            x = Blob(name, net)
            if self._ranges is None:
                factors = _scale_and_zero_point(*_bounds(x))
            else:
                scale, zero_point = _scale_and_zero_point(*self._ranges[place])
                factors = net.constant(scale, FLOAT32), net.constant(zero_point)
            self._activations[key] = net.DequantizeLinear([net.QuantizeLinear([x, *factors]), *factors])
        return self._activations[key]

    def _weight(self, name: str, axis: int) -> Any:
        if (name, axis) not in self._weights:
            w = self._blobs[name]
            if not np.isfinite(w).all():
                raise DataError(f"the weight {name!r} holds a NaN or an infinity")
            others = tuple(each for each in range(w.ndim) if each != axis)
            scale = np.maximum(np.abs(w).max(others, keepdims=True) / 127, _SMALLEST_SCALE)
            names = [str(self._net.fresh_blob(f"{name}_{part}")) for part in ("int8", "scale")]
            self._blobs.update(zip(names, [np.round(w / scale).astype(np.int8), scale.ravel()], strict=True))
            self._weights[name, axis] = self._net.DequantizeLinear(names, axis=axis)
        return self._weights[name, axis]
