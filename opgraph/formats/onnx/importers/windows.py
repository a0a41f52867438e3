"""Converters of convolutions, pools and resizing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from opgraph.dims import Dim, Shape, fixed, known
from opgraph.dtypes import is_float
from opgraph.formats.onnx.importers.node import Node, converts, require
from opgraph.operators.window_args import PAD_SAME


class Axis(NamedTuple):
    """How a window moves along one axis of an image."""

    size: Dim
    reach: int
    stride: int


class Sliding(NamedTuple):
    axes: list[Axis]
    args: dict[str, list[int]]

    @classmethod
    def of(cls, node: Node, sizes: Shape) -> "Sliding":
        space = node.shape(node.x)[2:]
        strides, dilations = (node[name] or [1] * len(space) for name in ("strides", "dilations"))
        fits = len(sizes) == len(strides) == len(dilations) == len(space) > 0 and known(*sizes)
        require(fits and min(*sizes, *strides, *dilations) > 0, f"its window does not suit {node.spec(node.x)}")
        kernel = fixed(sizes)
        axes = [Axis(size, d * (k - 1) + 1, s) for size, k, s, d in zip(space, kernel, strides, dilations, strict=True)]
        return cls(axes, {"kernels": list(kernel), "strides": strides, "dilations": dilations})


def _split_evenly(totals: Sequence[int], extra_at_end: bool) -> list[int]:
    """Each axis's padding split between its two sides: all the starts, and then all the ends."""
    lesser, greater = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return lesser + greater if extra_at_end else greater + lesser


def _auto_pad(node: Node) -> str:
    return str(node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))


def _explicit_pads(node: Node, rank: int) -> list[int]:
    pads: list[int] = node["pads"] or [0] * 2 * rank
    require(len(pads) == 2 * rank, f"it needs {2 * rank} pads")
    return pads


def _pads(node: Node, axes: Sequence[Axis]) -> list[int] | None:
    """None where they depend on a free dimension, and so are left to the operator."""
    mode = _auto_pad(node)
    if not mode.startswith("SAME"):
        return _explicit_pads(node, len(axes))
    if not all(known(size) or stride == 1 for size, _, stride in axes):
        require(mode == "SAME_UPPER", "SAME_LOWER with a stride needs images of a fixed size")
        return None
    last_steps = [1 if stride == 1 else (int(size) - 1) % stride + 1 for size, _, stride in axes]
    totals = [max(axis.reach - last, 0) for axis, last in zip(axes, last_steps, strict=True)]
    return _split_evenly(totals, mode == "SAME_UPPER")


def convolve(node: Node, x: str, w: str, *bias: str) -> str:
    window = Sliding.of(node, node["kernel_shape"] or node.shape(w)[2:])
    pads = _pads(node, window.axes)
    legacy_pad = PAD_SAME if pads is None else None
    return node.op("Conv", x, w, *bias, group=node["group"], pads=pads, legacy_pad=legacy_pad, **window.args)


@converts("Conv")
def conv(node: Node) -> str:
    return convolve(node, *node.inputs)


@converts("ConvTranspose")
def conv_transpose(node: Node) -> str:
    window = Sliding.of(node, node["kernel_shape"] or node.shape(node.inputs[1])[2:])
    rank, mode, wanted = len(window.axes), _auto_pad(node), node["output_shape"]
    extra, pads = node["output_padding"] or [0] * rank, _explicit_pads(node, rank)
    require(len(extra) == rank, f"it needs {rank} values of output_padding")
    if wanted or mode.startswith("SAME"):
        totals = [reach + cells - stride for (_, reach, stride), cells in zip(window.axes, extra, strict=True)]
        if wanted:
            require(len(wanted) == rank and known(*node.shape(node.x)[2:]), "output_shape needs images of a fixed size")
            excess = [axis.size * axis.stride - size for axis, size in zip(window.axes, wanted, strict=True)]
            totals = [total + more for total, more in zip(totals, excess, strict=True)]
        pads = _split_evenly([max(total, 0) for total in totals], mode == "SAME_UPPER")
        extra = [cells - min(total, 0) for cells, total in zip(extra, totals, strict=True)]
    return node.op("ConvTranspose", *node.inputs, group=node["group"], pads=pads, adjs=extra, **window.args)


def _dilated_window_may_overhang(window: Sliding, pads: list[int]) -> bool:
    def overhangs(axis: Axis, start: int, end: int) -> bool:
        if not known(axis.size):
            return axis.stride > 1
        excess = (axis.reach - int(axis.size) - start - end) % axis.stride
        return excess > 0 and end + excess < axis.reach  # a window that would begin after the image is dropped

    rank = len(window.axes)
    sides = zip(window.axes, window.args["dilations"], pads[:rank], pads[rank:], strict=True)
    return any(dilation > 1 and overhangs(axis, start, end) for axis, dilation, start, end in sides)


def _pool(node: Node, type: str, x: str, **args: Any) -> str:
    window = Sliding.of(node, node["kernel_shape"])
    rounds_up, pads = node["ceil_mode"], _pads(node, window.axes)
    if pads is None:
        return node.op(type, x, legacy_pad=PAD_SAME, **window.args, **args)
    if rounds_up and not _auto_pad(node).startswith("SAME"):
        args["ceil_mode"] = True
        require(
            not (args.get("count_include_pad") and _dilated_window_may_overhang(window, pads)),
            "with ceil_mode and count_include_pad a dilated window may pass the padding, and ONNX's reference and "
            "ONNX Runtime divide such a window by different counts",
        )
    return node.op(type, x, pads=pads, **window.args, **args)


@converts("MaxPool")
def max_pool(node: Node) -> list[str]:
    dtype, by_columns = node.dtype(node.x), bool(node["storage_order"])
    x = node.x if is_float(dtype) else node.cast(node.x, "float32")
    y = node.cast(_pool(node, "MaxPool", x), dtype)
    return [y] if node.output_count == 1 else [y, _pool(node, "MaxPoolIndices", x, column_major=by_columns)]


@converts("MaxUnpool")
def max_unpool(node: Node) -> str:
    (x, indices), window = node.inputs[:2], Sliding.of(node, node["kernel_shape"])
    rank, pads = len(window.axes), _explicit_pads(node, len(window.axes))
    extra = [axis.reach - axis.stride - sum(pads[each::rank]) for each, axis in enumerate(window.axes)]
    spread = node.op("Mul", node.sizes(x, range(rank + 2)), [1, 1, *window.args["strides"]])
    shape = node.input(2) or node.op("Add", spread, [0, 0, *extra])
    zeros = node.op("ConstantFill", shape, input_as_shape=True, dtype=node.dtype(x).name)
    flat = node.op("ScatterElements", *(node.op("FlattenToVec", each) for each in (zeros, indices, x)))
    return node.reshaped(flat, shape)


@converts("Col2Im")
def col2im(node: Node) -> str:
    return node.op("Fold", *node.inputs, **{name: node[name] for name in ("strides", "dilations", "pads")})


@converts("LpPool", in_float32=True)
def lp_pool(node: Node) -> str:
    return _pool(node, "LpPool", node.x, p=node["p"])


@converts("AveragePool")
def average_pool(node: Node) -> str:
    return _pool(node, "AveragePool", node.x, count_include_pad=bool(node["count_include_pad"]))


@converts("GlobalMaxPool", "GlobalAveragePool")
def global_pool(node: Node) -> str:
    return node.op(node.schema.name.removeprefix("Global"), node.x, global_pooling=True)


@converts("GlobalLpPool", in_float32=True)
def global_lp_pool(node: Node) -> str:
    return node.op("LpPool", node.x, p=node["p"], global_pooling=True)


def _target(node: Node, blob: str) -> str:
    """An initializer here is a setting, not a weight."""
    stored = node.builder.stored(blob)
    return blob if stored is None else node.constant(stored)


@converts("Upsample", "Resize")
def resize(node: Node) -> str:
    if node.version < 11:
        scales = _target(node, node.input(1)) if node.input(1) else node.constant(node["scales"], "float32")
        rule = {"coordinates": "asymmetric", "rounding": "ceil_if_shrinking"}
        return node.op("Resample", node.x, scales, mode=node["mode"], **rule)
    node.ignore("extrapolation_value")  # like the input `roi`, it concerns tf_crop_and_resize, which is refused
    policy = node["keep_aspect_ratio_policy"]
    targets = [blob for blob in node.inputs[2:] if blob and node.length(blob)]
    require(len(targets) == 1, "it needs either scales or sizes")
    return node.op(
        "Resample",
        node.x,
        _target(node, targets[0]),
        coordinates=node["coordinate_transformation_mode"],
        rounding=node["nearest_mode"],
        keep_aspect_ratio=policy if targets[0] == node.input(3) else None,  # it does not concern scales
        **{name: node[name] for name in ("mode", "axes", "cubic_coeff_a", "exclude_outside", "antialias")},
    )
