"""What a long job sees: its memory, the cost of a huge net, a busy neighbour, and the pool at rest."""

import resource
import subprocess
import sys
import time

import numpy as np

import opgraph as og


def trainer(width):
    net, ws = og.Net(), og.Workspace(seed=0)
    hidden = net.Tanh(og.layers.fc(net, net.input("x", ("batch", width)), "hidden", width))
    og.optim.SGD(lr=1e-6).minimize(net, net.SumSqrElements(og.layers.fc(net, hidden, "out", 3), "loss"))
    ws.run(net.init)
    step, x = ws.compile(net, ["loss"]), np.ones((256, width), "f4")
    return lambda rows=256: step({"x": x[:rows]})


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def memory():
    step = trainer(16)
    for number in range(1, 100_001):
        step(1 + (number % 20 if number % 100 else number // 100 % 250))  # more sizes than a step keeps plans for
        if number % 25_000 == 0:
            print(f"{number:7} steps: a peak of {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.1f} MB")


def growth():
    def build(count):
        net = og.Net()
        h = x = net.input("x", (8,))
        for _ in range(count // 2):
            h = net.Add([net.Tanh(h, "h"), x], "h")
        return net

    for count in (5_000, 50_000):
        net, building = timed(build, count)
        grads, differentiating = timed(net.add_gradient_ops, "h")
        _, planning = timed(og.Workspace().compile(net, [grads["x"]]), {"x": np.ones(8)})
        times = f"build {building:.1f} s, differentiate {differentiating:.1f} s, plan {planning:.1f} s"
        print(f"{count:7} operators: {times}")


def neighbours():
    step = trainer(512)
    step()
    _, alone = timed(lambda: [step() for _ in range(300)])
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(og.Workspace().threads)]
    _, crowded = timed(lambda: [step() for _ in range(300)])
    for process in busy:
        process.kill()
    time.sleep(0.1)
    before = time.process_time()
    time.sleep(1)
    at_rest = time.process_time() - before
    print(f"a busy process on each core: {crowded / alone:.1f}x the time; at rest: {at_rest:.2%} CPU")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["memory", "neighbours", "growth"]:
        globals()[name]()
