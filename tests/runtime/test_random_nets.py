import hypothesis
from hypothesis import strategies

from tests import random_nets


@hypothesis.settings(max_examples=200)
@hypothesis.given(strategies.randoms(use_true_random=True))
def test_compile_on_the_tuned_engine_equals_run_on_the_reference_one(choices):
    random_nets.check(choices)
