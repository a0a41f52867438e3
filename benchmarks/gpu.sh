#!/usr/bin/env bash
# On a machine with a GPU, numba-cuda and a CUDA build of PyTorch: the GPU tests, the GPU benchmark, and how the CPU
# steps scale. Name any of `tests`, `gpu` and `cpu` to run only those. Each stops within 10 minutes.
# Without a network, put wheels of whatever else it lacks in wheels/; docs/gpu.md has the command.
set -uo pipefail
cd "$(dirname "$0")/.."

export PYTHONPATH=$PWD
if [ -d wheels ]; then
  extra=$(mktemp -d)
  python -m pip install --quiet --no-index --no-deps --target "$extra" wheels/*.whl
  PYTHONPATH+=:$extra
fi
status=0
for part in ${*:-tests gpu cpu}; do
  case $part in
    tests) timeout 570 python -m pytest -q -m "gpu and not slow" -n "${JOBS:-8}" ;;
    gpu) timeout 570 python benchmarks/gpu.py ;;
    cpu) timeout 570 python benchmarks/threads.py mlp lenet resnet20 lstm transformer dlrm chain ;;
    *) echo "the parts are tests, gpu and cpu" >&2 && false ;;
  esac || status=1
done
exit $status
