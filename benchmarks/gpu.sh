#!/usr/bin/env bash
# The GPU tests, then the GPU benchmark, on a machine with a GPU, numba-cuda and a CUDA build of PyTorch.
# Without a network, put wheels of whatever else it lacks in wheels/; docs/gpu.md has the command.
set -uo pipefail
cd "$(dirname "$0")/.."

export PYTHONPATH=$PWD
if [ -d wheels ]; then
  extra=$(mktemp -d)
  python -m pip install --quiet --no-index --no-deps --target "$extra" wheels/*.whl
  PYTHONPATH+=:$extra
fi
timeout 270 python -m pytest -q -m gpu -n "${JOBS:-8}"
tests=$?
timeout 200 python benchmarks/gpu.py && exit $tests
