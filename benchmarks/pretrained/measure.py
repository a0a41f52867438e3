"""measure.py SYSTEM WORKLOAD_JSON OUT.npz: times one system on two cores, and keeps its results."""

import json
import os
import resource
import statistics
import sys
import time


def flops_of(step, job):
    """Of the products, convolutions and attention that our plans hold. Winograd's count as direct ones."""
    counts = []

    def counted(feeds):
        _, (_, plan, _), _ = step._prepare(feeds)
        mains = [group.main for group in plan.schedule.groups if group.main and group.main.outputs]
        counts.append(plan.values.applied(lambda: sum(x.primitive.flops(x.outputs[0], *x.inputs) for x in mains)))
        return step(feeds)

    job(counted)
    return sum(counts)


def main(system, workload, out):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    started = time.perf_counter()
    import numpy as np
    import systems
    import workloads

    w = workloads.Workload(**json.loads(workload))
    if system == "files":
        systems.file_for(w)
        return
    warm_up, job = workloads.jobs(w)
    run = getattr(systems, system.replace("-", "_"))(w)
    results = [np.array(warm_up(run))]
    first, times, once = time.perf_counter() - started, [], w.new_shapes or w.tokens
    while not times or (not once and (len(times) < 4 or sum(times) < 2)):
        before = time.perf_counter()
        result = job(run)
        times.append(time.perf_counter() - before)
        if len(times) == 1:
            results.append(np.array(result))  # in training, this one follows an update
    np.savez(
        out,
        ms=statistics.median(times) * 1e3,
        first_s=first,
        result=np.concatenate([each.ravel() for each in results]),
        mb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        flops=flops_of(run, job) if system == "opgraph" else 0,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
