"""Random nets, for comparing a compiled step with the oracle.

They reuse names, hold loops, branches and attention, come in each precision, and are called at changing sizes.
`python -m tests.support.random_nets START STOP` tries a range of seeds. To look into one, print `trial_of(seed).net`,
or call `trial_of(seed).run()`.
"""

from tests.support.random_nets.trials import SIZES, check, check_with_free_sizes, trial_of

__all__ = ["SIZES", "check", "check_with_free_sizes", "trial_of"]
