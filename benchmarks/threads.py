"""How a training step scales with the number of threads."""

import sys
from pathlib import Path

from timing import race

sys.path.append(str(Path(__file__).with_name("steps")))
import peers
import workloads

import opgraph as og

cores = og.Workspace().threads
counts = sorted({min(2**power, cores) for power in range(1, cores.bit_length() + 1)})
print(f"| Workload | One thread, ms |{''.join(f' Times as fast on {count} |' for count in counts)}")
print("|---|---|" + "---|" * len(counts))
for name in sys.argv[1:] or ["resnet20", "transformer"]:
    graph = workloads.build(name, workloads.SIZES[name])
    seconds = race({threads: peers.opgraph_step(graph, threads=threads) for threads in (1, *counts)}, 5, 0.4)
    gains = " | ".join(f"{seconds[1] / seconds[count]:.2f}" for count in counts)
    print(f"| {name} | {seconds[1] * 1e3:.3g} | {gains} |", flush=True)
