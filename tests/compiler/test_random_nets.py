import hypothesis
from hypothesis import strategies

from tests.support import random_nets


@hypothesis.settings(max_examples=200)
@hypothesis.given(strategies.randoms(use_true_random=True))
def test_a_compiled_step_equals_the_oracle(choices):
    random_nets.check(choices)


@hypothesis.settings(max_examples=50)
@hypothesis.given(strategies.randoms(use_true_random=True))
def test_the_reference_engine_equals_the_oracle(choices):
    random_nets.check(choices, bypass="all")
