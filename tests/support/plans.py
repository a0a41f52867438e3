"""Looking at what the compiler makes."""

import numpy as np

import opgraph as og
from tests.support import oracle


def steps(net, outputs, rng):
    """The rows of `explain`, once the results are known to match the oracle's."""
    feeds = {blob: rng.standard_normal(spec.shape) for blob, spec in net.inputs.items()}
    step = og.Workspace().compile(net, outputs)
    for got, want in zip(step(feeds), oracle.evaluate(net, outputs, feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
    return step.explain().splitlines()[2:]
