"""Sizes against Python's integers: whatever values pass the guards, the arithmetic and the tests come out alike."""

import itertools
import operator

from hypothesis import given, strategies as st

from opgraph import sizes
from opgraph.ir.regions import Span
from opgraph.sizes import Scope
from opgraph.sizes.words import Words

OPERATIONS = [
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max, sizes.minimum),
    *(operator.lt, operator.ge, operator.eq, operator.ne, lambda a, b: abs(a), lambda a, b: len(range(a % 3))),
]
PROGRAMS = st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 99), st.integers(0, 99)), max_size=5)


def run(program, inputs):
    values = [*inputs, 1, 2, -3, 6]
    for operation, i, j in program:
        a, b = values[-1 - i % len(values)], values[j % len(values)]
        values.append(0 if operation in (operator.floordiv, operator.mod) and not b else operation(a, b) + 0)
    return values


@given(PROGRAMS, st.integers(0, 9), st.integers(0, 9))
def test_any_program(program, a, b):
    scope = Scope()
    results = run(program, [scope.input(a), scope.input(b)])
    words, values_for = Words(results), scope.close()
    assert values_for(a, b)
    for inputs in itertools.product(range(10), repeat=2):
        if values := values_for(*inputs):
            assert [values[each] for each in results] == words.at(values).tolist() == run(program, inputs)


def test_equal_expressions_are_one_object_and_need_no_guard():
    scope = Scope()
    n, m = scope.input(5), scope.input(7)
    assert (n + 1) * m * 6 // (2 * n + 2) is 3 * m
    assert (4 * n + 9) // 2 is 2 * n + 4
    assert n - n == 0
    assert scope.close()(1000, 0)


def test_a_plain_number_ties_the_size():
    scope = Scope()
    assert list(range(scope.input(2))) == [0, 1]
    assert [bool(values(size)) for values in [scope.close()] for size in (1, 2, 3)] == [False, True, False]


def test_a_span_is_pythons_slice():
    bounds = [None, -9, -3, -1, 0, 2, 5, 9]
    for size, cut in itertools.product(range(7), itertools.product(bounds, bounds, [None, 2, -1, -3])):
        span, cells = Span.of(size, slice(*cut)), list(range(size))
        assert (cells[span.as_slice()], span.size) == (cells[slice(*cut)], len(cells[slice(*cut)]))
