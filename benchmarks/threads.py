"""How much a second thread gains on a training step."""

import sys
from pathlib import Path

from timing import race

sys.path.append(str(Path(__file__).with_name("steps")))
import peers
import workloads

for name in sys.argv[1:] or ["resnet20", "transformer"]:
    graph = workloads.build(name, workloads.SIZES[name])
    one, two = race({threads: peers.opgraph_step(graph, threads=threads) for threads in (1, 2)}, 5, 0.4).values()
    print(f"{name:12} {one * 1e3:.3g} ms on one thread, {two * 1e3:.3g} ms on two: {one / two:.2f}x")
