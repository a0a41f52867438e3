"""What a long job sees: its memory, the cost of a huge net, a busy neighbour, and the pool at rest."""

import itertools
import mmap
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import opgraph as og


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def trained(net, y):
    og.optim.Adam(lr=1e-6).minimize(net, loss := (y * y).mean())
    ws = og.Workspace(seed=0)
    ws.run(net.init)
    return ws.compile(net, [loss])


def resident_megabytes():
    """Not the peak, which compiling sets, and under which a leak could hide."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20


def memory():
    net = og.Net()
    source, target = (net.input(name, ("batch", f"{name}_length", 8)) for name in ("source", "target"))
    encoded, _ = og.layers.gru(net, source, "encoder", units=8)
    step = trained(net, og.layers.attention(net, target, "decoder", heads=2, memory=encoded))
    sizes = np.random.default_rng(0).permutation(list(itertools.product(range(1, 41), range(1, 51), range(1, 51))))
    held = []
    for quarter in np.split(sizes, 4):
        for batch, read, written in quarter:
            step({"source": np.ones((batch, read, 8), "f4"), "target": np.ones((batch, written, 8), "f4")})
        held.append(f"{resident_megabytes():.1f}")
    title = f"{len(sizes):,} training steps of a GRU with attention, no two with the same sizes"
    print(f"| {title} | {', '.join(held)} MB resident after each quarter |")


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
        times = f"{building:.1f} s to build, {differentiating:.1f} s to differentiate and {planning:.1f} s to plan"
        print(f"| A net of {count:,} operators | {times} |")


def neighbours():
    net, feeds = og.Net(), {"x": np.ones((256, 512), "f4")}
    hidden = net.Tanh(og.layers.fc(net, net.input("x", ("batch", 512)), "hidden", 512))
    step = trained(net, og.layers.fc(net, hidden, "out", 3))
    step(feeds)
    _, alone = timed(lambda: [step(feeds) for _ in range(1000)])
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(og.Workspace().threads)]
    _, crowded = timed(lambda: [step(feeds) for _ in range(1000)])
    for process in busy:
        process.kill()
    print(f"| Another busy process on each core | A step takes {crowded / alone:.1f} times as long |")
    time.sleep(0.1)
    before = time.process_time()
    time.sleep(1)
    print(f"| At rest | {time.process_time() - before:.2%} of a core |")


if __name__ == "__main__":
    print("| Case | Result |\n|---|---|")
    for name in sys.argv[1:] or ["memory", "neighbours", "growth"]:
        globals()[name]()
