"""How far a right answer may lie from the oracle's, by Monte Carlo arithmetic.

The oracle runs again with a random error in each result that it rounds, and a step may stray as far as those runs do.
So the tolerance follows a net's own cancellations, and widens for a jump, such as a rounding to 8 or 16 bits, a tie or
a branch, only if the data lie next to one.
"""

import numpy as np

import opgraph as og
from opgraph import ir
from opgraph.dtypes import BFLOAT16, FLOAT32, FLOAT64, is_float, widened
from opgraph.ir import math as m
from opgraph.ir.attention import Composite
from opgraph.ir.primitives.convolution import Bilinear
from opgraph.ir.primitives.elementwise import Function
from opgraph.ir.primitives.indexing import Scatter
from opgraph.ir.primitives.products import Contract
from opgraph.ir.primitives.quantization import Dequantize
from opgraph.ir.primitives.reductions import Sum
from opgraph.ir.primitives.running import RunningSum
from opgraph.ir.primitives.sources import Input
from opgraph.ir.primitives.windows import Fold, PoolRoute, PoolSum
from opgraph.schema import subnets
from tests.support.oracle import Oracle

NOISE = 8  # epsilons: a kernel's functions are good to a few, and its sums are in another order
MARGIN = 4  # times the farthest that a noisy run strays
MOST_RUNS = 24  # each has about an even chance of taking a jump that the step took

_ARITHMETIC = m.add, m.subtract, m.multiply, m.divide
_SUMS = Sum | Contract | Bilinear | RunningSum | PoolSum | PoolRoute | Fold | Scatter


class RoundingOracle(Oracle):
    """Knows `precision="bfloat16"`, and can add noise. It lowers an operator once for each set of shapes."""

    def __init__(self, precision):
        super().__init__()
        self._precision, self._graphs = precision, {}
        self._noise, self._rounds_operands, self._spared = None, False, ()

    def run(self, net, feeds, noise=None):
        """`noise` is a random generator."""
        self._noise = noise
        # Whether attention that is spelled out gets the kernel, which keeps float32, is the compiler's choice.
        ops = list(subnets.all_ops(net.ops))
        may_attend = {"Softmax", "BatchMatMul"} <= {op.type for op in ops}
        self._spared = [op for op in ops if op.type.startswith("BatchMatMul")] if may_attend and noise else ()
        return super().run(net, feeds)

    def apply(self, op, inputs):
        is_spared = any(op is each for each in self._spared) and self._noise.random() < 0.5
        self._rounds_operands = self._precision == "bfloat16" and not is_spared
        # A shape may depend on the values of integers.
        key = id(op), *((x.shape, x.dtype, None if is_float(x.dtype) else x.tobytes()) for x in inputs)
        if key not in self._graphs:
            schema = og.registry[op.type]
            tensors = [Input(x.shape, x.dtype)() if is_float(x.dtype) else ir.constant(x) for x in inputs]
            results = schema.lower(schema.parse_args(op.args), tensors, len(op.outputs))
            self._graphs[key] = op, ir.Graph.of(tensors, results[: len(op.outputs)])  # op is kept, so its id lasts
        return self.interpret(self._graphs[key][1], inputs)

    def compute(self, node, arrays):
        primitive = node.primitive
        if isinstance(primitive, Composite):
            return self._attend(node, arrays)
        if isinstance(primitive, Contract | Bilinear) and self._rounds_operands and node.dtype == FLOAT32:
            arrays = [x.astype(BFLOAT16).astype(FLOAT32) for x in arrays]
        if self._noise is None or node.dtype not in (FLOAT32, FLOAT64):
            return super().compute(node, arrays)
        if isinstance(primitive, _SUMS):  # whose error goes with the size of the terms
            return self._blurred(super().compute(node, self._blurred_terms(primitive, arrays)))
        y = super().compute(node, arrays)
        if primitive in _ARITHMETIC and node.dtype == FLOAT32:  # what is exact stays so, as a quantiser's steps do
            with np.errstate(all="ignore"):
                return np.where(primitive.evaluate(*(x.astype(float) for x in arrays)) == y, y, self._blurred(y))
        is_real = isinstance(primitive, Function) and primitive.is_real
        return self._blurred(y) if is_real or primitive in _ARITHMETIC or isinstance(primitive, Dequantize) else y

    def _attend(self, node, arrays):
        """Step by step, so that the noise reaches the scores and the weights."""
        if node not in self._graphs:
            tensors = [Input(x.shape, x.dtype)() for x in node.inputs]
            self._graphs[node] = ir.Graph.of(tensors, [node.primitive.decompose(*tensors)])
        outer, self._rounds_operands = self._rounds_operands, False
        (y,) = self.interpret(self._graphs[node], arrays)
        self._rounds_operands = outer
        return y

    def _blurred_terms(self, primitive, arrays):
        if isinstance(primitive, PoolRoute):  # its second input only picks
            return [self._blurred(arrays[0]), arrays[1]]
        return [self._blurred(x) if is_float(x.dtype) else x for x in arrays]

    def _blurred(self, x):
        errors = self._noise.uniform(-NOISE, NOISE, x.shape) * float(np.finfo(x.dtype).eps)
        with np.errstate(all="ignore"):
            return np.where(np.isfinite(x), x + x * errors, x).astype(x.dtype)


def assert_close(got, oracle, net, feeds):
    """`got` has arrays by blob. Noisy runs are made only until they account for the errors."""
    expected, noise = oracle.run(net, feeds), np.random.default_rng(0)
    errors, allowed = {}, {}
    for blob, value in got.items():
        wanted = expected[blob]
        assert (value.shape, value.dtype) == (wanted.shape, wanted.dtype), f"{blob} is {og.TensorSpec.of(value)}"
        errors[blob], allowed[blob] = _distance(value, wanted), _last_rounding(wanted)
    for runs in range(MOST_RUNS + 1):
        wrong = [blob for blob in got if errors[blob] > allowed[blob]]
        if not wrong:
            return
        if runs < MOST_RUNS:
            noisy = oracle.run(net, feeds, noise)
            allowed |= {blob: max(allowed[blob], MARGIN * _distance(noisy[blob], expected[blob])) for blob in wrong}
    raise AssertionError(
        "; ".join(f"{blob} is off by {errors[blob]:.3g}, where {allowed[blob]:.3g} is allowed" for blob in wrong)
    )


def _distance(x, expected):
    """Euclidean, over the elements that should be finite. It is infinite if one of them is not."""
    x, expected = x.astype(float), expected.astype(float)
    counted = np.isfinite(expected)
    return np.linalg.norm(x[counted] - expected[counted]) if np.isfinite(x[counted]).all() else np.inf


def _last_rounding(expected):
    """What the noise in one result comes to.

    A result of all zeros is taken to be a difference of numbers near 1. Attention on one key has such gradients, where
    the oracle subtracts a sum from itself and the kernel makes that sum twice.
    """
    if not is_float(expected.dtype):
        return 0
    size = _distance(np.zeros_like(expected), expected) or expected.size**0.5
    return NOISE * float(np.finfo(widened(expected.dtype)).eps) * size
