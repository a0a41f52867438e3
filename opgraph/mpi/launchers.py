"""What the environment says of the launcher that started this process."""

import os

# Each launcher's variables for the rank and the number of ranks. Slurm's come late, as mpiexec may run inside Slurm.
_VARIABLES = {
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_RANK": "MV2_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "JSM_NAMESPACE_RANK": "JSM_NAMESPACE_SIZE",
    "FLUX_TASK_RANK": "FLUX_JOB_SIZE",
    "LOCAL_RANK": "WORLD_SIZE",  # torchrun
    "SLURM_PROCID": "SLURM_STEP_NUM_TASKS",  # not SLURM_NTASKS, which the one process of an sbatch script has too
    "PMIX_RANK": None,
    "PALS_RANKID": None,
    "ALPS_APP_PE": None,
}


def sign_of_other_ranks() -> str | None:
    """A setting, such as `PMI_SIZE=4`, which shows that this process is one of several."""
    for rank, size in _VARIABLES.items():
        if _number(size) > 1:
            return f"{size}={_number(size)}"
        if _number(rank) > 0:
            return f"{rank}={_number(rank)}"
        if _number(size) == 1:
            return None
    return None


def _number(variable: str | None) -> int:
    text = os.environ.get(variable, "") if variable else ""
    return int(text) if text.isdecimal() else 0
