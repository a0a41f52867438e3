# Generated from the schemas by `python -m opgraph.catalogue`.
# ruff: noqa: E501
# fmt: off
from collections.abc import Sequence
from typing import Any, Literal

from numpy import ndarray
from numpy.typing import DTypeLike

from opgraph.schema import SubNet

def Abs(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The magnitude. The gradient at 0 is 0."""
def Acos(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The inverse cosine."""
def Acosh(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The inverse hyperbolic cosine."""
def Add(*inputs: Any, outputs: int | None = None, engine: str | None = None, broadcast: bool = False, axis: int = -1) -> Any:
    """`(a, b) -> y`. `a + b`."""
def And(*inputs: Any, outputs: int | None = None, engine: str | None = None, broadcast: bool = False, axis: int = -1) -> Any:
    """`(a, b) -> y`. Whether both are true."""
def Asin(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The inverse sine."""
def Asinh(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The inverse hyperbolic sine."""
def Atan(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The inverse tangent."""
def Atan2(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(y, x) -> y`. The angle of the point (x, y), from -pi to pi. At the origin the gradient is 0."""
def Atanh(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The inverse hyperbolic tangent."""
def BitShift(*inputs: Any, outputs: int | None = None, engine: str | None = None, direction: Literal['left', 'right'] = 'left') -> Any:
    """`(a, b) -> y`. `a << b` or `a >> b`. A count that is negative or past the dtype's width shifts all bits out."""
def BitwiseAnd(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(a, b) -> y`. `a & b`."""
def BitwiseOr(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(a, b) -> y`. `a | b`."""
def BitwiseXor(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(a, b) -> y`. `a ^ b`."""
def Cast(*inputs: Any, outputs: int | None = None, engine: str | None = None, to: DTypeLike | int = 'float32', from_type: DTypeLike | int | None = None) -> Any:
    """`(x) -> y`. Converts to another dtype. Floats are truncated and held within an integer's range, and NaN gives 0."""
def CastLike(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x, like) -> y`. Converts to the dtype of another tensor, unless that would cut off fractions."""
def Cbrt(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The real cube root: -8 gives -2."""
def Ceil(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. Rounds up, keeping the dtype."""
def Clip(*inputs: Any, outputs: int | None = None, engine: str | None = None, min: int | float | None = None, max: int | float | None = None) -> Any:
    """`(x) -> y`. Holds x within [min, max]. The gradient on a bound is 0."""
def Cos(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The cosine, of radians."""
def Cosh(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The hyperbolic cosine."""
def Cube(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The cube."""
def Div(*inputs: Any, outputs: int | None = None, engine: str | None = None, broadcast: bool = False, axis: int = -1, true_division: bool = False) -> Any:
    """`(a, b) -> y`. `a / b`. Integers are truncated toward 0, and give 0 where b is 0."""
def EQ(*inputs: Any, outputs: int | None = None, engine: str | None = None, broadcast: bool = False, axis: int = -1) -> Any:
    """`(a, b) -> y`. `a == b`."""
def Elu(*inputs: Any, outputs: int | None = None, engine: str | None = None, alpha: float = 1.0) -> Any:
    """`(x) -> y`. x above 0, and else `alpha * (exp(x) - 1)`."""
def Erf(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The error function."""
def Erfc(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. `1 - erf(x)`, accurate for large x."""
def Exp(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. e to the power x."""
def Expm1(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. `exp(x) - 1`, accurate near 0."""
def Floor(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. Rounds down, keeping the dtype."""
def FloorDiv(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(a, b) -> y`. `a // b`. Integers give 0 where b is 0."""
def GE(*inputs: Any, outputs: int | None = None, engine: str | None = None, broadcast: bool = False, axis: int = -1) -> Any:
    """`(a, b) -> y`. `a >= b`."""
def GT(*inputs: Any, outputs: int | None = None, engine: str | None = None, broadcast: bool = False, axis: int = -1) -> Any:
    """`(a, b) -> y`. `a > b`."""
def Gelu(*inputs: Any, outputs: int | None = None, engine: str | None = None, fast_gelu: bool = False) -> Any:
    """`(x) -> y`. x times the normal distribution function at x. `fast_gelu` picks the tanh approximation."""
def HardSigmoid(*inputs: Any, outputs: int | None = None, engine: str | None = None, alpha: float = 0.2, beta: float = 0.5) -> Any:
    """`(x) -> y`. `alpha * x + beta`, held within [0, 1]."""
def Invert(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. `~x`."""
def IsNaN(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. Whether x is NaN, as bool."""
def LE(*inputs: Any, outputs: int | None = None, engine: str | None = None, broadcast: bool = False, axis: int = -1) -> Any:
    """`(a, b) -> y`. `a <= b`."""
def LT(*inputs: Any, outputs: int | None = None, engine: str | None = None, broadcast: bool = False, axis: int = -1) -> Any:
    """`(a, b) -> y`. `a < b`."""
def LeakyRelu(*inputs: Any, outputs: int | None = None, engine: str | None = None, alpha: float = 0.01) -> Any:
    """`(x) -> y`. Relu with a slope: `alpha * x` up to 0. The gradient at 0 is alpha."""
def Linear(*inputs: Any, outputs: int | None = None, engine: str | None = None, alpha: float = 1.0, beta: float = 0.0) -> Any:
    """`(x) -> y`. `alpha * x + beta`."""
def Log(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The natural logarithm."""
def Log1p(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. `log(1 + x)`, accurate near 0."""
def Logit(*inputs: Any, outputs: int | None = None, engine: str | None = None, eps: float = 1e-06) -> Any:
    """`(x) -> y`. `log(p / (1 - p))`, where p is x held within [eps, 1 - eps]."""
def Max(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x...) -> y`. The greatest of the inputs, or NaN if any is. The first of tied ones gets the gradient."""
def Mean(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x...) -> y`. The mean of the inputs."""
def Min(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x...) -> y`. The least of the inputs, or NaN if any is. The first of tied ones gets the gradient."""
def Mish(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. `x * tanh(softplus(x))`."""
def Mod(*inputs: Any, outputs: int | None = None, engine: str | None = None, divisor: int, sign_follow_divisor: bool = False) -> Any:
    """`(x) -> y`. The remainder by `divisor`, with the sign of x, or with `sign_follow_divisor` that of the divisor."""
def Mul(*inputs: Any, outputs: int | None = None, engine: str | None = None, broadcast: bool = False, axis: int = -1) -> Any:
    """`(a, b) -> y`. `a * b`."""
def NE(*inputs: Any, outputs: int | None = None, engine: str | None = None, broadcast: bool = False, axis: int = -1) -> Any:
    """`(a, b) -> y`. `a != b`."""
def Negative(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. `-x`."""
def Not(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. Logical negation, keeping the dtype: a number gives 1 if it is 0, and else 0."""
def Or(*inputs: Any, outputs: int | None = None, engine: str | None = None, broadcast: bool = False, axis: int = -1) -> Any:
    """`(a, b) -> y`. Whether either is true."""
def Pow(*inputs: Any, outputs: int | None = None, engine: str | None = None, broadcast: bool = False, axis: int = -1, exponent: int | float | None = None) -> Any:
    """`(a, [b]) -> y`. a to the power b. Integers are exact, and a negative power of one is truncated toward 0."""
def Reciprocal(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. `1 / x`."""
def Relu(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. `max(x, 0)`. The gradient at 0 is 0."""
def ReluN(*inputs: Any, outputs: int | None = None, engine: str | None = None, n: int | float = 6.0) -> Any:
    """`(x) -> y`. The bounded relu: holds x within [0, n]. The gradient on a bound is 0."""
def Remainder(*inputs: Any, outputs: int | None = None, engine: str | None = None, sign_follow_divisor: bool = False) -> Any:
    """`(a, b) -> y`. The remainder of `a / b`, with the sign of a, or with `sign_follow_divisor` that of b."""
def Round(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The nearest whole number. Halves go to the even one."""
def Rsqrt(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. `1 / sqrt(x)`."""
def Scale(*inputs: Any, outputs: int | None = None, engine: str | None = None, scale: float = 1.0) -> Any:
    """`(x) -> y`. `scale * x`."""
def Selu(*inputs: Any, outputs: int | None = None, engine: str | None = None, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805) -> Any:
    """`(x) -> y`. `scale` times Elu."""
def Sigmoid(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The logistic function, `1 / (1 + exp(-x))`."""
def Sign(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. -1, 0 or 1. NaN stays NaN."""
def Signbit(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. Whether the sign bit is set, as it is for -0.0."""
def Sin(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The sine, of radians."""
def Sinh(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The hyperbolic sine."""
def Softplus(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. `log(1 + exp(x))`, the soft relu."""
def Softsign(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. `x / (1 + abs(x))`."""
def Sqr(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The square."""
def Sqrt(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The square root."""
def Sub(*inputs: Any, outputs: int | None = None, engine: str | None = None, broadcast: bool = False, axis: int = -1) -> Any:
    """`(a, b) -> y`. `a - b`."""
def Sum(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x...) -> y`. The sum of the inputs, from the first to the last."""
def Swish(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. `x * sigmoid(x)`."""
def Tan(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The tangent, of radians."""
def Tanh(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The hyperbolic tangent."""
def ThresholdedRelu(*inputs: Any, outputs: int | None = None, engine: str | None = None, alpha: float = 1.0) -> Any:
    """`(x) -> y`. x where it exceeds alpha, and else 0."""
def WeightedSum(*inputs: Any, outputs: int | None = None, engine: str | None = None, grad_on_w: bool = False) -> Any:
    """`(pairs...) -> y`. `x0 * w0 + x1 * w1 + ...`."""
def Where(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(condition, a, b) -> y`. a where the condition holds, and else b."""
def Xor(*inputs: Any, outputs: int | None = None, engine: str | None = None, broadcast: bool = False, axis: int = -1) -> Any:
    """`(a, b) -> y`. Whether just one is true."""
def ArgMax(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = -1, keepdims: bool = True) -> Any:
    """`(x) -> y`. The index of the first maximum or NaN, as int64."""
def ArgMin(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = -1, keepdims: bool = True) -> Any:
    """`(x) -> y`. The index of the first minimum or NaN, as int64."""
def Cumulative(*inputs: Any, outputs: int | None = None, engine: str | None = None, kind: Literal['sum', 'prod'] = 'sum', exclusive: bool = False, reverse: bool = False) -> Any:
    """`(x, axis) -> y`. The running sum, or product, along an axis."""
def InTopK(*inputs: Any, outputs: int | None = None, engine: str | None = None, k: int = 1) -> Any:
    """`(scores, label) -> y`. Whether each row's label is among its k best scores. It loses every tie, as in Caffe, and a NaN is a miss."""
def LogSumExp(*inputs: Any, outputs: int | None = None, engine: str | None = None, axes: int | Sequence[int] = [], keepdims: bool = True) -> Any:
    """`(x) -> y`. `log(sum(exp(x)))`, without overflow. Where it is `-inf`, the gradient is 0."""
def ReduceAlong(*inputs: Any, outputs: int | None = None, engine: str | None = None, kind: Literal['sum', 'mean', 'max', 'min', 'prod'] = 'sum', keepdims: bool = True) -> Any:
    """`(x, axes) -> y`. Reduces the listed axes, which may be none. The maximum of no elements is the dtype's lowest value."""
def ReduceBackMean(*inputs: Any, outputs: int | None = None, engine: str | None = None, num_reduce_dim: int = 1) -> Any:
    """`(x, [lengths]) -> y`. The mean over the trailing axes."""
def ReduceBackSum(*inputs: Any, outputs: int | None = None, engine: str | None = None, num_reduce_dim: int = 1) -> Any:
    """`(x, [lengths]) -> y`. The sum over the trailing axes."""
def ReduceFrontMean(*inputs: Any, outputs: int | None = None, engine: str | None = None, num_reduce_dim: int = 1) -> Any:
    """`(x, [lengths]) -> y`. The mean over the leading axes."""
def ReduceFrontSum(*inputs: Any, outputs: int | None = None, engine: str | None = None, num_reduce_dim: int = 1) -> Any:
    """`(x, [lengths]) -> y`. The sum over the leading axes."""
def ReduceL1(*inputs: Any, outputs: int | None = None, engine: str | None = None, axes: int | Sequence[int] = [], keepdims: bool = True) -> Any:
    """`(x) -> y`. The sum of magnitudes."""
def ReduceL2(*inputs: Any, outputs: int | None = None, engine: str | None = None, axes: int | Sequence[int] = [], keepdims: bool = True) -> Any:
    """`(x) -> y`. The root of the sum of squares. Where it is 0, so is the gradient."""
def ReduceMax(*inputs: Any, outputs: int | None = None, engine: str | None = None, axes: int | Sequence[int] = [], keepdims: bool = True) -> Any:
    """`(x) -> y`. The maximum, or NaN. The first of tied elements gets the gradient."""
def ReduceMean(*inputs: Any, outputs: int | None = None, engine: str | None = None, axes: int | Sequence[int] = [], keepdims: bool = True) -> Any:
    """`(x) -> y`. The mean along axes, which is 0 over no elements."""
def ReduceMin(*inputs: Any, outputs: int | None = None, engine: str | None = None, axes: int | Sequence[int] = [], keepdims: bool = True) -> Any:
    """`(x) -> y`. The minimum, or NaN. The first of tied elements gets the gradient."""
def ReduceSum(*inputs: Any, outputs: int | None = None, engine: str | None = None, axes: int | Sequence[int] = [], keepdims: bool = True) -> Any:
    """`(x) -> y`. The sum along axes."""
def Sort(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = -1, descending: bool = False) -> Any:
    """`(x) -> y, [indices]`. Sorts along an axis. NaN is the greatest, and equal elements keep their order."""
def SumElements(*inputs: Any, outputs: int | None = None, engine: str | None = None, average: bool = False) -> Any:
    """`(x) -> y`. The sum of all elements, as a scalar."""
def SumSqrElements(*inputs: Any, outputs: int | None = None, engine: str | None = None, average: bool = False) -> Any:
    """`(x) -> y`. The sum of all squares, as a scalar."""
def TopK(*inputs: Any, outputs: int | None = None, engine: str | None = None, k: int, axis: int = -1) -> Any:
    """`(x) -> values, indices, [flat]`. The k greatest along an axis, descending. The lower index wins a tie. Past the end come 0s, with index -1."""
def BatchMatMul(*inputs: Any, outputs: int | None = None, engine: str | None = None, trans_a: bool = False, trans_b: bool = False, broadcast: bool = False) -> Any:
    """`(a, b) -> y`. `numpy.matmul`, except that two vectors give shape (1,). A vector is never transposed."""
def CosineSimilarity(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(a, b) -> y`. The cosine of the angle, or 0 for a zero row."""
def DotProduct(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(a, b) -> y`. The dot product of each pair of rows."""
def Einsum(*inputs: Any, outputs: int | None = None, engine: str | None = None, equation: str) -> Any:
    """`(x...) -> y`. `numpy.einsum`. Of three or more inputs, the pair with the smallest product is always multiplied first."""
def ElementwiseLinear(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = 1) -> Any:
    """`(x, w, b) -> y`. `x * w + b`, with a weight and a bias for each feature. The features are `axis` and all later ones."""
def FC(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = 1, axis_w: int = 1) -> Any:
    """`(x, w, [b]) -> y`. A fully connected layer: `x @ w.T + b`."""
def L1Distance(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(a, b) -> y`. The sum of absolute differences."""
def MatMul(*inputs: Any, outputs: int | None = None, engine: str | None = None, trans_a: bool = False, trans_b: bool = False, axis_a: int = 1, axis_b: int = 1) -> Any:
    """`(a, b) -> y`. The product of two matrices."""
def Normalize(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = -1) -> Any:
    """`(x) -> y`. Divides by the L2 norm along an axis, or by 1e-12 if that is less."""
def SquaredL2Distance(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(a, b) -> y`. Half the sum of squared differences."""
def AffineChannel(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', is_learnable: bool = False) -> Any:
    """`(x, scale, bias) -> y`. `x * scale + bias`, channel by channel."""
def Attention(*inputs: Any, outputs: int | None = None, engine: str | None = None, scale: float | None = None, causal: bool = False, align: Literal['start', 'end'] = 'start', dropout: float = 0.0, is_test: bool = False, zero_rows: Literal['none', 'hidden', 'undefined'] = 'hidden', hidden_score: float = ...) -> Any:
    """`(q, k, v, [mask]) -> y, [key]`. `softmax(scale * q @ k.T) @ v`. On a CPU the scores are never stored, so memory grows only as the lengths do."""
def AveragePool(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', pad: int | Sequence[int] | None = None, pads: int | Sequence[int] | None = None, pad_t: int | None = None, pad_l: int | None = None, pad_b: int | None = None, pad_r: int | None = None, kernel: int | Sequence[int] | None = None, kernels: int | Sequence[int] | None = None, kernel_h: int | None = None, kernel_w: int | None = None, stride: int | Sequence[int] | None = None, strides: int | Sequence[int] | None = None, stride_h: int | None = None, stride_w: int | None = None, dilation: int | Sequence[int] | None = None, dilations: int | Sequence[int] | None = None, dilation_h: int | None = None, dilation_w: int | None = None, legacy_pad: Literal[0, 1, 2, 3] = 0, global_pooling: bool = False, ceil_mode: bool = False, keep_empty_window: bool = False, count_include_pad: bool = False) -> Any:
    """`(x) -> y`. The mean of each window."""
def CaffeBatchNorm(*inputs: Any, outputs: int | None = None, engine: str | None = None, is_test: bool = False, epsilon: float = 1e-05, momentum: float = 0.999) -> Any:
    """`(x, mean, var, factor) -> y, [new_mean], [new_var], [new_factor]`. SpatialBN without scale and bias. Its statistics are weighted means of the batches, whatever they began as."""
def ChannelShuffle(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', group: int = 1) -> Any:
    """`(x) -> y`. Views the channels as (group, C/group), and transposes that."""
def Conv(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', pad: int | Sequence[int] | None = None, pads: int | Sequence[int] | None = None, pad_t: int | None = None, pad_l: int | None = None, pad_b: int | None = None, pad_r: int | None = None, kernel: int | Sequence[int] | None = None, kernels: int | Sequence[int] | None = None, kernel_h: int | None = None, kernel_w: int | None = None, stride: int | Sequence[int] | None = None, strides: int | Sequence[int] | None = None, stride_h: int | None = None, stride_w: int | None = None, dilation: int | Sequence[int] | None = None, dilations: int | Sequence[int] | None = None, dilation_h: int | None = None, dilation_w: int | None = None, legacy_pad: Literal[0, 1, 2, 3] = 0, group: int = 1) -> Any:
    """`(x, w, [b]) -> y`. Cross-correlation over one or more axes. The kernel's size may be left to the weights."""
def ConvTranspose(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', pad: int | Sequence[int] | None = None, pads: int | Sequence[int] | None = None, pad_t: int | None = None, pad_l: int | None = None, pad_b: int | None = None, pad_r: int | None = None, kernel: int | Sequence[int] | None = None, kernels: int | Sequence[int] | None = None, kernel_h: int | None = None, kernel_w: int | None = None, stride: int | Sequence[int] | None = None, strides: int | Sequence[int] | None = None, stride_h: int | None = None, stride_w: int | None = None, dilation: int | Sequence[int] | None = None, dilations: int | Sequence[int] | None = None, dilation_h: int | None = None, dilation_w: int | None = None, legacy_pad: Literal[0, 1, 2, 3] = 0, group: int = 1, adj: int | Sequence[int] | None = None, adjs: int | Sequence[int] | None = None, adj_h: int | None = None, adj_w: int | None = None) -> Any:
    """`(x, w, [b]) -> y`. The transpose of Conv, which spreads each pixel over a window."""
def Dropout(*inputs: Any, outputs: int | None = None, engine: str | None = None, is_test: bool = False, ratio: float = 0.5) -> Any:
    """`(x) -> y, [mask]`. Zeroes a share of the elements at random, and scales the others by `1 / (1 - ratio)`."""
def Fold(*inputs: Any, outputs: int | None = None, engine: str | None = None, strides: int | Sequence[int] | None = None, dilations: int | Sequence[int] | None = None, pads: int | Sequence[int] | None = None) -> Any:
    """`(x, sizes, kernel) -> y`. Adds overlapping patches up into images, as PyTorch's fold and ONNX's Col2Im do."""
def GRUUnit(*inputs: Any, outputs: int | None = None, engine: str | None = None, sequence_lengths: bool = True, drop_states: bool = False) -> Any:
    """`(h, gates, [timing...]) -> new_h`. One step of a GRU, after its matrix products and its reset."""
def Glu(*inputs: Any, outputs: int | None = None, engine: str | None = None, dim: int = -1) -> Any:
    """`(x) -> y`. The first half along the axis `dim`, times the sigmoid of the second."""
def GridSample(*inputs: Any, outputs: int | None = None, engine: str | None = None, mode: Literal['linear', 'nearest', 'cubic'] = 'linear', padding_mode: Literal['zeros', 'border', 'reflection'] = 'zeros', align_corners: bool = False) -> Any:
    """`(x, grid) -> y`. Interpolates each image at the places of its grid, as ONNX and PyTorch do."""
def GroupNorm(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', epsilon: float = 1e-05, group: int = 32) -> Any:
    """`(x, scale, bias) -> y, [mean], [rstd]`. Normalises each group of channels of each image."""
def InstanceNorm(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', epsilon: float = 1e-05) -> Any:
    """`(x, scale, bias) -> y, [mean], [rstd]`. Normalises each channel of each image."""
def KeyedAttention(*inputs: Any, outputs: int | None = None, engine: str | None = None, scale: float | None = None, causal: bool = False, align: Literal['start', 'end'] = 'start', dropout: float = 0.0, is_test: bool = False, zero_rows: Literal['none', 'hidden', 'undefined'] = 'hidden', hidden_score: float = ...) -> Any:
    """`(key, q, k, v, [mask]) -> y`. Attention whose dropout is drawn from a given key, as its gradient needs."""
def LRN(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', size: int, alpha: float, beta: float, bias: float = 1.0) -> Any:
    """`(x) -> y, [scale]`. Local response normalisation: `x * (bias + alpha / size * s) ** -beta`, where s sums the neighbours' squares."""
def LSTMUnit(*inputs: Any, outputs: int | None = None, engine: str | None = None, sequence_lengths: bool = True, drop_states: bool = False, forget_bias: float = 0.0) -> Any:
    """`(h, c, gates, [timing...]) -> new_h, new_c`. One step of an LSTM, after its matrix products."""
def LayerNorm(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = 1, epsilon: float = 1e-05, elementwise_affine: bool = False) -> Any:
    """`(x, [gamma], [beta]) -> y, [mean], [std]`. Layer normalisation."""
def LogSoftmax(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = 1) -> Any:
    """`(x) -> y`. The logarithm of Softmax, without underflow."""
def LpPool(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', pad: int | Sequence[int] | None = None, pads: int | Sequence[int] | None = None, pad_t: int | None = None, pad_l: int | None = None, pad_b: int | None = None, pad_r: int | None = None, kernel: int | Sequence[int] | None = None, kernels: int | Sequence[int] | None = None, kernel_h: int | None = None, kernel_w: int | None = None, stride: int | Sequence[int] | None = None, strides: int | Sequence[int] | None = None, stride_h: int | None = None, stride_w: int | None = None, dilation: int | Sequence[int] | None = None, dilations: int | Sequence[int] | None = None, dilation_h: int | None = None, dilation_w: int | None = None, legacy_pad: Literal[0, 1, 2, 3] = 0, global_pooling: bool = False, ceil_mode: bool = False, keep_empty_window: bool = False, p: float = 2.0) -> Any:
    """`(x) -> y`. `sum(abs(x) ** p) ** (1 / p)` of each window. Its gradient at 0 is 0."""
def MaxPool(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', pad: int | Sequence[int] | None = None, pads: int | Sequence[int] | None = None, pad_t: int | None = None, pad_l: int | None = None, pad_b: int | None = None, pad_r: int | None = None, kernel: int | Sequence[int] | None = None, kernels: int | Sequence[int] | None = None, kernel_h: int | None = None, kernel_w: int | None = None, stride: int | Sequence[int] | None = None, strides: int | Sequence[int] | None = None, stride_h: int | None = None, stride_w: int | None = None, dilation: int | Sequence[int] | None = None, dilations: int | Sequence[int] | None = None, dilation_h: int | None = None, dilation_w: int | None = None, legacy_pad: Literal[0, 1, 2, 3] = 0, global_pooling: bool = False, ceil_mode: bool = False, keep_empty_window: bool = False) -> Any:
    """`(x) -> y`. The maximum of each window, or NaN. The first of tied elements gets the gradient."""
def MaxPoolIndex(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', pad: int | Sequence[int] | None = None, pads: int | Sequence[int] | None = None, pad_t: int | None = None, pad_l: int | None = None, pad_b: int | None = None, pad_r: int | None = None, kernel: int | Sequence[int] | None = None, kernels: int | Sequence[int] | None = None, kernel_h: int | None = None, kernel_w: int | None = None, stride: int | Sequence[int] | None = None, strides: int | Sequence[int] | None = None, stride_h: int | None = None, stride_w: int | None = None, dilation: int | Sequence[int] | None = None, dilations: int | Sequence[int] | None = None, dilation_h: int | None = None, dilation_w: int | None = None, legacy_pad: Literal[0, 1, 2, 3] = 0, global_pooling: bool = False, ceil_mode: bool = False, keep_empty_window: bool = False) -> Any:
    """`(x) -> y`. Where MaxPool finds each maximum: the first such cell, counted row by row within its channel."""
def MaxPoolIndices(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', pad: int | Sequence[int] | None = None, pads: int | Sequence[int] | None = None, pad_t: int | None = None, pad_l: int | None = None, pad_b: int | None = None, pad_r: int | None = None, kernel: int | Sequence[int] | None = None, kernels: int | Sequence[int] | None = None, kernel_h: int | None = None, kernel_w: int | None = None, stride: int | Sequence[int] | None = None, strides: int | Sequence[int] | None = None, stride_h: int | None = None, stride_w: int | None = None, dilation: int | Sequence[int] | None = None, dilations: int | Sequence[int] | None = None, dilation_h: int | None = None, dilation_w: int | None = None, legacy_pad: Literal[0, 1, 2, 3] = 0, global_pooling: bool = False, ceil_mode: bool = False, keep_empty_window: bool = False, column_major: bool = False) -> Any:
    """`(x) -> indices`. Where MaxPool finds each result: the first maximum or NaN of its window, or -1 if that holds no cell."""
def MaxUnpool(*inputs: Any, outputs: int | None = None, engine: str | None = None, sizes: Sequence[int] | ndarray[Any, Any] | None = None, scales: Sequence[int] | ndarray[Any, Any] = (2, 2), trims: Sequence[int] | ndarray[Any, Any] = (0, 0)) -> Any:
    """`(x, indices) -> y`. Puts each element back where a pool found it, among zeros. The last of repeated indices wins."""
def PRelu(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW') -> Any:
    """`(x, slope) -> y`. x above 0, and else `slope * x`."""
def PadImage(*inputs: Any, outputs: int | None = None, engine: str | None = None, mode: Literal['constant', 'reflect', 'edge', 'wrap'] = 'constant', value: int | float = 0, order: Literal['NCHW', 'NHWC'] = 'NCHW', pad: int | Sequence[int] | None = None, pads: int | Sequence[int] | None = None, pad_t: int | None = None, pad_l: int | None = None, pad_b: int | None = None, pad_r: int | None = None) -> Any:
    """`(x) -> y`. Pads the sides of images. A negative pad crops."""
def PyramidPool(*inputs: Any, outputs: int | None = None, engine: str | None = None, levels: int, mode: Literal['max', 'average'] = 'max') -> Any:
    """`(x) -> y`. Caffe's spatial pyramid pooling. Each level pads the image evenly, up to a whole number of cells for each bin."""
def RMSNorm(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = -1, epsilon: float = 1e-06) -> Any:
    """`(x, [w]) -> y`. `x / sqrt(mean(x ** 2) + epsilon) * w`, where the mean is over `axis` and all later ones."""
def Resample(*inputs: Any, outputs: int | None = None, engine: str | None = None, mode: Literal['nearest', 'linear', 'cubic'] = 'nearest', axes: int | Sequence[int] = [], coordinates: Literal['half_pixel', 'half_pixel_symmetric', 'pytorch_half_pixel', 'tf_half_pixel_for_nn', 'align_corners', 'asymmetric'] = 'half_pixel', rounding: Literal['round_prefer_floor', 'round_prefer_ceil', 'floor', 'ceil', 'ceil_if_shrinking'] = 'round_prefer_floor', cubic_coeff_a: float = -0.75, exclude_outside: bool = False, antialias: bool = False, keep_aspect_ratio: Literal['stretch', 'not_larger', 'not_smaller'] = 'stretch') -> Any:
    """`(x, target) -> y`. Resizes any axes, as ONNX's Resize does. Only the nearest mode takes integers."""
def ResizeNearest(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', height_scale: float = 1.0, width_scale: float = 1.0) -> Any:
    """`(x, [scales]) -> y`. Resizes to `floor(size * scale)`. Cell i comes from cell `floor(i / scale)`."""
def RotaryEmbedding(*inputs: Any, outputs: int | None = None, engine: str | None = None, base: float = 10000.0, interleaved: bool = False) -> Any:
    """`(x, [positions]) -> y`. Turns pair i of the features by the angle `position * base ** (-2 * i / features)`."""
def Softmax(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = 1) -> Any:
    """`(x) -> y`. Turns scores into probabilities. A row that is all minus infinity gives NaN, and passes no gradient."""
def SpatialBN(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', epsilon: float = 1e-05, is_test: bool = False, momentum: float = 0.9, unbiased: bool = True) -> Any:
    """`(x, scale, bias, mean, var) -> y, [new_mean], [new_var], [saved_mean], [saved_rstd]`. Batch normalisation. In training it uses the batch's biased variance, and averages the unbiased one."""
def UpsampleBilinear(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', height_scale: float = 1.0, width_scale: float = 1.0) -> Any:
    """`(x, [scales]) -> y`. Resizes to `floor(size * scale)` by bilinear interpolation, with the corners aligned."""
def Accuracy(*inputs: Any, outputs: int | None = None, engine: str | None = None, top_k: int = 1) -> Any:
    """`(scores, label) -> y`. The share of rows whose label is among the best `top_k`. The lower index wins a tie, and a NaN is a miss."""
def AveragedLoss(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The mean of all elements, or 0 if there are none."""
def CrossEntropy(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(p, target) -> y`. `-sum(target * log(max(p, 1e-20)))` over each row."""
def LabelCrossEntropy(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(p, label) -> y`. `-log(max(p[n, label[n]], 1e-20))`."""
def MSELoss(*inputs: Any, outputs: int | None = None, engine: str | None = None, reduction: Literal['mean', 'sum', 'none'] = 'mean') -> Any:
    """`(x, target) -> y`. The mean of `(x - target) ** 2`. The two have one shape, so that a column never broadcasts with a row."""
def MarginRankingCriterion(*inputs: Any, outputs: int | None = None, engine: str | None = None, margin: float = 1.0) -> Any:
    """`(x1, x2, y) -> loss`. `max(0, margin - y * (x1 - x2))`, element by element."""
def SigmoidCrossEntropyWithLogits(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x, target) -> y`. The binary cross-entropy of `sigmoid(x)`, averaged over the last axis."""
def SoftmaxWithLoss(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = 1, scale: float = 1.0, label_prob: bool = False, ignore_index: int | None = None, label_smoothing: float = 0.0) -> Any:
    """`(x, label, [weight]) -> probabilities, loss`. Softmax and its cross-entropy, averaged over the rows by weight. A row of weight 0 adds nothing, whatever its scores or label. The loss is 0 if the weights sum to 0."""
def BatchGather(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x, indices) -> y`. Gather on axis 1."""
def Concat(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', axis: int | None = None, add_axis: bool = False) -> Any:
    """`(x...) -> y, [sizes]`. Joins tensors along an axis."""
def Copy(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The same values under another name. In a compiled step it costs nothing."""
def Crop(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = 2, offsets: int | Sequence[int] = []) -> Any:
    """`(x, like) -> y`. A box within x, with the sizes of another tensor from `axis` on."""
def EnforceGradientShape(*inputs: Any, outputs: int | None = None, engine: str | None = None, input: str = 'the input') -> Any:
    """`(gradient, x, [indices]) -> y`. Passes on what a gradient maker gave for x, if it has the shape and dtype of x."""
def Expand(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x, shape) -> y`. Broadcasts with a shape, in which 1 and -1 keep the size of x."""
def ExpandDims(*inputs: Any, outputs: int | None = None, engine: str | None = None, dims: int | Sequence[int]) -> Any:
    """`(x) -> y`. Inserts axes of size 1."""
def Filter(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x, selector) -> y`. The rows whose selector is true, in order."""
def Flatten(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = 1) -> Any:
    """`(x) -> y`. A matrix of (the axes before `axis`, the rest)."""
def FlattenToVec(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. A vector."""
def Gather(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = 0, dense_gradient: bool = False, wrap_negative: bool = True) -> Any:
    """`(x, indices) -> y`. `numpy.take`. On axis 0 the gradient is sparse."""
def GatherElements(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = 0) -> Any:
    """`(x, indices) -> y`. `numpy.take_along_axis`, without broadcasting."""
def GatherND(*inputs: Any, outputs: int | None = None, engine: str | None = None, batch_dims: int = 0) -> Any:
    """`(x, indices) -> y`. The slices of x at tuples of indices."""
def Index(*inputs: Any, outputs: int | None = None, engine: str | None = None, index: str) -> Any:
    """`(x, [indices...]) -> y`. `x[...]`, as in NumPy: slices, integers, new axes and tensors of integers, which broadcast together."""
def NCHW2NHWC(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. Moves axis 1 to the end."""
def NHWC2NCHW(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. Moves the last axis to position 1."""
def NonZero(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> indices`. The indices of the elements that are not 0, in row-major order."""
def OneHot(*inputs: Any, outputs: int | None = None, engine: str | None = None, size: int | None = None) -> Any:
    """`(indices, [size]) -> y`. float32 zeros, with a 1 at each index."""
def Pad(*inputs: Any, outputs: int | None = None, engine: str | None = None, mode: Literal['constant', 'reflect', 'edge', 'wrap'] = 'constant', value: int | float = 0, pads: int | Sequence[int] = []) -> Any:
    """`(x, [pads]) -> y`. Pads any axes of a tensor."""
def RefuseGradient(*inputs: Any, outputs: int | None = None, engine: str | None = None, reason: str = 'it has none') -> Any:
    """`(x) -> y`. Passes x on. Differentiating through it is an error."""
def Reorder(*inputs: Any, outputs: int | None = None, engine: str | None = None, layout: Literal['nchw', 'nhwc', 'nChw8c', 'nChw16c'] = 'nchw') -> Any:
    """`(x) -> y`. Changes how an image of shape (N, C, H, W) is stored, not what it means."""
def Reshape(*inputs: Any, outputs: int | None = None, engine: str | None = None, shape: int | Sequence[int] | None = None, allowzero: bool | None = None) -> Any:
    """`(x, [shape]) -> y, [old_shape]`. The elements in another shape, in row-major order."""
def SavedOutput(*inputs: Any, outputs: int | None = None, engine: str | None = None, output: str = 'the output') -> Any:
    """`(saved, sources...) -> y`. An output without a gradient, as its operator's gradient maker reads it. Differentiating it is an error."""
def ScatterElements(*inputs: Any, outputs: int | None = None, engine: str | None = None, reduction: Literal['none', 'add', 'mul', 'max', 'min', 'mean'] = 'none', add: bool = False, axis: int = 0) -> Any:
    """`(x, indices, updates) -> y`. A copy of x with updates at the places that GatherElements reads."""
def ScatterND(*inputs: Any, outputs: int | None = None, engine: str | None = None, reduction: Literal['none', 'add', 'mul', 'max', 'min', 'mean'] = 'none', add: bool = False) -> Any:
    """`(x, indices, updates) -> y`. A copy of x with updates at the places that GatherND reads."""
def Shape(*inputs: Any, outputs: int | None = None, engine: str | None = None, axes: int | Sequence[int] = []) -> Any:
    """`(x) -> y`. The sizes of `axes`, by default all, as int64."""
def Sizes(*inputs: Any, outputs: int | None = None, engine: str | None = None, sizes: str) -> Any:
    """`(x...) -> y`. Arithmetic on the shapes of its inputs. Using a blob's free size as a number adds it."""
def Slice(*inputs: Any, outputs: int | None = None, engine: str | None = None, starts: int | Sequence[int] = [], ends: int | Sequence[int] = []) -> Any:
    """`(x, [starts], [ends]) -> y`. A box within a tensor."""
def Split(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', axis: int | None = None, add_axis: bool = False, split: int | Sequence[int] = []) -> Any:
    """`(x, [sizes]) -> y...`. Cuts a tensor into as many pieces as it has outputs."""
def Squeeze(*inputs: Any, outputs: int | None = None, engine: str | None = None, dims: int | Sequence[int] | None = None) -> Any:
    """`(x) -> y`. Removes axes of size 1."""
def StopGradient(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. The same values, through which no gradient passes."""
def StridedSlice(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x, starts, ends, axes, steps) -> y`. `x[start:end:step]` along each listed axis. Negative bounds count from the end, and are held to the size."""
def Tile(*inputs: Any, outputs: int | None = None, engine: str | None = None, tiles: int = 1, axis: int = 0) -> Any:
    """`(x, [tiles], [axis]) -> y`. Joins `tiles` copies along an axis."""
def TopKIndices(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = -1) -> Any:
    """`(x, k) -> indices`. The indices that TopK gives, for a k that is an input and that may not exceed the axis's size."""
def Transpose(*inputs: Any, outputs: int | None = None, engine: str | None = None, axes: int | Sequence[int] = []) -> Any:
    """`(x) -> y`. Puts the axes in the order `axes`, by default the reverse."""
def Triangle(*inputs: Any, outputs: int | None = None, engine: str | None = None, upper: bool = False, k: int = 0) -> Any:
    """`(x) -> y`. Zeroes what is outside the lower, or upper, triangle of the last two axes."""
def UniqueIndices(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int | None = None, sorted: bool = True) -> Any:
    """`(x) -> firsts, inverse, counts`. Where the distinct elements or slices lie. All NaNs count as one value."""
def Assert(*inputs: Any, outputs: int | None = None, engine: str | None = None, message: str = 'the condition') -> Any:
    """`(x, condition) -> y`. Passes x on if a condition holds, and otherwise refuses the step."""
def Chunk(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> chunks, rest`. Cuts the first axis into chunks, whose length is its square root, rounded down."""
def If(*inputs: Any, outputs: int | None = None, engine: str | None = None, if_true: SubNet, if_false: SubNet) -> Any:
    """`(condition, [operands...]) -> y...`. Runs one of two sub-nets. Only that one checks its data and passes a gradient. `net.cond` adds it."""
def NextKey(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(key) -> key`. The key of a loop's next iteration."""
def RandomKey(*inputs: Any, outputs: int | None = None, engine: str | None = None, is_test: bool = False, draws_in_test: bool = False) -> Any:
    """`() -> key`. A new key on each run."""
def Scan(*inputs: Any, outputs: int | None = None, engine: str | None = None, body: SubNet, carries: int, scanned: int, reverse: bool = False, recompute: bool = False, keeps_carries_only: bool = False, saved: int = 0) -> Any:
    """`(x...) -> y...`. Runs a sub-net over the first axis of some inputs. `net.scan` adds it."""
def Unchunk(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. Joins the first two axes."""
def While(*inputs: Any, outputs: int | None = None, engine: str | None = None, test: SubNet, body: SubNet, max_steps: int | None = None, recompute: bool = False) -> Any:
    """`(x...) -> y...`. Runs a sub-net for as long as another gives true. `net.while_loop` adds it."""
def DequantizeLinear(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = 1) -> Any:
    """`(x, scale, [zero_point]) -> y`. `(x - zero_point) * scale`. On a CPU, a product or convolution of two such tensors of bytes runs in integers."""
def QuantizeLinear(*inputs: Any, outputs: int | None = None, engine: str | None = None, axis: int = 1) -> Any:
    """`(x, scale, zero_point) -> y`. `round(x / scale) + zero_point`, held within the range of the zero point's dtype. Halves go to even."""
def ConstantFill(*inputs: Any, outputs: int | None = None, engine: str | None = None, shape: int | Sequence[int] = [], extra_shape: int | Sequence[int] = [], input_as_shape: bool = False, dtype: DTypeLike | int = 'float32', value: bool | int | float = 0.0) -> Any:
    """`([like]) -> y`. One value throughout."""
def FillLike(*inputs: Any, outputs: int | None = None, engine: str | None = None, value: int | float = 0, scalar: bool = False) -> Any:
    """`(x) -> y`. One value, in the shape and dtype of x."""
def GaussianFill(*inputs: Any, outputs: int | None = None, engine: str | None = None, shape: int | Sequence[int] = [], extra_shape: int | Sequence[int] = [], input_as_shape: bool = False, dtype: DTypeLike | int = 'float32', per_rank: bool | None = None, mean: float = 0.0, std: float = 1.0) -> Any:
    """`([like]) -> y`. Normally distributed."""
def GivenTensorFill(*inputs: Any, outputs: int | None = None, engine: str | None = None, shape: int | Sequence[int] = [], extra_shape: int | Sequence[int] = [], input_as_shape: bool = False, dtype: DTypeLike | int = 'float32', values: Sequence[bool | int | float] | ndarray[Any, Any]) -> Any:
    """`([like]) -> y`. The given values."""
def GivenTensorInt64Fill(*inputs: Any, outputs: int | None = None, engine: str | None = None, shape: int | Sequence[int] = [], extra_shape: int | Sequence[int] = [], input_as_shape: bool = False, dtype: DTypeLike | int = 'int64', values: Sequence[bool | int | float] | ndarray[Any, Any]) -> Any:
    """`([like]) -> y`. The given values, as int64."""
def GivenTensorIntFill(*inputs: Any, outputs: int | None = None, engine: str | None = None, shape: int | Sequence[int] = [], extra_shape: int | Sequence[int] = [], input_as_shape: bool = False, dtype: DTypeLike | int = 'int32', values: Sequence[bool | int | float] | ndarray[Any, Any]) -> Any:
    """`([like]) -> y`. The given values, as int32."""
def MSRAFill(*inputs: Any, outputs: int | None = None, engine: str | None = None, shape: int | Sequence[int] = [], extra_shape: int | Sequence[int] = [], input_as_shape: bool = False, dtype: DTypeLike | int = 'float32') -> Any:
    """`([like]) -> y`. Normal with variance 2 / n, where n is the size without axis 1."""
def Range(*inputs: Any, outputs: int | None = None, engine: str | None = None, start: int | float = 0, stop: int | float | None = None, step: int | float = 1) -> Any:
    """`([bounds...]) -> y`. `numpy.arange`. Without inputs it gives int64 if every argument is an integer, and else float32."""
def UniformFill(*inputs: Any, outputs: int | None = None, engine: str | None = None, shape: int | Sequence[int] = [], extra_shape: int | Sequence[int] = [], input_as_shape: bool = False, dtype: DTypeLike | int = 'float32', per_rank: bool | None = None, min: float = 0.0, max: float = 1.0) -> Any:
    """`([like]) -> y`. Uniform between min and max."""
def XavierFill(*inputs: Any, outputs: int | None = None, engine: str | None = None, shape: int | Sequence[int] = [], extra_shape: int | Sequence[int] = [], input_as_shape: bool = False, dtype: DTypeLike | int = 'float32') -> Any:
    """`([like]) -> y`. Uniform with variance 1 / n, where n is the size without axis 0."""
def BooleanMask(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x, mask) -> y, [indices]`. The rows whose flag is true, in order. A new mask plans the step again."""
def LengthsMean(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x, lengths) -> y`. Averages consecutive segments of rows. An empty one gives zeros."""
def LengthsSum(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x, lengths) -> y`. Sums consecutive segments of rows. An empty one gives zeros."""
def MergeRows(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x, indices, rows) -> merged`. The same sparse gradient, with the total of each repeated index in its last row and zeros in the others."""
def PackSegments(*inputs: Any, outputs: int | None = None, engine: str | None = None, max_length: int = -1, pad_minf: bool = False, return_presence_mask: bool = False) -> Any:
    """`(lengths, x) -> packed, [presence_mask]`. Pads consecutive segments of rows to one length. Without `max_length`, new lengths plan the step again."""
def ScatterAdd(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x, indices, rows) -> y`. Adds to rows. Repeated indices add up."""
def ScatterAssign(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x, indices, rows) -> y`. Replaces rows. The last of repeated indices wins."""
def ScatterWeightedSum(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x, w0, indices, pairs...) -> y`. Indexed rows become `w0 * x + wa * a + ...`. A repeated index is scaled by w0 once for each repeat."""
def SequenceMask(*inputs: Any, outputs: int | None = None, engine: str | None = None, mode: Literal['sequence', 'window', 'upper', 'lower', 'upperdiag', 'lowerdiag'], axis: int = 1, batch: int | None = None, repeat_from_axis: int | None = None, radius: int = 10, fill_val: float = ..., grad: bool = False) -> Any:
    """`(x, [lengths]) -> y`. Fills column j of row i where `j >= lengths[i]` (sequence), `abs(j - lengths[i]) > radius` (window),
`j > i` (upper), `j < i` (lower), `j >= i` (upperdiag) or `j <= i` (lowerdiag)."""
def SparseLengthsMean(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(table, indices, lengths) -> y`. Looks rows up, and averages each segment."""
def SparseLengthsSum(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(table, indices, lengths) -> y`. Looks rows up, and sums each segment."""
def SparseLengthsWeightedSum(*inputs: Any, outputs: int | None = None, engine: str | None = None, grad_on_weights: bool = False) -> Any:
    """`(table, weights, indices, lengths) -> y`. Looks rows up, weights them, and sums each segment."""
def Unique(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y, [remapping]`. The distinct elements of a vector, ascending. A new vector plans the step again."""
def UnpackSegments(*inputs: Any, outputs: int | None = None, engine: str | None = None, max_length: int = -1) -> Any:
    """`(lengths, packed) -> y`. The rows that are not padding: the inverse of PackSegments. New lengths plan the step again."""
def UnsortedSegmentSum(*inputs: Any, outputs: int | None = None, engine: str | None = None, num_segments: int | None = None) -> Any:
    """`(x, ids) -> y`. Sums the rows of each id. An unused id gives zeros."""
def BBoxTransform(*inputs: Any, outputs: int | None = None, engine: str | None = None, legacy_plus_one: bool = True, rotated: bool = False, angle_bound_on: bool = True, angle_bound_lo: int = -90, angle_bound_hi: int = 90, clip_angle_thresh: float = 1.0, correct_transform_coords: bool = True, weights: Sequence[float] | ndarray[Any, Any] = [1.0, 1.0, 1.0, 1.0], apply_scale: bool = True) -> Any:
    """`(rois, deltas, im_info) -> boxes, [batch_splits]`. Moves each region by the deltas of each class, and holds the boxes within the image."""
def BoxWithNMSLimit(*inputs: Any, outputs: int | None = None, engine: str | None = None, legacy_plus_one: bool = True, rotated: bool = False, score_thresh: float = 0.05, nms: float = 0.3, detections_per_im: int = 100, soft_nms_enabled: bool = False, soft_nms_method: Literal['linear', 'gaussian'] = 'linear', soft_nms_sigma: float = 0.5, soft_nms_min_score_thres: float = 0.001, cls_agnostic_bbox_reg: bool = False, input_boxes_include_bg_cls: bool = True, output_classes_include_bg_cls: bool = True) -> Any:
    """`(scores, boxes, [batch_splits]) -> kept_scores, kept_boxes, classes, [kept_splits], [keeps], [keeps_size]`. Suppresses the boxes of each class but the background, and keeps the best of each image."""
def DetectionOutput(*inputs: Any, outputs: int | None = None, engine: str | None = None, num_classes: int, share_location: bool = True, background_label_id: int = 0, code_type: Literal['CORNER', 'CENTER_SIZE', 'CORNER_SIZE'] = 'CORNER', variance_encoded_in_target: bool = False, confidence_threshold: float | None = None, top_k: int = -1, nms_threshold: float = 0.3, eta: float = 1.0, keep_top_k: int = -1, clip: bool = False, fill_empty: bool = False) -> Any:
    """`(locations, scores, priors) -> detections`. Decodes SSD's boxes, and keeps the best of each class by non-maximum suppression."""
def GenerateProposals(*inputs: Any, outputs: int | None = None, engine: str | None = None, legacy_plus_one: bool = True, rotated: bool = False, angle_bound_on: bool = True, angle_bound_lo: int = -90, angle_bound_hi: int = 90, clip_angle_thresh: float = 1.0, correct_transform_coords: bool = True, spatial_scale: float = 0.0625, pre_nms_topN: int = 6000, post_nms_topN: int = 300, nms_thresh: float = 0.7, min_size: float = 16) -> Any:
    """`(scores, deltas, im_info, anchors) -> rois, probs`. Moves the anchors of each cell by their deltas, and keeps the best boxes by non-maximum suppression."""
def NonMaxSuppression(*inputs: Any, outputs: int | None = None, engine: str | None = None, center_point_box: bool = False) -> Any:
    """`(boxes, scores, limit, [iou_threshold], [score_threshold]) -> selected`. For each image and class, takes boxes by falling score, and skips those that overlap a taken one too much."""
def PriorBox(*inputs: Any, outputs: int | None = None, engine: str | None = None, min_sizes: Sequence[float] | ndarray[Any, Any], max_sizes: Sequence[float] | ndarray[Any, Any] = [], aspect_ratios: Sequence[float] | ndarray[Any, Any] = [], flip: bool = True, clip: bool = False, variances: Sequence[float] | ndarray[Any, Any] = [0.1], image_h: int = 0, image_w: int = 0, step_h: float = 0, step_w: float = 0, offset: float = 0.5) -> Any:
    """`(features, image) -> priors`. SSD's default boxes for each cell of a feature map, as (left, top, right, bottom) in fractions of the image."""
def RoIAlign(*inputs: Any, outputs: int | None = None, engine: str | None = None, order: Literal['NCHW', 'NHWC'] = 'NCHW', spatial_scale: float = 1.0, pooled_h: int = 1, pooled_w: int = 1, sampling_ratio: int = -1, aligned: bool = False, mode: Literal['avg', 'max'] = 'avg') -> Any:
    """`(x, rois) -> y`. Cuts each region into bins, and pools bilinear samples of each. A sample over a cell outside the image is 0."""
def RoIPool(*inputs: Any, outputs: int | None = None, engine: str | None = None, pooled_h: int = 1, pooled_w: int = 1, spatial_scale: float = 1.0) -> Any:
    """`(x, rois) -> y, [argmaxes]`. Cuts each region into a grid of bins, and takes the maximum of each. A bin outside the image gives 0."""
def Adadelta(*inputs: Any, outputs: int | None = None, engine: str | None = None, epsilon: float = 1e-05, decay: float = 0.95) -> Any:
    """`(param, v, delta, grad, lr) -> new_param, new_v, new_delta`. Adds `lr` times Adadelta's step."""
def Adagrad(*inputs: Any, outputs: int | None = None, engine: str | None = None, epsilon: float = 1e-05, decay: float = 1.0, weight_decay: float = 0.0) -> Any:
    """`(param, v, grad, lr) -> new_param, new_v, [rate], [update]`. Adds `lr` times Adagrad's step."""
def AdagradUpdate(*inputs: Any, outputs: int | None = None, engine: str | None = None, weight_decay: float = 0.0, maximize: bool = False, lr_decay: float = 0.0, eps: float = 1e-10) -> Any:
    """`(param, grad, lr, iter, [state...]) -> new...`. One step of `og.optim.Adagrad`."""
def Adam(*inputs: Any, outputs: int | None = None, engine: str | None = None, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-05) -> Any:
    """`(param, m, v, grad, lr, iter) -> new_param, new_m, new_v, [step]`. Adds `lr` times Adam's step. Epsilon meets the uncorrected v."""
def AdamUpdate(*inputs: Any, outputs: int | None = None, engine: str | None = None, weight_decay: float = 0.0, maximize: bool = False, betas: Sequence[float] | ndarray[Any, Any] = (0.9, 0.999), eps: float = 1e-08, amsgrad: bool = False, decoupled_weight_decay: bool = False) -> Any:
    """`(param, grad, lr, iter, [state...]) -> new...`. One step of `og.optim.Adam`."""
def ClipByGlobalNorm(*inputs: Any, outputs: int | None = None, engine: str | None = None, max_norm: float) -> Any:
    """`(grads...) -> clipped...`. Scales all inputs by `min(1, max_norm / (norm + 1e-6))`, where the L2 norm is over all of them together."""
def DecayAdagrad(*inputs: Any, outputs: int | None = None, engine: str | None = None, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-05, weight_decay: float = 0.0, bias_correction_first: bool = True) -> Any:
    """`(param, m, v, grad, lr, iter) -> new_param, new_m, new_v`. Adagrad with Adam's first moment, and decoupled weight decay."""
def Ftrl(*inputs: Any, outputs: int | None = None, engine: str | None = None, alpha: float = 0.005, beta: float = 1.0, lambda1: float = 0.001, lambda2: float = 0.001) -> Any:
    """`(param, nz, grad) -> new_param, new_nz`. A step of FTRL-Proximal."""
def GlobalNorm(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(grads...) -> norm`. The L2 norm of all inputs together."""
def Iter(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(iter) -> new_iter`. Adds 1 to a counter."""
def Lars(*inputs: Any, outputs: int | None = None, engine: str | None = None, offset: float = 0.5, lr_min: float = 0.02) -> Any:
    """`(param, grad, wd, trust, lr_max) -> factor`. A layer's factor for the learning rate: `trust / (norm(grad) / norm(param) + wd + offset)`, within its bounds."""
def LearningRate(*inputs: Any, outputs: int | None = None, engine: str | None = None, base_lr: float, policy: Literal['fixed', 'step', 'exp', 'inv', 'poly', 'linearWarmup', 'cosine', 'constantWarmup', 'pieceWarmup', 'hill', 'alter', 'gate', 'slope', 'cyclical'], gamma: float | None = None, stepsize: int | None = None, power: float | None = None, max_iter: int | None = None, start_multiplier: float = 0.0, num_iter: int = 0, min_lr: float = 0.1, max_lr: float = 0.5, period: int = 50, t_mult: float = 1.0, lr_shrink: float = 0.99, multiplier: float = 0.5, m1: float = 0.5, n1: int = 0, m2: float = 0.5, n2: int = 0, m3: float = 0.5, end_multiplier: float = 0.0, active_period: int | None = None, inactive_period: int | None = None, active_first: bool = True, multiplier_1: float | None = None, multiplier_2: float | None = None, num_iter_1: int | None = None, num_iter_2: int | None = None, decay: float = 1.0, dtype: Literal['float32', 'float64'] = 'float32') -> Any:
    """`(iter) -> lr`. `base_lr` times a factor that depends on the step t."""
def MomentumSGDUpdate(*inputs: Any, outputs: int | None = None, engine: str | None = None, momentum: float = 0.0, nesterov: bool = False) -> Any:
    """`(grad, m, lr, param) -> step, new_m, new_param`. `m = momentum * m + lr * grad`, which is subtracted."""
def RMSPropUpdate(*inputs: Any, outputs: int | None = None, engine: str | None = None, weight_decay: float = 0.0, maximize: bool = False, alpha: float = 0.99, eps: float = 1e-08, momentum: float = 0.0, centered: bool = False) -> Any:
    """`(param, grad, lr, iter, [state...]) -> new...`. One step of `og.optim.RMSProp`."""
def RmsProp(*inputs: Any, outputs: int | None = None, engine: str | None = None, decay: float = 0.9, momentum: float = 0.0, epsilon: float = 1e-05) -> Any:
    """`(grad, v, m, lr) -> step, new_v, new_m`. Gives RMSProp's step, with epsilon inside the root."""
def RowWiseSparseAdagrad(*inputs: Any, outputs: int | None = None, engine: str | None = None, epsilon: float = 1e-05, weight_decay: float = 0.0) -> Any:
    """`(param, row_v, indices, grad, lr) -> new_param, new_row_v`. SparseAdagrad with one sum for each row."""
def RowWiseSparseAdam(*inputs: Any, outputs: int | None = None, engine: str | None = None, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-05) -> Any:
    """`(param, m, row_v, indices, grad, lr, iter) -> new_param, new_m, new_row_v, [step]`. SparseAdam with one second moment for each row."""
def SGDUpdate(*inputs: Any, outputs: int | None = None, engine: str | None = None, weight_decay: float = 0.0, maximize: bool = False, momentum: float = 0.0, dampening: float = 0.0, nesterov: bool = False) -> Any:
    """`(param, grad, lr, iter, [state...]) -> new...`. One step of `og.optim.SGD`."""
def SparseAdadelta(*inputs: Any, outputs: int | None = None, engine: str | None = None, epsilon: float = 1e-05, decay: float = 0.95) -> Any:
    """`(param, v, delta, indices, grad, lr) -> new_param, new_v, new_delta`. Adadelta on the indexed rows. Repeated indices are merged into the last, where Caffe2 applies them in turn."""
def SparseAdagrad(*inputs: Any, outputs: int | None = None, engine: str | None = None, epsilon: float = 1e-05, decay: float = 1.0, weight_decay: float = 0.0) -> Any:
    """`(param, v, indices, grad, lr) -> new_param, new_v`. Adagrad on the indexed rows. Repeated indices are merged into the last, where Caffe2 applies them in turn."""
def SparseAdagradUpdate(*inputs: Any, outputs: int | None = None, engine: str | None = None, weight_decay: float = 0.0, maximize: bool = False, lr_decay: float = 0.0, eps: float = 1e-10) -> Any:
    """`(param, indices, rows, lr, iter, [state...]) -> new...`. AdagradUpdate on some rows. Repeated indices are merged."""
def SparseAdam(*inputs: Any, outputs: int | None = None, engine: str | None = None, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-05, enableRAdam: bool = False) -> Any:
    """`(param, m, v, indices, grad, lr, iter) -> new_param, new_m, new_v, [step]`. Adam on the indexed rows. Repeated indices are merged into the last, where Caffe2 applies them in turn."""
def SparseAdamUpdate(*inputs: Any, outputs: int | None = None, engine: str | None = None, weight_decay: float = 0.0, maximize: bool = False, betas: Sequence[float] | ndarray[Any, Any] = (0.9, 0.999), eps: float = 1e-08, amsgrad: bool = False, decoupled_weight_decay: bool = False) -> Any:
    """`(param, indices, rows, lr, iter, [state...]) -> new...`. AdamUpdate on some rows. Repeated indices are merged."""
def SparseFtrl(*inputs: Any, outputs: int | None = None, engine: str | None = None, alpha: float = 0.005, beta: float = 1.0, lambda1: float = 0.001, lambda2: float = 0.001) -> Any:
    """`(param, nz, indices, grad) -> new_param, new_nz`. Ftrl on the indexed rows. Repeated indices are merged into the last, where Caffe2 applies them in turn."""
def SparseMomentumSGDUpdate(*inputs: Any, outputs: int | None = None, engine: str | None = None, momentum: float = 0.0, nesterov: bool = False) -> Any:
    """`(grad, m, lr, param, indices) -> step, new_m, new_param`. MomentumSGDUpdate on the indexed rows. Repeated indices are merged into the last, where Caffe2 applies them in turn."""
def SparseRMSPropUpdate(*inputs: Any, outputs: int | None = None, engine: str | None = None, weight_decay: float = 0.0, maximize: bool = False, alpha: float = 0.99, eps: float = 1e-08, momentum: float = 0.0, centered: bool = False) -> Any:
    """`(param, indices, rows, lr, iter, [state...]) -> new...`. RMSPropUpdate on some rows. Repeated indices are merged."""
def SparseSGDUpdate(*inputs: Any, outputs: int | None = None, engine: str | None = None, weight_decay: float = 0.0, maximize: bool = False, momentum: float = 0.0, dampening: float = 0.0, nesterov: bool = False) -> Any:
    """`(param, indices, rows, lr, iter, [state...]) -> new...`. SGDUpdate on some rows. Repeated indices are merged."""
def SparseStorm(*inputs: Any, outputs: int | None = None, engine: str | None = None, momentum: float = 10.0, beta: float = 0.1) -> Any:
    """`(param, m, total, grad, indices, lr) -> new_param, new_m, new_total`. Storm on the indexed rows. Repeated indices are merged into the last, where Caffe2 applies them in turn."""
def SparseWngrad(*inputs: Any, outputs: int | None = None, engine: str | None = None, epsilon: float = 1e-05) -> Any:
    """`(param, total, indices, grad, lr) -> new_param, new_total`. Wngrad on the indexed rows. Repeated indices are merged into the last, where Caffe2 applies them in turn."""
def Storm(*inputs: Any, outputs: int | None = None, engine: str | None = None, momentum: float = 10.0, beta: float = 0.1) -> Any:
    """`(param, m, total, grad, lr) -> new_param, new_m, new_total`. Adds STORM's step, whose rate falls with the cube root of `total`."""
def Wngrad(*inputs: Any, outputs: int | None = None, engine: str | None = None, epsilon: float = 1e-05) -> Any:
    """`(param, total, grad, lr) -> new_param, new_total`. Adds `lr * grad / total`."""
def Allgather(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> y`. Every rank's tensor, joined along axis 0."""
def Allreduce(*inputs: Any, outputs: int | None = None, engine: str | None = None, average: bool = False) -> Any:
    """`(x...) -> y...`. The sum over all ranks of each input. The inputs travel as one message, while the net runs on."""
def AverageRows(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(indices, rows, capacity) -> all_indices, all_rows`. The mean over all ranks of a sparse gradient, whose length may differ among them. Zero rows pad it."""
def Broadcast(*inputs: Any, outputs: int | None = None, engine: str | None = None, root: int = 0) -> Any:
    """`(x) -> y`. The root's tensor, on every rank."""
def CommonCapacity(*inputs: Any, outputs: int | None = None, engine: str | None = None) -> Any:
    """`(x) -> capacity`. The least power of two that no rank's number of elements exceeds. Rounding up keeps the number of plans small."""
def __getattr__(name: str) -> Any: ...  # users' operators, and gradients
