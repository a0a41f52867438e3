"""Finds the four rates of a predator and its prey from noisy counts, by gradients through a Runge-Kutta solver."""

import numpy as np
import scipy.integrate
from progress import progress

import opgraph as og

TRUE_RATES, START = (1.1, 0.4, 0.4, 0.1), (10.0, 5.0)
INTERVAL, SUBSTEPS, TRAINING_STEPS = 0.25, 10, 2000


def lotka_volterra(counts, rates):
    prey, predators = counts[0], counts[1]
    return prey * (rates[0] - rates[1] * predators), predators * (rates[3] * prey - rates[2])


def runge_kutta(slope, y, dt):
    k1 = slope(y)
    k2 = slope(y + dt / 2 * k1)
    k3 = slope(y + dt / 2 * k2)
    k4 = slope(y + dt * k3)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


net = og.Net()
observed = net.input("observed", ("time", 2))
rates = og.math.exp(net.param("log_rates", (4,), "ConstantFill", value=-1.0))


def substep(counts, _):
    return runge_kutta(lambda y: og.math.stack(lotka_volterra(y, rates)), counts, INTERVAL / SUBSTEPS), None


def to_next_observation(counts, seen):
    counts, _ = net.scan(substep, counts, length=SUBSTEPS)
    return counts, og.math.log(counts / seen) ** 2


_, errors = net.scan(to_next_observation, np.float32(START), observed)
og.optim.Adam(lr=0.05, schedule=og.optim.cosine_decay(TRAINING_STEPS)).minimize(net, errors.mean())

times = INTERVAL * np.arange(1, 201)
exact = scipy.integrate.odeint(lambda y, _: lotka_volterra(y, TRUE_RATES), START, [0, *times])[1:]
counts = exact * np.random.default_rng(0).lognormal(0, 0.1, exact.shape)

ws = og.Workspace()
ws.run(net.init)
step = ws.compile(net, [])
for number in progress(range(TRAINING_STEPS), "fitting"):
    step({"observed": counts[: 5 + number // 5]})  # a short horizon first, since a long one has false minima

found = np.exp(ws["log_rates"])
print(f"rates {found.round(3)}, truly {TRUE_RATES}")
print(f"largest relative error {np.abs(found / TRUE_RATES - 1).max():.4f}")
