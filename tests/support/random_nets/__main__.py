"""Tries the seeds from START up to STOP. Prints each one that fails, and how many of the others had each feature."""

import argparse
import gc
import multiprocessing
import os
from collections import Counter

import pytest

from tests.support.random_nets.trials import trial_of

_NETS_IN_A_PROCESS = 2000  # a loaded kernel keeps two memory maps, of the 65,530 that Linux allows
_LONGEST_WAIT = 600  # seconds


def _work(seeds, pipe):
    gc.set_threshold(100_000)  # planning makes many objects, and few cycles
    for seed in seeds:
        try:
            trial = trial_of(seed)
            trial.run()
            pipe.send((trial.features, None))
        except (Exception, pytest.fail.Exception) as error:
            pipe.send(((), f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"))


def _outcomes(seeds):
    """The features and the failure of each seed, up to one that crashes or hangs the process that tries them."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(seeds, writer))
    process.start()
    writer.close()
    try:
        for seed in seeds:
            if not reader.poll(_LONGEST_WAIT):
                yield seed, (), "it hangs"
                return
            yield seed, *reader.recv()
    except EOFError:
        process.join()
        yield seed, (), f"it ends the process, with code {process.exitcode}"
    finally:
        process.kill()
        process.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int)
    arguments = parser.parse_args()
    seeds, done, failing, counts = range(arguments.start, arguments.stop), 0, [], Counter()
    while done < len(seeds):
        for seed, features, failure in _outcomes(seeds[done : done + _NETS_IN_A_PROCESS]):
            done += 1
            counts.update(features)
            if failure:
                failing.append(seed)
                print(seed, failure, flush=True)
    for feature, count in sorted(counts.items()):
        print(f"{count:7} {feature}")
    seconds = os.times().children_user + os.times().children_system
    print(f"{done} nets in {seconds:.0f} CPU seconds. Failing seeds: {failing}")
    return 1 if failing else 0


if __name__ == "__main__":
    raise SystemExit(main())
