"""Caffe2's gradient operators as ours, which often have the same name but other inputs and outputs.

Ours take the forward operator's inputs and then its outputs' gradients, so that operator has to be found in the net.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from opgraph.errors import FormatError
from opgraph.schema import OperatorDef, written_blobs
from opgraph.schema.names import Names
from opgraph.schema.registry import GRADIENT

SAME_AS_OURS = {
    name + GRADIENT
    for name in """Abs Acos Asin Atan AveragedLoss Clip Cos Elu Erf HardSigmoid LeakyRelu Log1p Logit Normalize
        Reciprocal Relu ReluN RoIPool Selu Sigmoid Sin Softplus Softsign SumElements Tan Tanh
        ThresholdedRelu""".split()  # noqa: SIM905
}
SWAPPED = {"CbrtGradient", "RsqrtGradient"}
"""They take `dy, y`, and ours `y, dy`."""

# For each forward operator, the forms of Caffe2's gradient operator. Before the `>` are its inputs: `x1` is the forward
# operator's input 1, `y0` its output 0, and `dy0` the gradient of that. After it are the forward inputs whose gradients
# are its outputs. The last of those may be left out.
_SIGNATURES = {
    "FC Conv ConvTranspose": ["x0 x1 dy0 > 1 2 0"],
    "MaxPool AveragePool LRN Swish Mish": ["x0 y0 dy0 > 0"],
    "Add Sub Mul": ["dy0 x0 x1 > 0 1"],
    "Div": ["dy0 x0 x1 y0 > 0 1"],
    "SpatialBN": ["x0 x1 dy0 y3 y4 > 0 1 2"],
    "InstanceNorm": ["x0 x1 x2 dy0 > 0 1 2", "x0 x1 x2 dy0 y1 > 0 1 2", "x0 x1 x2 dy0 y1 y2 > 0 1 2"],
    "GroupNorm": ["dy0 x0 x1 x2 y1 y2 > 0 1 2"],
    "LayerNorm": ["dy0 y0 y1 y2 x0 > 0", "dy0 y0 y1 y2 x0 x1 > 0 1 2"],
    "AffineChannel": ["dy0 x1 > 0", "dy0 x0 x1 > 0 1 2"],
    "ElementwiseLinear": ["dy0 x0 x1 > 0 1 2"],
    "PRelu": ["y0 dy0 x0 x1 > 0 1"],
    "Softmax": ["y0 dy0 > 0"],
    "SoftmaxWithLoss": ["x0 x1 y0 dy1 > 0", "x0 x1 x2 y0 dy1 > 0"],
    "SigmoidCrossEntropyWithLogits": ["dy0 x0 x1 > 0"],
    "LabelCrossEntropy CrossEntropy BatchGather": ["x0 x1 dy0 > 0"],
    "SquaredL2Distance L1Distance DotProduct CosineSimilarity": ["x0 x1 dy0 > 0 1"],
    "MarginRankingCriterion": ["x0 x1 x2 dy0 > 0 1"],
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2": ["dy0 x0 y0 > 0"],
    "ReduceFrontSum ReduceFrontMean ReduceBackSum ReduceBackMean": ["dy0 x0 > 0", "dy0 x0 x1 > 0"],
    "ResizeNearest UpsampleBilinear": ["dy0 x0 > 0", "dy0 x0 x1 > 0"],
    "Gelu Cube Sinh Cosh Expand": ["dy0 x0 > 0"],
    "Slice": ["x0 dy0 > 0", "x0 x1 x2 dy0 > 0"],
    "TopK": ["dy0 y1 x0 > 0"],
    "Tile": ["dy0 > 0", "dy0 x1 > 0", "dy0 x1 x2 > 0"],
    "ChannelShuffle PadImage": ["dy0 > 0"],
    "BooleanMask": ["x1 dy0 > 0"],
    "UnsortedSegmentSum": ["dy0 x1 > 0"],
    "LengthsSum LengthsMean": ["dy0 x1 x0 > 0"],
    "SparseLengthsSum SparseLengthsMean": ["dy0 x2 x1 > 0"],
    "SparseLengthsWeightedSum": ["x1 dy0 x3 x2 > 0"],
    "LSTMUnit": ["x0 x1 x2 x3 x4 y0 y1 dy0 dy1 > 0 1 2", "x0 x1 x2 x3 y0 y1 dy0 dy1 > 0 1 2"],
    "GRUUnit": ["x0 x1 x2 x3 y0 dy0 > 0 1", "x0 x1 x2 y0 dy0 > 0 1"],
}
_FIXED = {name: signatures for names, signatures in _SIGNATURES.items() for name in names.split()}
_VARIADIC = ("Max", "Min", "Mean", "WeightedSum")


class Signature(NamedTuple):
    reads: list[str]
    wrt: list[int]


def forward_type(type: str) -> str | None:
    """The forward operator's type, if this is a gradient operator that `translated` takes."""
    name = re.sub(r"IndicesInGradient|[123]D(?=Gradient)", "", type).removesuffix(GRADIENT)
    return name if type.endswith(GRADIENT) and (name in _FIXED or name in _VARIADIC) else None


def _signature(op: OperatorDef, kind: str) -> Signature:
    every = list(range(len(op.outputs)))
    if kind in ("Max", "Min"):
        return Signature(["y0", "dy0", *(f"x{i}" for i in range(len(op.inputs) - 2))], every)
    if kind == "Mean":
        return Signature(["dy0"], every)
    if kind == "WeightedSum":  # the tensors' gradients come before the weights'
        pairs = range(len(op.inputs) - 1)
        return Signature(["dy0", *(f"x{i}" for i in pairs)], [*pairs[::2], *pairs[1::2]][: len(op.outputs)])
    if kind == "SpatialBN" and op.args.get("is_test"):
        return Signature(["x0", "x1", "dy0", "x3", "x4"], [0, 1, 2])
    for signature in _FIXED[kind]:
        reads, wrt = (part.split() for part in signature.split(">"))
        if op.args.get("no_bias"):
            wrt = [position for position in wrt if position != "2"]
        if len(reads) == len(op.inputs) and len(op.outputs) <= len(wrt):
            return Signature(reads, list(map(int, wrt[: len(op.outputs)])))
    raise FormatError(f"it has {len(op.inputs)} inputs and {len(op.outputs)} outputs, unlike Caffe2's")


def _blobs_of(forward: OperatorDef) -> dict[str, str]:
    sides = {"x": forward.inputs, "y": forward.outputs}
    return {f"{side}{position}": blob for side, blobs in sides.items() for position, blob in enumerate(blobs)}


def _find_forward(op: OperatorDef, kind: str, signature: Signature, earlier: Sequence[OperatorDef]) -> int:
    """The index of the last operator of that kind which has the blobs that `op` reads."""
    shared = {role: blob for role, blob in zip(signature.reads, op.inputs, strict=False) if not role.startswith("dy")}
    for index, forward in reversed(list(enumerate(earlier))):
        fits = len(forward.inputs) > max(signature.wrt, default=0) and shared.items() <= _blobs_of(forward).items()
        if forward.type != kind or not fits:
            continue
        # If it reads neither x0 nor y0, only the name that Caffe2 gave its output shows whose gradient it is.
        name = re.escape(forward.inputs[0])
        if shared.keys() & {"x0", "y0"} or re.fullmatch(rf"_?{name}_grad(_values)?(_autosplit_\d+)?", op.outputs[0]):
            return index
    raise FormatError(f"the net has no {kind} of which it is the gradient")


def translated(op: OperatorDef, kind: str, earlier: list[OperatorDef], names: Names) -> OperatorDef:
    """Our gradient operator. An input that it needs and that has been overwritten is kept by a Copy in `earlier`."""
    signature = _signature(op, kind)
    index = _find_forward(op, kind, signature, earlier)
    inputs, overwritten = list(earlier[index].inputs), written_blobs(earlier[index:])
    for position, blob in enumerate(inputs):
        if blob in overwritten:
            inputs[position] = names.fresh(blob, "kept")
            earlier.insert(index, OperatorDef(type="Copy", inputs=(blob,), outputs=(inputs[position],), role=op.role))
    given = zip(signature.reads, op.inputs, strict=False)
    seeds = {int(role.removeprefix("dy")): blob for role, blob in given if role.startswith("dy")}
    changes = {"type": kind + GRADIENT, "inputs": (*inputs, *seeds.values())}
    if kind.startswith("SparseLengths"):  # Caffe2's gives the rows alone, as their indices are an input
        outputs = (names.fresh(op.outputs[0], "indices"), *op.outputs)
        return op.model_copy(update=changes | {"type": f"{kind}Rows{GRADIENT}", "outputs": outputs})
    return op.model_copy(update=changes | {"args": op.args | {"of": list(seeds), "wrt": signature.wrt}})
