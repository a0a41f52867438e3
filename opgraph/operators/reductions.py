"""Reductions."""

import functools

from opgraph.operators.declare import builtin
from opgraph.schema import FLOATS, Args

declare = functools.partial(builtin, "reduce", inputs={"x": "A tensor."}, outputs={"y": "The result."})


class AverageArgs(Args):
    average: bool = False
    """Divide by the number of elements."""


sum_elements = declare("SumElements", "The sum of all elements, as a scalar.", args=AverageArgs, dtypes=FLOATS)
sum_elements.shape(lambda args, x: x.with_shape(()))
sum_elements.lowering(lambda args, x: x.mean() if args.average else x.sum())
