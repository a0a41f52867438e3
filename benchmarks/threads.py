"""How a training step scales with the number of threads."""

import sys
from pathlib import Path

from timing import race

sys.path.append(str(Path(__file__).with_name("steps")))
import peers
import workloads

import opgraph as og

cores = og.Workspace().threads
counts = sorted({min(2**power, cores) for power in range(cores.bit_length() + 1)})
for name in sys.argv[1:] or ["resnet20", "transformer"]:
    graph = workloads.build(name, workloads.SIZES[name])
    seconds = race({threads: peers.opgraph_step(graph, threads=threads) for threads in counts}, 5, 0.4)
    gains = (f"{seconds[1] / each:.2f}x on {threads}" for threads, each in seconds.items() if threads > 1)
    print(f"{name:12} {seconds[1] * 1e3:.3g} ms on one thread, {', '.join(gains)}", flush=True)
