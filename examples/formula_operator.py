"""A new operator from one formula, which gives its schema, kernels, fusion and gradients of every order."""

import numpy as np

import opgraph as og


@og.elementwise("SoftClip")
def soft_clip(x, *, beta: float = 1.0):
    """Squashes x into (-1/beta, 1/beta)."""
    return og.math.tanh(beta * x) / beta


x = np.linspace(-2, 2, 5, dtype=np.float32)
og.testing.check_operator("SoftClip", x, beta=2, expected=np.tanh(2 * x) / 2, orders=2)

net = og.Net()
y = net.SoftClip(net.input("x", ("n",)), beta=2)
slope = net.add_gradient_ops(y)["x"]
step = og.Workspace().compile(net, [y, slope])
print(*step({"x": x}), step.explain(), sep="\n")
