"""A size as a polynomial in variables, and the scope that records how to compute those and what was assumed."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opgraph.sizes import polynomials
from opgraph.sizes.polynomials import Polynomial

Method = Callable[[Any, Any], Any]


def _on_sizes(plain: Method, symbolic: Any, *, swap: bool = False) -> Method:
    """A method of `Size` that calls `symbolic`. With a float, or once the scope is closed, it calls `plain`."""

    def method(self: Size, other: Any) -> Any:
        scope, kind = self.scope, type(other)
        if kind is not int and kind is not Size:
            if not isinstance(other, int | float | np.number):
                return NotImplemented
            if not isinstance(other, int | np.integer):
                return plain(other, int(self)) if swap else plain(int(self), other)
            other = int(other)
        if not scope.is_open:
            return plain(int(other), int(self)) if swap else plain(int(self), int(other))
        key = (method, self, other)
        result = scope.memo.get(key)
        if result is None:
            result = scope.memo[key] = symbolic(scope, *((other, self) if swap else (self, other)))
        return result

    return method


def _both_ways(plain: Method, symbolic: Any) -> tuple[Any, Any]:
    return _on_sizes(plain, symbolic), _on_sizes(plain, symbolic, swap=True)


def _on_numbers(plain: Method) -> tuple[Method, Method]:
    """A method of `Size` and its reflection, which take the size as a plain number."""
    return (lambda self, other: plain(int(self), other)), (lambda self, other: plain(other, int(self)))


def terms_of(size: int) -> Polynomial:
    if type(size) is Size:
        return size.terms
    return {(): size} if size else {}


def _is_falling(size: Size) -> bool:
    """Whether its last term is negative. Tests of such a size are made on its negative, so the two share a guard."""
    return size.terms[max(size.terms)] < 0


@dataclass
class Guard:
    """What a size must be for a plan to serve."""

    size: Size
    low: float = -math.inf
    high: float = math.inf
    excluded: set[int] = field(default_factory=set)

    def source(self, least: float, most: float) -> str:
        """Python source that is true if the guard fails, for a size within these bounds. Empty if it cannot fail."""
        excluded = {number for number in self.excluded if max(self.low, least) <= number <= min(self.high, most)}
        tests = []
        if self.low > least:
            tests.append(f"x < {self.low}")
        if self.high < most:
            tests.append(f"x > {self.high}")
        if excluded:
            tests.append(f"x in {excluded}")
        return " or ".join(tests).replace("x", f"(x := {self.size!r})", 1)


class Call(NamedTuple):
    """Defines variables, as `function(*arguments)`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    results: Any


class Scope:
    """The sizes of one plan. Once it is closed, they act as the numbers that the current `Values` give them."""

    def __init__(self, *, settles: bool = True) -> None:
        """If it `settles`, an axis that is 0 or 1 long gets a fixed size. An ONNX file has no need of that."""
        self.is_open, self.settles = True, settles
        self.memo: dict[Any, Any] = {}
        """The size of each polynomial, and the result of each operation and call so far."""
        self.steps: list[Guard | Call] = []
        """In the order in which they were made, so that a guard keeps bad arguments from the calls after it."""
        self._hints: list[int] = []
        self._variables: dict[int, int] = {}
        self._guards: dict[Size, Guard] = {}
        self.inputs: list[int] = []

    def input(self, hint: int) -> int:
        self.inputs.append(self._variable(hint))
        return self.inputs[-1]

    def _variable(self, hint: int) -> int:
        self._hints.append(int(hint))
        variable = self.size({(len(self._hints) - 1,): 1})
        self._variables[variable] = len(self._hints) - 1
        return variable

    def size(self, terms: Polynomial) -> int:
        """There is one object for each polynomial, so that equal ones hash alike."""
        if not any(terms):
            return terms.get((), 0)
        key = frozenset(terms.items())
        if key not in self.memo:
            self.memo[key] = Size(self, terms, _evaluated(terms, self._hints))
        size: int = self.memo[key]
        return size

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not self.is_open:
            return function(*(int(each) if type(each) is Size else each for each in arguments))
        if (key := (function, arguments)) not in self.memo:
            hint = function(*(each.hint if type(each) is Size else each for each in arguments))
            if isinstance(hint, tuple):
                variables: Any = tuple(map(self._variable, hint))
                self.memo[key] = tuple.__new__(type(hint), variables)  # a named tuple stays one
            else:
                variables = self.memo[key] = self._variable(hint)
            self.steps.append(Call(function, arguments, variables))
        return self.memo[key]

    def sum(self, a: int, b: int) -> int:
        return self.size(polynomials.add(terms_of(a), terms_of(b)))

    def difference(self, a: int, b: int) -> int:
        return self.size(polynomials.add(terms_of(a), terms_of(b), -1))

    def product(self, a: int, b: int) -> int:
        return self.size(polynomials.multiply(terms_of(a), terms_of(b)))

    def quotient(self, a: int, b: int) -> int:
        if not b:
            raise ZeroDivisionError("division of a size by zero")
        if (exact := polynomials.exact_quotient(terms_of(a), terms_of(b))) is not None:
            return self.size(exact)
        if type(b) is Size:
            return self.call(operator.floordiv, a, b)  # type: ignore[no-any-return]
        # What b divides is taken out, so that sizes which differ by a multiple of it share a variable.
        whole = {term: factor // b for term, factor in terms_of(a).items() if not term or factor % b == 0}
        rest = self.size(polynomials.add(terms_of(a), whole, -b))
        return self.size(whole) + (self.call(operator.floordiv, rest, b) if type(rest) is Size else 0)

    def remainder(self, a: int, b: int) -> int:
        return a - a // b * b

    def is_less(self, a: int, b: int) -> bool:
        if type(difference := a - b) is not Size:
            return difference < 0
        if _is_falling(difference):
            return not b - a < 1
        guard, bound = self._guard_on(difference)
        if difference.hint < 0:
            guard.high = min(guard.high, bound - 1)
        else:
            guard.low = max(guard.low, bound)
        return difference.hint < 0

    def is_at_most(self, a: int, b: int) -> bool:
        return a < b + 1

    def is_equal(self, a: int, b: int) -> bool:
        if type(difference := a - b) is not Size:
            return difference == 0
        if _is_falling(difference):
            return self.is_equal(b, a)
        guard, bound = self._guard_on(difference)
        if difference.hint:
            guard.excluded.add(bound)
        else:
            guard.low = guard.high = bound
        return not difference.hint

    def _guard_on(self, difference: Size) -> tuple[Guard, int]:
        """The guard on its variable part, and the value of that part at which it is 0."""
        constant = difference.terms.get((), 0)
        varying: Any = difference - constant
        if varying not in self._guards:
            self._guards[varying] = Guard(varying)
            self.steps.append(self._guards[varying])
        return self._guards[varying], -constant

    def close(self) -> Callable[..., Values | None]:
        """Gives the function from the inputs' sizes to all values, or to None if they fail a guard."""
        names: dict[str, Any] = {"Values": Values}
        lines = [f"def values({', '.join(map(repr, self.inputs))}):"]
        ranges: dict[int, tuple[float, float]] = {}  # of the variables so far, which make many later guards needless
        for number, step in enumerate(self.steps):
            if isinstance(step, Call):
                names[f"f{number}"] = step.function
                lines.append(f"{step.results!r} = f{number}{step.arguments!r}")
                continue
            if failure := step.source(*polynomials.bounds(step.size.terms, ranges)):
                lines.append(f"if {failure}: return None")
            if step.size in self._variables:
                ranges[self._variables[step.size]] = step.low, step.high
        lines.append(f"return Values([{', '.join(f's{variable}' for variable in range(len(self._hints)))}])")
        self.source = "\n    ".join(lines)
        exec(self.source, names)
        self.is_open, self.memo, self.steps, self._guards = False, {}, [], {}
        function: Callable[..., Values | None] = names["values"]
        return function


# To a type checker it is an int, since it stands wherever one does.
if TYPE_CHECKING:
    _Number = int
else:
    _Number = object


class Size(_Number):
    """A polynomial, with its value in the call at hand as `hint`. The package's description says how it acts."""

    __slots__ = ("_text", "hint", "scope", "terms")

    def __new__(cls, *_: Any) -> Size:
        return object.__new__(cls)

    def __init__(self, scope: Scope, terms: Polynomial, hint: int) -> None:
        self.scope, self.terms, self.hint, self._text = scope, terms, hint, ""

    __add__, __radd__ = _both_ways(operator.add, Scope.sum)
    __sub__, __rsub__ = _both_ways(operator.sub, Scope.difference)
    __mul__, __rmul__ = _both_ways(operator.mul, Scope.product)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv, Scope.quotient)
    __mod__, __rmod__ = _both_ways(operator.mod, Scope.remainder)
    __lt__, __gt__ = _both_ways(operator.lt, Scope.is_less)
    __le__, __ge__ = _both_ways(operator.le, Scope.is_at_most)
    __truediv__, __rtruediv__ = _on_numbers(operator.truediv)
    __pow__, __rpow__ = _on_numbers(operator.pow)  # type: ignore[assignment]
    _equals, _ = _both_ways(operator.eq, Scope.is_equal)
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        return self is other if COMPARES_FORMS.get() else self._equals(other)

    def __bool__(self) -> bool:
        return not self._equals(0)

    def __index__(self) -> int:
        if not self.scope.is_open:
            return _current.get()[self]
        self._equals(self.hint)
        return self.hint

    def __float__(self) -> float:
        return float(int(self))

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self * -1 if self < 0 else self

    def __ceil__(self) -> int:
        return self

    __floor__ = __ceil__

    def bit_length(self) -> int:
        return int(self.scope.call(int.bit_length, self))

    def __repr__(self) -> str:
        self._text = self._text or polynomials.source(self.terms)
        return self._text

    def __str__(self) -> str:
        return repr(self) if self.scope.is_open else str(int(self))


def _evaluated(terms: Polynomial, variables: Sequence[int]) -> int:
    return sum([factor * math.prod([variables[each] for each in term]) for term, factor in terms.items()])


class Values:
    """A number for each variable of a scope."""

    __slots__ = ("variables",)

    def __init__(self, variables: list[int]) -> None:
        self.variables = variables

    def __getitem__(self, size: int) -> int:
        return _evaluated(size.terms, self.variables) if type(size) is Size else size

    def applied(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls the function. Meanwhile the scope's sizes act as these numbers."""
        token = _current.set(self)
        try:
            return function(*arguments)
        finally:
            _current.reset(token)


NO_VALUES = Values([])
_current = ContextVar("values", default=NO_VALUES)
COMPARES_FORMS = ContextVar("compares forms", default=False)
