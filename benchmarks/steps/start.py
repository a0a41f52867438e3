"""The time from starting Python to the end of the first training step, with empty caches and with warm ones."""

import os
import sys
import tempfile

import workloads
from compare import measure

print("| Workload | Empty cache, s | torch.compile's, s | Warm cache, s | Eager PyTorch, s |\n|---|---|---|---|---|")
for name in sys.argv[1:] or ["mlp-small", "resnet20", "transformer"]:
    with tempfile.TemporaryDirectory() as caches:
        os.environ.update(OPGRAPH_CACHE=f"{caches}/opgraph", TORCHINDUCTOR_CACHE_DIR=f"{caches}/inductor")
        systems = "opgraph", "torch-compile", "opgraph", "torch"
        seconds = [measure(system, name, workloads.SIZES[name], 0)["first_s"] for system in systems]
    print(f"| {name} | {' | '.join(f'{each:.1f}' for each in seconds)} |", flush=True)
