"""Solves the damped oscillator u'' + 2 d u' + w^2 u = 0, with u(0) = 1 and u'(0) = 0, with no data.

The net's first and second derivatives are operators in the net, and training differentiates them once more.
"""

import argparse
from pathlib import Path

import numpy as np
import plotting
from matplotlib.figure import Figure
from progress import progress

import opgraph as og

DAMPING, FREQUENCY, DURATION = 0.4, 3.0, 4.0


def solver() -> og.Net:
    net = og.Net("oscillator")
    t = h = net.input("t", ("points", 1))
    for layer in range(3):
        h = net.Sin(og.layers.fc(net, h, f"hidden{layer}", 32))
    u = net.Copy(1 + net.Tanh(t) ** 2 * og.layers.fc(net, h, "free", 1), "u")  # this form meets both conditions
    velocity = net.add_gradient_ops(u, [t])[t]
    acceleration = net.add_gradient_ops(velocity, [t])[t]
    net.SumSqrElements(acceleration + 2 * DAMPING * velocity + FREQUENCY**2 * u, "loss", average=True)
    return net


def exact(t: np.ndarray) -> np.ndarray:
    rate = np.sqrt(FREQUENCY**2 - DAMPING**2)
    return np.exp(-DAMPING * t) * (np.cos(rate * t) + DAMPING / rate * np.sin(rate * t))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--plot", type=Path, default=Path("oscillator.png"))
    args = parser.parse_args()

    net, ws, rng = solver(), og.Workspace(seed=0), np.random.default_rng(0)
    og.optim.Adam(lr=5e-3, schedule=og.optim.cosine_decay(args.steps)).minimize(net, "loss")
    ws.run(net.init)
    step = ws.compile(net, [])
    for _ in progress(range(args.steps), "training"):
        step({"t": rng.uniform(0, DURATION, (128, 1))})

    t = np.linspace(0, DURATION, 200)[:, None]
    (u,) = ws.compile(net.for_inference(["u"]))({"t": t})
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.add_subplot(title="Damped oscillator", xlabel="t", ylabel="u")
    axes.plot(t, exact(t), color="lightgray", linewidth=5, label="exact")
    axes.plot(t, u, label="net")
    axes.legend()
    plotting.save(figure, args.plot)
    print(f"largest error {np.abs(u - exact(t)).max():.5f}")


if __name__ == "__main__":
    main()
