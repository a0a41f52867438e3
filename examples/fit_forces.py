"""Fits a pairwise energy to forces, on clusters of any number of atoms. The loss is on the energy's gradient."""

import numpy as np

import opgraph as og

DEPTH, WIDTH = 0.7, 1.1


@og.function("lab.PairEnergy")
def pair_energy(positions, depth, width):
    """Lennard and Jones's, over all pairs."""
    squares = ((positions[:, None] - positions[None]) ** 2).sum(-1)
    atoms = og.math.arange(positions.shape[0])
    attraction = og.math.where(atoms[:, None] < atoms, (width**2 / squares) ** 3, 0)
    return 4 * depth * (attraction**2 - attraction).sum()


def measured(rng):
    """Some atoms near the points of a lattice, and the true forces on them."""
    sites = np.argwhere(np.ones((3, 3, 3)))
    positions = 1.3 * rng.permutation(sites)[: rng.integers(8, 28)]
    positions += rng.normal(0, 0.03, positions.shape)
    apart = positions[:, None] - positions[None]
    squares = (apart**2).sum(-1) + np.diag(np.full(len(positions), np.inf))
    attraction = (WIDTH**2 / squares) ** 3
    forces = (24 * DEPTH * (2 * attraction**2 - attraction) / squares)[..., None] * apart
    return {"positions": positions, "forces": forces.sum(1)}


net = og.Net()
positions, forces = (net.input(name, ("atoms", 3), "float64") for name in ("positions", "forces"))
depth, width = (net.param(name, (), "ConstantFill", "float64", value=1) for name in ("depth", "width"))
predicted = -net.add_gradient_ops(pair_energy(positions, depth, width), [positions])[positions]
loss = ((predicted - forces) ** 2).mean()
og.optim.Adam(lr=0.01, schedule=og.optim.cosine_decay(2000)).minimize(net, loss)

ws, rng = og.Workspace(), np.random.default_rng(0)
ws.run(net.init)
step = ws.compile(net, [loss])
for _ in range(2000):
    step(measured(rng))
print(f"depth {ws[depth]:.3f} and width {ws[width]:.3f} (the true ones are {DEPTH} and {WIDTH})")
