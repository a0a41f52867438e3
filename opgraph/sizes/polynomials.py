"""Integer polynomials, whose variables are numbered."""

import math
from collections.abc import Mapping
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]
"""Its variables, sorted."""
Polynomial: TypeAlias = dict[Monomial, int]


def add(a: Polynomial, b: Polynomial, factor: int = 1) -> Polynomial:
    total = dict(a)
    for monomial, coefficient in b.items():
        total[monomial] = total.get(monomial, 0) + factor * coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    product: Polynomial = {}
    for monomial, coefficient in a.items():
        product = add(product, {tuple(sorted(monomial + other)): each for other, each in b.items()}, coefficient)
    return product


def exact_quotient(a: Polynomial, b: Polynomial) -> Polynomial | None:
    """By long division. None if that leaves a remainder."""
    quotient, lead = Polynomial(), _leading(b)
    while a:
        rest, coefficient = list(first := _leading(a)), a[first]
        for variable in lead:
            if variable not in rest:
                return None
            rest.remove(variable)
        if coefficient % b[lead]:
            return None
        term = {tuple(rest): coefficient // b[lead]}
        quotient, a = quotient | term, add(a, multiply(term, b), -1)
    return quotient


def _leading(polynomial: Polynomial) -> Monomial:
    return max(polynomial, key=lambda monomial: (len(monomial), monomial[::-1]))


def bounds(polynomial: Polynomial, ranges: Mapping[int, tuple[float, float]]) -> tuple[float, float]:
    """The least and the most that it can be, if its variables are positive and keep within these ranges."""
    least: float = 0
    most: float = 0
    for monomial, coefficient in polynomial.items():
        ends = [ranges.get(variable, (0, math.inf)) for variable in monomial]
        if any(low <= 0 for low, _ in ends):
            return -math.inf, math.inf
        low, high = sorted(coefficient * math.prod(end[side] for end in ends) for side in (0, 1))
        least, most = least + low, most + high
    return least, most


def source(polynomial: Polynomial) -> str:
    """In Python, with `s0` for variable 0."""
    terms = []
    for monomial, coefficient in sorted(polynomial.items(), reverse=True):
        factors = [f"s{variable}" for variable in monomial]
        terms.append("*".join(factors if factors and coefficient == 1 else [str(coefficient), *factors]))
    return "+".join(terms).replace("+-", "-")
