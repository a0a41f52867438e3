"""Finds the shape of a cluster of 13 atoms, by handing its energy and forces to `scipy.optimize`."""

import numpy as np
import scipy.optimize

import opgraph as og

ATOMS = 13


@og.function("LennardJones")
def lennard_jones(points):
    """The energy of all pairs."""
    first, second = np.triu_indices(points.shape[0], 1)
    attraction = ((points[first] - points[second]) ** 2).sum(-1) ** -3
    return 4 * (attraction**2 - attraction).sum()


net = og.Net()
x = net.input("x", (3 * ATOMS,), "float64")
energy = lennard_jones(x.reshape(ATOMS, 3))
gradient = net.add_gradient_ops(energy)[x]
curvature = net.jvp(gradient, {x: net.input("direction", x.shape, "float64")})
ws, rng = og.Workspace(), np.random.default_rng(0)
value_and_gradient, hessian_times = ws.compile(net, [energy, gradient]), ws.compile(net, [curvature])

results = [
    scipy.optimize.minimize(
        lambda x: value_and_gradient({"x": x}),
        rng.normal(0, 0.7, 3 * ATOMS),
        method="trust-ncg",
        jac=True,
        hessp=lambda x, direction: hessian_times({"x": x, "direction": direction})[0],
    )
    for _ in range(30)
]
print(f"least energy {min(result.fun for result in results):.6f} (the icosahedron has -44.326801)")
