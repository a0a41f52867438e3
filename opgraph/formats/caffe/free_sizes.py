"""Which of the sizes that a file declares are only placeholders.

Caffe lets a program reshape any input, so a size is free unless the layers need it.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

from opgraph.dims import Dim, FreeDim, Shape, known
from opgraph.errors import Error
from opgraph.schema import NetDef, TensorSpec
from opgraph.schema.inference import advance, infer_where_known

Resize = Callable[[Shape], Shape]

_MOST_PAIRED = 8  # each trial is a pass over the net
_IMAGE_RESIZES: list[Resize] = [
    lambda shape: (*shape[:2], *(2 * size for size in shape[2:])),
    lambda shape: (*shape[:2], *(size + 1 for size in shape[2:])),
    lambda shape: (*shape[:2], *(size - 1 if size != 1 else size for size in shape[2:])),
    lambda shape: (*shape[:2], *(256 * size for size in shape[2:])),  # a multiple of all the strides together
    lambda shape: (*shape[:-1], 2 * shape[-1]),  # a line of text has one height
]


def without_placeholders(name: str, shape: Sequence[int | str], *, one_pixel: bool) -> list[int | str]:
    """Free dimensions in place of sizes that no data can have: 0, -1, and if asked, an image of one pixel."""
    sizes = list(shape)
    if one_pixel and len(shape) > 2 and set(shape[2:]) == {1}:
        sizes[2:] = [0] * len(shape[2:])
    names = ["batch", f"{name}_channels", *(f"{name}_{axis}" for axis in _space_names(len(shape)))]
    return [free if size in (0, -1) else size for size, free in zip(sizes, names, strict=False)]


def freed(net: NetDef, inputs: Mapping[str, Shape], *, images_too: bool) -> dict[str, Shape]:
    """The inputs' shapes with a free batch. An image's size is free too, if the net works with some other size."""
    shapes = {name: list(shape) for name, shape in inputs.items()}
    for name, batch in _batch_names(net, inputs).items():
        shapes[name][0] = FreeDim(batch)
    images = _resizable_images(net, inputs) if images_too else set()
    for name in images:
        prefix = f"{name}_" if len(images) > 1 else ""
        for axis, free in enumerate(_space_names(len(shapes[name])), 2):
            if known(shapes[name][axis]):
                shapes[name][axis] = FreeDim(prefix + free)
    return {name: tuple(shape) for name, shape in shapes.items()}


def along_sequences(
    net: NetDef, inputs: Mapping[str, Shape], wanted: Mapping[tuple[str, int], Dim]
) -> dict[tuple[str, int], Dim]:
    """Follows axes of blobs back to the inputs' axes that they come from, and gives those the `wanted` sizes."""
    if not wanted:
        return {}
    marks = {(name, axis): FreeDim(f"{name}_{axis}") for name in inputs for axis in range(len(inputs[name][:2]))}
    marked = {
        name: TensorSpec([marks.get((name, axis), size) for axis, size in enumerate(shape)])
        for name, shape in inputs.items()
    }
    specs = net.declared | marked
    for op in net.ops:
        try:
            advance(op, specs)
        except Error:  # it needs the declared sizes, so no axis is followed through it
            specs = {blob: spec for blob, spec in specs.items() if blob not in op.outputs}
    arrived = {specs[blob].shape[axis]: size for (blob, axis), size in wanted.items() if blob in specs}
    return {place: arrived[mark] for place, mark in marks.items() if mark in arrived}


def _space_names(ndim: int) -> list[str]:
    return ["height", "width"] if ndim == 4 else [f"size{axis}" for axis in range(2, ndim)]


def _batch_names(net: NetDef, inputs: Mapping[str, Shape]) -> dict[str, str]:
    """An input shares the first one's batch only if the two are declared alike, and the net needs them so."""
    batched = [name for name, shape in inputs.items() if shape]
    alike = [name for name in batched[1:] if inputs[name][0] == inputs[batched[0]][0]]
    apart = {name for name in batched[1:] if name not in alike}
    if alike:  # a batch of 1 would be broadcast against any other, so the trials begin from a larger one
        net = net.model_copy(update={"inputs": net.inputs | _resized(net, [batched[0], *alike], _one_more_row)})
    for group in _groups([name for name in alike if known(inputs[name][0])]):
        if not apart.issuperset(group) and _takes(net, group, _one_more_row):
            apart.update(group)
    return {name: f"{name}_batch" if name in apart else "batch" for name in batched if known(inputs[name][0])}


def _resizable_images(net: NetDef, inputs: Mapping[str, Shape]) -> set[str]:
    images = [name for name, shape in inputs.items() if len(shape) > 2]
    larger = [name for name in images if set(inputs[name][2:]) != {1}]  # the rest may be labels or features
    resizable: set[str] = set()
    for group in [larger, *_groups(images)]:
        if not resizable.issuperset(group) and any(_takes(net, group, resize) for resize in _IMAGE_RESIZES):
            resizable.update(group)
    return resizable


def _groups(names: Sequence[str]) -> list[Sequence[str]]:
    """The inputs that may have to change together: each alone, each pair, and all."""
    pairs = itertools.combinations(names[:_MOST_PAIRED], 2)
    return list(dict.fromkeys([*itertools.combinations(names, 1), *pairs, tuple(names)]))


def _one_more_row(shape: Shape) -> Shape:
    return (shape[0] + 1, *shape[1:])


def _resized(net: NetDef, names: Iterable[str], resize: Resize) -> dict[str, TensorSpec]:
    return {name: TensorSpec(resize(net.inputs[name].shape)) for name in names}


def _takes(net: NetDef, names: Iterable[str], resize: Resize) -> bool:
    """Whether the net works with these inputs resized."""
    resized = _resized(net, names, resize)
    if all(spec == net.inputs[name] for name, spec in resized.items()):
        return False
    try:
        infer_where_known(net.ops, net.declared | resized)
    except Error:
        return False
    return True
