"""Damaged and deeply nested files. Each must load or raise `og.Error`, within a cap on CPU time and memory.

python -m tests.formats.mutations COUNT [PATTERN...]    damages each of `seed_files` COUNT times
python -m tests.formats.mutations nested [PATTERN...]   loads each of `nested_files` at many depths

A pattern such as `*.onnx` chooses files by name. Each failure gets a line, and then each file a summary.
"""

import copy
import fnmatch
import json
import random
import re
import resource
import signal
import struct
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

from google.protobuf import text_format

import opgraph as og
from tests.formats import nested_files, seed_files

MOST_SECONDS, MOST_BYTES = 20, 3 * 2**30
DEPTHS = [1, 3, 6, 10, 16, 23, 31, 40, 48, 70, 100, 150, 190, 300, 480, 1000, 5000]
NUMBERS = [0, -1, 1, 2, 3, 7, -7, 65536, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, 10**20, 0.5, 1e30]


def with_damaged_bytes(original, rng):
    data = bytearray(original)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, length = rng.randrange(len(data)), rng.randint(1, 16)
        match rng.randrange(5):
            case 0:
                data[at] ^= 1 << rng.randrange(8)
            case 1:
                data[at] = rng.choice([0, 1, 127, 128, 255, rng.randrange(256)])
            case 2:
                del data[at : at + length]
            case 3:
                data[at:at] = data[at : at + length]
            case _ if numbers := [found.span() for found in re.finditer(rb"\d+", data)]:
                data[slice(*rng.choice(numbers))] = str(rng.choice(NUMBERS)).encode()
    return data


def places_in(tree):
    """Each dict or list within it, with each of its keys."""
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places_in(tree[key])


def damage_tree(tree, rng):
    """Drops, repeats or replaces a few parts. Most replacements are other parts of the same type."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        places = list(places_in(tree))
        if not places:
            return
        holder, key = rng.choice(places)
        others = [each[at] for each, at in places]
        match rng.randrange(8):
            case 0:
                del holder[key]
            case 1 if isinstance(holder, list):
                holder.insert(key, copy.deepcopy(holder[key]))
            case 2:
                holder[key] = copy.deepcopy(rng.choice([*others[:20], None, "", [], {}]))
            case _ if isinstance(holder[key], int | float):
                holder[key] = rng.choice(NUMBERS)
            case _:
                holder[key] = copy.deepcopy(rng.choice([x for x in others if type(x) is type(holder[key])]))


def as_tree(value):
    if hasattr(value, "ListFields"):
        return {field.name: as_tree(each) for field, each in value.ListFields()}
    return value if isinstance(value, str | bytes | int | float) else list(map(as_tree, value))


def with_damaged_fields(seed, original, rng):
    """Most damage to bytes ends in the parser. These files parse, and so reach the code behind it."""
    if seed.message_class is None:
        return with_damaged_header(original, rng)
    is_text = seed.path.suffix.endswith("txt")
    message = seed.message_class()
    text_format.Parse(original, message, allow_unknown_field=True) if is_text else message.ParseFromString(original)
    while True:
        damage_tree(tree := as_tree(message), rng)
        try:
            damaged = seed.message_class(**tree)
        except (TypeError, ValueError, OverflowError):  # a field cannot hold what it was given
            continue
        return str(damaged).encode() if is_text else damaged.SerializeToString()


def with_damaged_header(original, rng):
    """Of a safetensors file. In a checkpoint it is mostly the net that is damaged."""
    end = 8 + struct.unpack_from("<Q", original)[0]
    header = json.loads(original[8:end])
    if "__metadata__" in header and rng.random() < 0.9:
        damage_tree(document := json.loads(header["__metadata__"]["opgraph"]), rng)
        header["__metadata__"]["opgraph"] = json.dumps(document)
    else:
        damage_tree(header, rng)
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + original[end:]


class TooSlow(BaseException):
    """No `Exception`, so that the code under test cannot catch it."""


def interrupt(*_):
    raise TooSlow


class Tally:
    """The outcomes of loading the variants of one file."""

    def __init__(self, name):
        self.name, self.counts, self.failures, self.slowest = name, Counter(), [], (0.0, 0)

    def attempt(self, variant, load):
        start = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        try:
            load()
            self.counts["loaded"] += 1
        except (Exception, TooSlow) as error:
            is_refusal = isinstance(error, og.Error) and "not fit in memory" not in str(error)
            self.counts["refused" if is_refusal else "failed"] += 1
            if not is_refusal:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                self.failures.append(f"{self.name} {variant}: {error!r:.200} at {frame.filename}:{frame.lineno}")
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        self.slowest = max(self.slowest, (time.process_time() - start, variant))

    def __str__(self):
        counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(self.counts.items()))
        return f"{self.name}: {counts}; the slowest, {self.slowest[1]}, took {self.slowest[0]:.2f} s of CPU time"


def is_chosen(name, patterns):
    return not patterns or any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def mutated(folder, count, patterns=()):
    for seed in seed_files.write_all(folder):
        if is_chosen(seed.path.name, patterns):
            seed.load()
            tally, original = Tally(seed.path.name), seed.path.read_bytes()
            for number in range(count):
                rng = random.Random(number)
                damaged = with_damaged_fields(seed, original, rng) if number % 2 else with_damaged_bytes(original, rng)
                seed.path.write_bytes(damaged)
                tally.attempt(number, seed.load)
            seed.path.write_bytes(original)
            yield tally


def nested(folder, depths, patterns=()):
    for name in nested_files.NESTS:
        if is_chosen(name, patterns):
            tally = Tally(name)
            for depth in depths:
                tally.attempt(depth, nested_files.write(folder, name, depth))
            yield tally


def run(trials, *arguments, summaries=True):
    """Prints the outcomes of `mutated` or `nested`. The caps last as long as the process."""
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGPROF, interrupt)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for tally in trials(Path(folder), *arguments):
            for line in [*tally.failures, tally] if summaries else tally.failures:
                print(line, flush=True)


if __name__ == "__main__":
    _, what, *patterns = sys.argv
    if what == "nested":
        run(nested, DEPTHS, patterns)
    else:
        run(mutated, int(what), patterns)
