import gc
import os
import subprocess
import sys
import textwrap

import hypothesis
import numpy as np
import pytest

import opgraph as og
from tests.support import ROOT, examples

os.environ.setdefault("OPGRAPH_DEBUG", "verify")
os.environ["UCX_TLS"] = "self,sm"  # so that MPI opens no network port

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk PyTorch and thousands of tests


@pytest.fixture(autouse=True)
def without_leftover_operators(request):
    before = set(og.registry)
    yield
    for name in set(og.registry) - before:
        schema = og.registry.get(name)
        if schema and not schema.gradient_of and schema.owner.module == request.module.__name__:
            og.registry.remove(name)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def python():
    """Runs code in a new process, and returns what it printed."""

    def run(code, *, wait=True, cwd=None, **environment):
        command = [sys.executable, "-c", textwrap.dedent(code)]
        environment = {**os.environ, "PYTHONPATH": str(ROOT), **{key: str(value) for key, value in environment.items()}}
        process = subprocess.Popen(
            command, env=environment, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

        def finish():
            output, errors = process.communicate(timeout=900)
            assert process.returncode == 0, output + errors
            return output

        return finish() if wait else finish

    return run


@pytest.fixture(scope="session")
def needs_device():
    try:
        og.Workspace("cuda")
    except og.Error as error:
        pytest.skip(str(error))


@pytest.fixture
def stripes(tmp_path, rng):
    return examples.write_stripes(tmp_path, rng)
