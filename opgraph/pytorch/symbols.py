"""PyTorch's symbolic sizes, which are SymPy expressions, as tensor code."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch

from opgraph import math
from opgraph.dims import FreeDim
from opgraph.errors import DefinitionError

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool


def _folding(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *terms: functools.reduce(function, terms)


def _comparing(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda a, b: math.asarray(function(math.asarray(a), math.asarray(b)))


def _to_integer(rounded: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda x: math.asarray(rounded(x), "int64")


_FUNCTIONS: dict[str, Any] = {
    "Add": _folding(operator.add),
    "Mul": _folding(operator.mul),
    "Max": _folding(math.maximum),
    "Min": _folding(math.minimum),
    "And": _folding(operator.and_),
    "Or": _folding(operator.or_),
    "Not": operator.invert,
    "Abs": math.abs,
    "Identity": lambda x: x,
    "ToFloat": lambda x: x * 1.0,
    "OpaqueUnaryFn_sqrt": math.sqrt,
    "TruncToInt": _to_integer(math.asarray),
    "FloorToInt": _to_integer(math.floor),
    "CeilToInt": _to_integer(math.ceil),
    "RoundToInt": _to_integer(math.round),
    "Equality": _comparing(operator.eq),
    "Unequality": _comparing(operator.ne),
    "LessThan": _comparing(operator.le),
    "StrictLessThan": _comparing(operator.lt),
    "GreaterThan": _comparing(operator.ge),
    "StrictGreaterThan": _comparing(operator.gt),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], operator.pow),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], operator.truediv),
}


def expression_of(size: Any) -> Any:
    return size.node.expr


def is_free(size: Any) -> bool:
    return isinstance(size, SYMBOLIC) and bool(expression_of(size).free_symbols)


class Symbols(dict[Any, Any]):
    """For each expression that has been seen as a size, what stands for it in the net."""

    def learn(self, example: Any, value: Any) -> None:
        """From a tensor or a number in a graph, and the same in the net."""
        if isinstance(example, torch.Tensor):
            for size, ours in zip(example.shape, value.shape, strict=True):
                self.learn(size, ours)
        elif is_free(example):
            expression = expression_of(example)
            self.setdefault(expression, value)
            if isinstance(value, FreeDim):  # an input may be declared as `2 * batch + 1`
                offset, rest = expression.as_coeff_Add()
                scale, symbol = rest.as_coeff_Mul()
                if symbol.is_Symbol and symbol not in self:
                    self[symbol] = (value - int(offset)) // int(scale)

    def value(self, size: Any) -> Any:
        return self.evaluate(expression_of(size)) if isinstance(size, SYMBOLIC) else size

    def evaluate(self, expression: Any) -> Any:
        if expression in self:
            return self[expression]
        if not expression.free_symbols:
            return (int if expression.is_integer else float if expression.is_number else bool)(expression)
        if type(expression).__name__ not in _FUNCTIONS:
            raise DefinitionError(f"the size {expression} cannot be worked out")
        return _FUNCTIONS[type(expression).__name__](*map(self.evaluate, expression.args))
