"""What to tell a user who asks for an operator or a method by PyTorch's, NumPy's or ONNX's name."""

import re
from collections.abc import Iterable

from opgraph.errors import suggest

_OPERATORS = {
    "Attention": "MultiheadAttention scaled_dot_product_attention sdpa",
    "AveragePool": "AvgPool AdaptiveAvgPool GlobalAveragePool",
    "BatchMatMul": "bmm",
    "Cast": "astype",
    "Clip": "clamp Hardtanh",
    "Concat": "cat concatenate stack hstack vstack",
    "Conv": "Convolution",
    "ConvTranspose": "Deconvolution",
    "Copy": "Identity clone",
    "Cumulative": "cumsum cumprod",
    "Div": "divide true_divide",
    "Einsum": "tensordot",
    "EQ": "equal",
    "Expand": "broadcast_to",
    "ExpandDims": "unsqueeze",
    "FC": "Dense InnerProduct Gemm addmm",
    "FillLike": "zeros_like ones_like full_like",
    "FloorDiv": "floor_divide",
    "ConstantFill": "zeros ones full ConstantOfShape",
    "Gather": "Embedding take index_select",
    "GatherElements": "take_along_axis take_along_dim",
    "GaussianFill": "randn normal RandomNormal",
    "GE": "greater_equal GreaterOrEqual",
    "GT": "greater",
    "LE": "less_equal LessOrEqual",
    "LogSumExp": "ReduceLogSumExp",
    "LRN": "LocalResponseNorm",
    "LT": "less",
    "MatMul": "mm dot",
    "Max": "maximum",
    "MaxPool": "AdaptiveMaxPool GlobalMaxPool",
    "Min": "minimum",
    "MSELoss": "mse MeanSquaredError EuclideanLoss",
    "Mul": "multiply",
    "NE": "not_equal",
    "Negative": "neg",
    "Pow": "power",
    "Range": "arange",
    "ReduceL2": "norm vector_norm",
    "ReduceMax": "amax",
    "ReduceMin": "amin",
    "ReluN": "ReLU6",
    "Remainder": "fmod",
    "Resample": "interpolate Resize Upsample",
    "Reshape": "view",
    "RMSNorm": "RMSNormalization",
    "RotaryEmbedding": "rope rotary",
    "SigmoidCrossEntropyWithLogits": "BCEWithLogitsLoss binary_cross_entropy_with_logits",
    "SoftmaxWithLoss": "CrossEntropyLoss cross_entropy NLLLoss SoftmaxCrossEntropyLoss",
    "Sort": "argsort",
    "SparseLengthsSum": "EmbeddingBag",
    "SpatialBN": "BatchNorm BatchNormalization",
    "Split": "chunk unbind",
    "Sqr": "square",
    "StopGradient": "detach",
    "Sub": "subtract",
    "Swish": "SiLU",
    "Transpose": "permute swapaxes moveaxis",
    "Triangle": "tril triu Trilu",
    "UniformFill": "rand uniform RandomUniform",
    "Where": "masked_fill",
}
_EXPRESSIONS = {
    "og.layers.gru": "GRU",
    "og.layers.lstm": "LSTM",
    "abs(x - target).mean()": "L1Loss",
    "x * net.HardSigmoid(x, alpha=1 / 6)": "Hardswish",
    "-og.math.softplus(-x)": "LogSigmoid",
    "net.for_inference(outputs)": "eval",
    **{f"og.math.{name}": name for name in ("flip", "roll", "var", "std", "prod", "eye", "outer", "repeat", "diff")},
}
_TENSOR_CODE = {
    "x.reshape(...)": "view",
    "x[:, None]": "unsqueeze",
    "x.transpose(...)": "permute",
    "x.ndim": "dim",
    "x.size": "numel",
    "x.clip(low, high)": "clamp",
    "x.astype(dtype)": "to float double half long int bool type_as",
    "x ** y": "pow",
    "og.math.concatenate": "cat",
    "og.math.broadcast_to": "expand expand_as",
    "og.math.take_along_axis": "gather",
    "og.math.where(mask, value, x)": "masked_fill",
    "og.math.stop_gradient(x)": "detach",
    "optimizer.minimize(net, loss)": "backward",
    "ws.compile(net, [x])(feeds)": "item numpy tolist",
    **{f"net.{name.title()}(x)": name for name in ("relu", "gelu", "elu")},
}


def _spelling(name: str) -> str:
    """`max_pool2d` and `MaxPool` are one word."""
    return re.sub(r"_|[123]d$", "", name.lower())


_HINTS = {_spelling(word): f" Write `{code}`." for code, words in _EXPRESSIONS.items() for word in words.split()}
_HINTS |= {_spelling(word): f" Did you mean {ours!r}?" for ours, words in _OPERATORS.items() for word in words.split()}


def hint(name: str, known: Iterable[str]) -> str:
    """A sentence to end a message with, or nothing."""
    by_spelling = {_spelling(each): each for each in known}
    if (word := _spelling(name)) in _HINTS:
        return _HINTS[word]
    namesakes = [each for each in by_spelling.values() if _spelling(each.rpartition(".")[2]) == word]
    return f" Did you mean {namesakes[0]!r}?" if namesakes else suggest(name, by_spelling.values())


def for_tensor_code(name: str, known: Iterable[str]) -> str:
    """The same, for a method of a blob or a function of `og.math`."""
    for code, words in _TENSOR_CODE.items():
        if name in words.split():
            return f" Write `{code}`."
    return suggest(name, (each for each in known if not each.startswith("_")))
