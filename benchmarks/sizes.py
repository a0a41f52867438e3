"""What a size costs: the time to plan a step, and what a size that has not come before adds to a call."""

import statistics
import time

import numpy as np

import opgraph as og


def mlp():
    net = og.Net()
    h = net.Tanh(og.layers.fc(net, net.input("x", ("batch", 64)), "hidden", 64))
    return net, og.layers.fc(net, h, "y", 10), lambda size: (size, 64)


def transformer():
    net = og.Net()
    h = net.input("x", (2, "length", 256))
    for i in range(6):
        h = h + og.layers.attention(net, og.layers.layer_norm(net, h, f"first{i}"), f"attention{i}", heads=4)
        wide = og.layers.fc(net, og.layers.layer_norm(net, h, f"second{i}"), f"up{i}", 1024, axis=-1)
        h = h + og.layers.fc(net, net.Gelu(wide), f"down{i}", 256, axis=-1)
    return net, h, lambda size: (2, size, 256)


def seconds(step, feeds):
    start = time.perf_counter()
    step(feeds)
    return time.perf_counter() - start


def measure(model, trains):
    net, y, shape_of = model()
    if trains:
        og.optim.SGD().minimize(net, y := net.SumSqrElements(y, average=True))
    ws, feeds = og.Workspace(seed=0), [{"x": np.ones(shape_of(size), "f4")} for size in range(127, 16, -1)]
    ws.run(net.init)
    first_calls = [seconds(step := ws.compile(net, [y]), feeds[0]) for _ in range(5)]
    planning = min(first_calls) - seconds(step, feeds[0])
    new, again = zip(*((seconds(step, each), seconds(step, each)) for each in feeds[1:]), strict=True)
    return planning, statistics.median(again), statistics.median(np.subtract(new, again))


if __name__ == "__main__":
    print("| Step | Planning, ms | A call, µs | A new size adds, µs |\n|---|---|---|---|")
    for model in (mlp, transformer):
        for trains in (False, True):
            planning, call, extra = measure(model, trains)
            title = f"{model.__name__}, {'training' if trains else 'inference'}"
            print(f"| {title} | {planning * 1e3:.0f} | {call * 1e6:,.0f} | {extra * 1e6:,.0f} |", flush=True)
