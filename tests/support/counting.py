"""Counts the kernels that a program needs, whether they are compiled or found in the cache."""

import textwrap

PRELUDE = """
import numpy as np
import opgraph as og
from opgraph.kernels import cache

keys, fetch = [], cache.fetch
cache.fetch = lambda key, *others: keys.append(key) or fetch(key, *others)

def count_kernels():
    print(len(keys))
    keys.clear()
"""


def kernel_counts(python, code):
    """How many new kernels came before each `count_kernels()`, in a process where no other test has loaded any."""
    return [int(line) for line in python(PRELUDE + textwrap.dedent(code)).split()]
