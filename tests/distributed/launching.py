"""Real ranks on this host, by a launcher that opens no network port."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support import ROOT

GFORKER = shutil.which("mpiexec.gforker", path=sysconfig.get_path("scripts"))
needs_mpi = pytest.mark.skipif(not GFORKER, reason="needs the mpi extra")


def launch(ranks, *arguments, timeout=300, **environment):
    """The launcher keeps the time limit, and ends the ranks. `subprocess` would kill only the launcher."""
    return subprocess.run(
        [GFORKER, "-n", str(ranks), sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | environment | {"MPIEXEC_TIMEOUT": str(timeout)},
        capture_output=True,
        errors="replace",  # the ranks' output is interleaved, even within a character
    )
