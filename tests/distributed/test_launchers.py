"""Launchers, mocked by their variables, and an MPI that sees one rank."""

import importlib
import os
import types

import pytest

import opgraph as og
from opgraph import mpi

ALONE = types.SimpleNamespace(COMM_WORLD=types.SimpleNamespace(size=1), get_vendor=lambda: ("MPICH", (5, 0, 2)))


@pytest.fixture(params=[ALONE, ModuleNotFoundError("mpi4py"), RuntimeError("cannot load MPI library")])
def start(request, monkeypatch):
    def import_module(name):
        if isinstance(request.param, Exception):
            raise request.param
        return request.param

    def start(**variables):
        with monkeypatch.context() as patch:
            patch.setattr(importlib, "import_module", import_module)
            patch.setattr(os, "environ", {name: str(value) for name, value in variables.items()})
            return mpi.world.__wrapped__()

    return start


@pytest.mark.parametrize(
    "variables",
    [
        {"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 2},
        {"PMI_RANK": 0, "PMI_SIZE": 2},
        {"PMIX_RANK": 1},
        {"SLURM_PROCID": 0, "SLURM_NTASKS": 2, "SLURM_STEP_NUM_TASKS": 2},
        {"SLURM_PROCID": 1, "SLURM_NTASKS": 2},
        {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 2},
    ],
)
def test_ranks_that_cannot_meet_do_not_train_alone(variables, start):
    with pytest.raises(og.DistributedError, match="a launcher started several ranks"):
        start(**variables)


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"SLURM_JOB_ID": 7, "SLURM_PROCID": 0, "SLURM_NTASKS": 8},  # in an sbatch script
        {"SLURM_PROCID": 0, "SLURM_NTASKS": 8, "SLURM_STEP_NUM_TASKS": 1},
        {"PMI_RANK": 0, "PMI_SIZE": 1, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 4},
        {"RANK": "captain", "PMI_SIZE": ""},
    ],
)
def test_one_process_is_one_rank(variables, start):
    world = start(**variables)
    assert (world.rank, world.size) == (0, 1)
