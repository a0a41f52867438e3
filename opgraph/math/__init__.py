"""NumPy's functions, for blobs: in a net, in a gradient maker, or in the body of an operator.

Each adds registered operators. Given only numbers and arrays outside any of those, it gives an array.
"""

import typing
from math import e, inf, nan, pi

from opgraph.errors import UnknownAttributeError
from opgraph.math.creation import arange, asarray, eye, full, full_like, ones, ones_like, zeros, zeros_like
from opgraph.math.elementwise import (
    abs,
    absolute,
    acos,
    acosh,
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cbrt,
    ceil,
    clip,
    cos,
    cosh,
    erf,
    erfc,
    exp,
    expm1,
    floor,
    fmod,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    maximum,
    minimum,
    pow,
    power,
    rint,
    round,
    sigmoid,
    sign,
    signbit,
    sin,
    sinh,
    softplus,
    sqrt,
    square,
    stop_gradient,
    tan,
    tanh,
    where,
)
from opgraph.math.rearranging import (
    broadcast_to,
    concat,
    concatenate,
    diff,
    expand_dims,
    flip,
    moveaxis,
    pad,
    ravel,
    repeat,
    reshape,
    roll,
    split,
    squeeze,
    stack,
    swapaxes,
    take,
    take_along_axis,
    tile,
    transpose,
    tril,
    triu,
)
from opgraph.math.reductions import (
    all,
    any,
    argmax,
    argmin,
    argsort,
    cumprod,
    cumsum,
    einsum,
    log_softmax,
    logsumexp,
    matmul,
    max,
    mean,
    min,
    norm,
    outer,
    prod,
    softmax,
    sort,
    std,
    sum,
    var,
)
from opgraph.schema import hints

newaxis = None

if not typing.TYPE_CHECKING:  # or an editor would accept any name

    def __getattr__(name: str) -> typing.NoReturn:
        raise UnknownAttributeError(f"og.math has no {name!r}.{hints.for_tensor_code(name, globals())}")
