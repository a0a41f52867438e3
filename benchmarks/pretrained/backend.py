"""Times `torch.compile(backend="opgraph")` beside eager PyTorch and Inductor, and prints the table of the docs."""

import argparse
import os
import statistics
import tempfile

from compare import check_agreement, measure
from workloads import WORKLOADS

USUAL = ["resnet50", "vit", "distilbert", "sentences", *(name for name in WORKLOADS if name.startswith("tune-"))]
HEADER = (
    "| Workload | opgraph, ms | Eager, ms | Inductor, ms | Ratio | Peak MB, and eager's "
    "| First result from an empty cache, s, and Inductor's |\n|---|---|---|---|---|---|---|"
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("workloads", nargs="*", default=USUAL)
ratios = []
print(HEADER)
for name in parser.parse_args().workloads:
    with tempfile.TemporaryDirectory() as caches:
        os.environ.update(OPGRAPH_CACHE=f"{caches}/opgraph", TORCHINDUCTOR_CACHE_DIR=f"{caches}/inductor")
        runs = {system: measure(system, WORKLOADS[name]) for system in ("torch-opgraph", "torch", "torch-compile")}
    check_agreement(runs, WORKLOADS[name])
    ours, eager, inductor = (run["ms"] for run in runs.values())
    ratios.append(min(eager, inductor) / ours)
    memory = f"{runs['torch-opgraph']['mb']}, {runs['torch']['mb']}"
    first = f"{runs['torch-opgraph']['first_s']:.0f}, {runs['torch-compile']['first_s']:.0f}"
    print(
        f"| {name} | {ours:.5g} | {eager:.5g} | {inductor:.5g} | **{ratios[-1]:.2f}** | {memory} | {first} |",
        flush=True,
    )
print(f"\nThe ratios' geometric mean is {statistics.geometric_mean(ratios):.2f}.")
