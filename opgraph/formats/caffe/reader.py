"""From a net file and its weights to a net: picks the layers of a phase, checks them and converts each."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from opgraph.dims import Shape
from opgraph.dtypes import Array
from opgraph.errors import FormatError
from opgraph.formats import protos
from opgraph.formats.caffe import fork_numbers, weights as stored_weights
from opgraph.formats.caffe.draft import Draft
from opgraph.formats.caffe.layer import CONVERTERS, Layer
from opgraph.formats.caffe.messages import DATA_SETTINGS, TUNING_FIELD, NetMessage
from opgraph.formats.caffe.sources import add_shapeless_input
from opgraph.formats.caffe.state import State, rules_of
from opgraph.formats.caffe.upgrade import Upgraded, layers_of
from opgraph.formats.checks import blaming, check_inputs, check_size
from opgraph.formats.protos import Message, Parsed
from opgraph.net import Net


def load(
    path: Path, weights: Path | None, phase: str, shapes: Mapping[str, Any] | None, stages: Iterable[str], level: int
) -> tuple[Net, dict[str, Array]]:
    """As `og.load`. A `.caffemodel` may be the `path` too, as it holds the net that it was trained as.

    Layers that `weights` lacks are left to `net.init`. A `level` of 0 leaves it as the file's own `state` has it.
    """
    draft = _draft(path, weights, State.checked(phase, stages, level), shapes)
    with blaming(path):
        return draft.finish(), draft.arrays


def declared_shapes(path: Path, phase: str = "test", stages: Iterable[str] = (), level: int = 0) -> dict[str, Shape]:
    """The shapes that a file gives its inputs. A loaded net has free dimensions in their place."""
    return _draft(Path(path), None, State.checked(phase, stages, level), None).inputs


def _draft(path: Path, weights: Path | None, state: State, shapes: Mapping[str, Any] | None) -> Draft:
    given = {name: spec.shape for name, spec in Net().incoming_specs(shapes).items()}
    with blaming(path):
        file, layers = _read(path)
        if file.outline is not None:  # a binary file holds only the layers of the phase that saved it
            layers = _chosen(file.message, layers, state.over(file.message.state))
        _check_supported(file, layers)
        messages = [message for message, _ in layers]
        stored = {} if weights else stored_weights.by_layer(messages)
    if weights:
        stored = stored_weights.read(Path(weights))

    def built(one_pixel_is_unknown: bool) -> tuple[Draft, list[Layer]]:
        blobs = [*file.message.input, *(top for message in messages for top in message.top)]
        draft = Draft(file.message.name or path.stem, path.parent, blobs, given)
        draft.layers, draft.one_pixel_is_unknown = messages, one_pixel_is_unknown
        _declare_inputs(draft, file.message)
        return draft, [_convert(draft, layer, state.phase, stored) for layer in layers]

    with blaming(f"{path} with {weights}" if weights else path):
        check_inputs(given, [*file.message.input, *(top for m in messages if not m.bottom for top in m.top)])
        try:
            draft, converted = built(one_pixel_is_unknown=False)
        except FormatError:  # a placeholder size need not fit the net
            draft, converted = built(one_pixel_is_unknown=True)
        check_inputs(given, draft.inputs)
        if weights:
            _check_covered(converted, weights)
        computing = [layer for layer in converted if layer.tops]
        draft.net.outputs = _unread_tops(draft, converted) or _unread_tops(draft, computing)
        _add_total_loss(draft, converted)
    return draft


def _read(path: Path) -> tuple[Parsed, list[Upgraded]]:
    file = protos.read(path, NetMessage)
    layers = layers_of(file)
    if not layers:
        is_solver = {"net", "train_net", "base_lr"} & set(file.outline or ())
        raise FormatError("it describes a solver, not a net" if is_solver else "it holds no Caffe layers")
    protos.check_strings(file.message)
    if file.outline is None:
        fork_numbers.resolve(file.message, path)
    return file, layers


def _chosen(net: Message, layers: list[Upgraded], state: State) -> list[Upgraded]:
    """The layers that the state includes. It is an error if one of them needs a layer that is left out."""
    chosen, given = [], set(net.input)
    left_out: dict[str, list[Message]] = defaultdict(list)
    for layer in layers:
        message = layer.message
        if message.include and message.exclude:
            raise FormatError(f"layer {message.name!r} has both `include` and `exclude` rules")
        if not state.includes(message):
            for top in message.top:
                left_out[top].append(message)
            continue
        if lacking := [blob for blob in message.bottom if blob not in given and blob in left_out]:
            rules = "; ".join(f"{each.name!r} has `{rules_of(each)}`" for each in left_out[lacking[0]])
            raise FormatError(
                f"layer {message.name!r} reads {lacking[0]!r}, but {state} leave out the layers that give it: {rules}"
            )
        chosen.append(layer)
        given.update(message.top)
    if not chosen:
        raise FormatError(f"{state} leave out all its layers")
    return chosen


def _check_supported(file: Parsed, layers: list[Upgraded]) -> None:
    if types := sorted({repr(message.type) for message, _ in layers if message.type not in CONVERTERS}):
        raise FormatError(
            f"these layer types are not supported: {', '.join(types)}. `opgraph.formats.caffe.converter` adds one"
        )
    unknown = [repr(path) for path in _unknown_fields(file, skip=("layer", "layers"))]
    unknown += [
        f"{path!r} of layer {message.name!r}"
        for message, written in layers
        if CONVERTERS[message.type].checks_fields
        for path in _unknown_fields(written, skip=DATA_SETTINGS)
    ]
    if unknown:
        raise FormatError(f"these fields are unknown, and might change the result: {', '.join(unknown)}")


def _unknown_fields(parsed: Parsed, skip: Sequence[str]) -> list[str]:
    return [path for path in protos.undeclared(*parsed, skip=skip) if not TUNING_FIELD.fullmatch(path)]


def _declare_inputs(draft: Draft, net: Message) -> None:
    dims = net.input_dim
    shapes = [list(shape.dim) for shape in net.input_shape] or [dims[at : at + 4] for at in range(0, len(dims), 4)]
    if not shapes:
        for name in net.input:
            add_shapeless_input(draft, name)
        return
    if len(shapes) != len(net.input) or len(dims) % 4:
        raise FormatError("each `input` needs one `input_shape`, or four `input_dim`")
    for name, shape in zip(net.input, shapes, strict=True):
        draft.add_input(name, shape)


def _convert(draft: Draft, upgraded: Upgraded, phase: str, stored: Mapping[str, list[Array]]) -> Layer:
    message, outline = upgraded.message, upgraded.written.outline
    if outline and message.HasField("phase"):
        phase = protos.enum_name(message, "phase")
    layer = Layer(draft, message, outline or {}, phase == "TEST", [*message.bottom], stored.get(message.name))
    with blaming(f"{message.type} layer {message.name!r}"):
        _run_converter(layer)
    return layer


def _run_converter(layer: Layer) -> None:
    message, converter = layer.message, CONVERTERS[layer.message.type]
    if not message.top and converter.tops.start and (_is_loss(layer) or message.type == "Accuracy"):
        message.top.append(layer.draft.unused(layer.name or "loss"))  # Caffe lets a loss go unnamed
    for kind, blobs, allowed in (("bottoms", layer.bottoms, converter.bottoms), ("tops", layer.tops, converter.tops)):
        if len(blobs) not in allowed:
            bound = f"at least {allowed.start}" if len(blobs) < allowed.start else f"at most {allowed[-1]}"
            raise FormatError(f"it has {len(blobs)} {kind}, but takes {bound}")
    for index, bottom in enumerate(layer.bottoms):
        layer.spec(bottom)  # raises if nothing gives it
        if index < len(message.propagate_down) and not message.propagate_down[index]:
            layer.bottoms[index] = layer.net.StopGradient(bottom)
    converter.convert(layer)
    if layer.stored and len(layer.stored) != len(layer.weights) and converter.checks_fields:
        raise FormatError(f"the weights do not fit: they give it {len(layer.stored)} blobs, not {len(layer.weights)}")
    for top in layer.tops:
        check_size(f"top {top!r}", layer.spec(top).shape)


def _check_covered(layers: list[Layer], weights: Path) -> None:
    weighted = [layer for layer in layers if layer.weights]
    lacking = [layer.name for layer in weighted if not set(layer.weights) <= layer.draft.arrays.keys()]
    if lacking and len(lacking) == len(weighted):
        raise FormatError(f"the weights do not fit: they have none of the net's layers, such as {lacking[0]!r}")
    if lacking:  # renaming a layer is how Caffe's users ask for a fresh one
        warnings.warn(f"{weights} has no weights for the layers {lacking}; `net.init` fills them", stacklevel=6)


def _unread_tops(draft: Draft, layers: list[Layer]) -> list[str]:
    """The net's outputs: the tops that no later layer reads, other than inputs that nothing uses."""
    unread: list[str] = []
    for layer in layers:
        unread = [blob for blob in unread if blob not in layer.message.bottom and blob not in layer.tops] + layer.tops
    idle_inputs = draft.inputs.keys() - {blob for layer in layers for blob in layer.bottoms}
    return [blob for blob in unread if blob not in idle_inputs]


def _is_loss(layer: Layer) -> bool:
    return str(layer.message.type).endswith("Loss")


def _loss_weights(layer: Layer) -> list[float]:
    """Of its first tops. By default only the first top of a loss layer has one."""
    return list(layer.message.loss_weight) or [1.0 if _is_loss(layer) else 0.0]


def _add_total_loss(draft: Draft, layers: list[Layer]) -> None:
    """Adds the weighted sum that Caffe minimises, unless that is just the top of one loss layer."""
    terms = [
        (top, weight)
        for layer in layers
        for top, weight in zip(layer.tops, _loss_weights(layer), strict=False)
        if weight
    ]
    if len(terms) > 1 or any(weight != 1 for _, weight in terms):
        net = draft.net
        scaled = [net.Scale(net.SumElements(top), scale=weight) for top, weight in terms]
        net.Sum(scaled, draft.unused("total_loss"))
