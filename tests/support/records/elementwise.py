import functools
import math

import numpy as np

from tests.support.records import bad, flags, integers, normal, record, sample, uniform

erf = np.vectorize(math.erf, otypes=[float])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def unary(name, answer, *more, low=-3, high=3, **args):
    """67 elements cover a loop's interleaved body, its single vectors and its tail."""
    record(name, answer, sample(uniform(low, high, 67), **args), *more)


def small_integers(**args):
    return [
        sample(integers(low, 120, 131, dtype=dtype), **args) for low, dtype in [(-120, "i1"), (0, "u1"), (-120, "i4")]
    ]


unary("Sin", np.sin, sample(normal()), sample(normal(0, 3)), bad("must be float32 or float64", integers(0, 3, 2)))
unary("Cos", np.cos)
unary("Tan", np.tan, low=-1.3, high=1.3)
unary("Asin", np.arcsin, low=-0.9, high=0.9)
unary("Acos", np.arccos, low=-0.9, high=0.9)
unary("Atan", np.arctan)
unary("Sinh", np.sinh)
unary("Cosh", np.cosh)
unary("Erf", erf)
unary("Log", np.log, low=0.1)
unary("Log1p", np.log1p, low=-0.9)
unary("Abs", np.abs, *small_integers())
unary("Sqr", np.square)
unary("Cube", lambda x: x**3, sample(integers(-9, 9, 5, dtype="i8")))
unary("Exp", np.exp)
unary("Sqrt", np.sqrt, low=0.1)
unary("Rsqrt", lambda x: x**-0.5, low=0.2)
unary("Cbrt", np.cbrt, low=-9, high=-0.5)
unary("Reciprocal", lambda x: 1 / x, low=0.3)
unary("Negative", np.negative, sample(integers(-9, 9, 5)))
unary("Scale", lambda x, scale: scale * x, bad("no argument 'scal'. Did you mean 'scale'", normal(2), scal=2), scale=2)
unary("Linear", lambda x, alpha, beta: alpha * x + beta, alpha=0.5, beta=-1)
unary("Sign", np.sign, *small_integers())
unary("Signbit", np.signbit, sample([-0.0, 0.0, -1.0]))
unary("Floor", np.floor)
unary("Ceil", np.ceil)
unary("IsNaN", np.isnan, sample([np.nan, np.inf, 0.0]))
unary("Not", lambda x: (x == 0).astype(x.dtype), sample(flags(131)), sample([0.0, 2.0]), *small_integers())
unary(
    "Logit",
    lambda x, eps: np.log(np.clip(x, eps, 1 - eps) / (1 - np.clip(x, eps, 1 - eps))),
    low=-0.2,
    high=1.2,
    eps=0.1,
)
unary("Tanh", np.tanh)
unary("Sigmoid", sigmoid)
unary("Softplus", lambda x: np.logaddexp(x, 0))
unary("Softsign", lambda x: x / (1 + abs(x)))
unary("Swish", lambda x: x * sigmoid(x))
unary("Mish", lambda x: x * np.tanh(np.logaddexp(x, 0)))
unary("Relu", lambda x: np.maximum(x, 0), *small_integers())
unary("ReluN", lambda x, n: np.clip(x, 0, n), *small_integers(n=6), n=2)
unary(
    "LeakyRelu",
    lambda x, alpha: np.where(x > 0, x, alpha * x),
    sample(normal(9), alpha=-2),
    sample(normal(9), alpha=0),
    alpha=0.1,
)
unary("ThresholdedRelu", lambda x, alpha: x * (x > alpha), sample(normal(19), alpha=-0.5), alpha=0.5)
unary("HardSigmoid", lambda x: np.clip(0.2 * x + 0.5, 0, 1))
unary("Elu", lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)), sample(normal(9), alpha=-1), alpha=0.7)
unary("Selu", lambda x, alpha, scale: scale * np.where(x > 0, x, alpha * np.expm1(x)), alpha=1.5, scale=1.1)
unary(
    "Clip",
    lambda x, min=None, max=None: np.clip(x, min, max),
    sample(normal(9), max=0),
    *small_integers(min=3, max=90),
    bad("NaN", [1, 2], min=np.nan),
    min=-1,
    max=2,
)


def gelu(x, fast_gelu=False):
    return x / 2 * (1 + (np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)) if fast_gelu else erf(x / 2**0.5)))


unary("Gelu", gelu, sample(normal(19), fast_gelu=True))
record(
    "Mod",
    lambda x, divisor, sign_follow_divisor=False: (np.mod if sign_follow_divisor else np.fmod)(x, divisor),
    sample(integers(-50, 50, 19), divisor=7),
    sample(integers(-50, 50, 19, dtype="i8"), divisor=-7, sign_follow_divisor=True),
    bad("must not be 0", integers(0, 5, 2), divisor=0),
)
record(
    "Cast",
    lambda x, to: x.astype({2: "i4", 13: "f8"}.get(to, to)),
    sample(uniform(-99, 99, 19), to=2),
    sample(normal(19), to=13),
    sample(integers(-3, 3, 19), to="bool"),
    sample(flags(19), to="float32"),
    sample(integers(0, 255, 19, dtype="u1"), to="int8"),
    bad("a dtype is one of", normal(2), to=4),
)


def binary(name, function, *more, make=normal):
    def answer(a, b, broadcast=False, axis=-1):
        return function(a, b.reshape(b.shape + (1,) * (a.ndim - axis - b.ndim)) if broadcast and axis >= 0 else b)

    record(
        name,
        answer,
        sample(make(3, 1, 19), make(4, 1)),
        sample(make(2, 3, 4), make(3), broadcast=True, axis=1),
        bad("do not broadcast", make(2, 3), make(4)),
        *more,
    )


def positive(*shape):
    return uniform(0.5, 2, *shape)


def few(*shape):
    return integers(0, 3, *shape)


binary("Add", np.add, sample(normal(0, 3), normal(3)), bad("must have one dtype", normal(2), integers(0, 2, 2)))
binary("Sub", np.subtract, bad("does not broadcast to", normal(2, 1), normal(3), broadcast=True))
binary("Mul", np.multiply, sample(integers(-9, 9, 19), integers(-9, 9)))
binary(
    "Div",
    lambda a, b: a / b if a.dtype.kind == "f" else np.trunc(a / b),
    sample(integers(-50, 50, 19), integers(1, 9, 19)),
    make=positive,
)
for name, function in {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}.items():
    binary(name, function, sample([np.nan, 1.0, 2.0], [np.nan, 1.0, 1.0]), sample(flags(9), flags(9)), make=few)
for name, function in {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor}.items():
    binary(name, function, make=flags)
record(
    "Pow",
    lambda a, b=None, exponent=None: a ** (exponent if b is None else b),
    sample(positive(3, 19), normal(19)),
    sample(normal(19), exponent=3),
    sample(positive(19), exponent=-0.75),
    bad("either a second input or", normal(2)),
)
record("Sum", lambda *x: sum(x), sample(normal(19)), sample(*normal(70, 5)), sample(normal(3, 4), normal(4)))
record("Mean", lambda *x: sum(x) / len(x), sample(*normal(3, 19)))
record("Max", lambda *x: functools.reduce(np.maximum, x), sample(*normal(3, 19)), sample(*few(2, 9)))
record("Min", lambda *x: functools.reduce(np.minimum, x), sample(*normal(3, 19)), sample(*few(2, 9)))
record(
    "Where",
    np.where,
    sample(flags(3, 19), normal(19), normal(3, 1)),
    bad("must be bool", normal(2), normal(2), normal(2)),
)
record(
    "WeightedSum",
    lambda *x: sum(a * w for a, w in zip(x[::2], x[1::2], strict=True)),
    sample(normal(3, 5), normal(1), normal(3, 5), normal()),
    bad("must be pairs", normal(2)),
    bad("1 element", normal(2), normal(2)),
)
