"""A new operator from tensor code, which gives its schema, fused kernels and gradients of every order."""

import numpy as np

import opgraph as og


@og.function("lab.RMSNorm")
def rms_norm(x, w, *, epsilon: float = 1e-6):
    """Scales each row to a root mean square of 1, and then by w."""
    return x * w / og.math.sqrt((x * x).mean(-1, keepdims=True) + epsilon)


feeds = {"x": np.float32([[1, 7], [-2, 2]]), "w": np.float32([5, 10])}
og.testing.check_operator("lab.RMSNorm", *feeds.values(), expected=[[1, 14], [-5, 10]], orders=2)

net = og.Net()
y = rms_norm(net.input("x", ("rows", 2)), net.input("w", (2,)))
step = og.Workspace().compile(net, [y, *net.add_gradient_ops(y).values()])
print(*step(feeds), step.explain(), sep="\n")
