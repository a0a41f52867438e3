import numpy as np

import opgraph as og
from tests.support import oracle


def agree(name, inputs, outputs=None, args=(), **options):
    """An operator's outputs and gradients on the GPU."""
    net, feeds = og.Net(), {f"x{i}": x for i, x in enumerate(inputs)}
    results = np.atleast_1d(net.add(name, list(feeds), outputs, **dict(args))).tolist()
    specs = net.infer(feeds)
    floats, wrt = ([blob for blob in blobs if specs[blob].dtype.kind == "f"] for blobs in (results, feeds))
    if floats and wrt and og.registry[name].differentiable:
        results += net.add_gradient_ops({blob: blob for blob in floats}, wrt).values()
    step = og.Workspace("cuda", seed=0, **options).compile(net, results)
    for got, want in zip(step(feeds), oracle.evaluate(net, results, feeds), strict=True):
        scale = np.abs(want[np.isfinite(want)].astype("f8")).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=0, atol=2e-5 * scale * (want.dtype.kind == "f"), strict=True)
    return step
