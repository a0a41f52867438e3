"""Counts the plans that a program needs, and its kernels, whether they are compiled or found in the cache."""

import contextlib
import textwrap
from unittest import mock

from opgraph.runtime.plans import PlanCache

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


@contextlib.contextmanager
def counting_plans():
    """Gives a list that grows by one for each plan that is made inside."""
    made, plan_for = [], PlanCache._plan_for
    with mock.patch.object(PlanCache, "_plan_for", lambda *arguments: made.append(None) or plan_for(*arguments)):
        yield made
