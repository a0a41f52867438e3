"""The gradient through 2,000 Runge-Kutta steps of a small ODE, beside `jax.lax.scan`.

Each contender has a process of its own, so that the first gradient includes building and compiling.
"""

import json
import subprocess
import sys
import time

import numpy as np
from timing import median_seconds

STEPS, DT, ROUNDS = 2000, 0.005, 3
RATES, START = np.float32([1.1, 0.4, 0.4, 0.1]), np.float32([10, 5])


def loss(scan, stack, rates):
    def slope(y):
        return stack([y[0] * (rates[0] - rates[1] * y[1]), y[1] * (rates[3] * y[0] - rates[2])])

    def step(y, _):
        k1 = slope(y)
        k2 = slope(y + DT / 2 * k1)
        k3 = slope(y + DT / 2 * k2)
        k4 = slope(y + DT * k3)
        return y + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4), y

    return (scan(step, START, None, length=STEPS)[1] ** 2).mean()


def opgraph():
    import opgraph as og

    def build():
        net = og.Net()
        rates = net.input("rates", (4,))
        step = og.Workspace().compile(net, [net.add_gradient_ops(loss(net.scan, og.math.stack, rates))[rates]])
        return lambda: step({"rates": RATES})[0]

    return build


def jax():
    import jax

    def build():
        gradient = jax.jit(jax.grad(lambda rates: loss(jax.lax.scan, jax.numpy.stack, rates)))
        return lambda: np.asarray(gradient(RATES))

    return build


def measure(contender):
    began = time.perf_counter()
    build = contender()
    imported = time.perf_counter()
    result = (gradient := build())()
    done = time.perf_counter()
    return [done - began, done - imported, median_seconds(gradient, 0.5), *result.tolist()]


def in_a_process(name):
    return json.loads(subprocess.run([sys.executable, __file__, name], check=True, stdout=subprocess.PIPE).stdout)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure({"opgraph": opgraph, "jax": jax}[sys.argv[1]])))
    else:
        ours, theirs = np.min([[in_a_process("opgraph"), in_a_process("jax")] for _ in range(ROUNDS)], 0)
        np.testing.assert_allclose(ours[3:], theirs[3:], rtol=1e-3)
        print("| Gradient | opgraph, ms | JAX, ms | Ratio |\n|---|---|---|---|")
        for title, a, b in zip(["First, with the import", "First", "Steady"], ours, theirs, strict=False):
            print(f"| {title} | {a * 1e3:.4g} | {b * 1e3:.4g} | **{b / a:.2f}** |")
