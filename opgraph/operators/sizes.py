"""The operator that measures free sizes, so that tensor code can use them as numbers."""

import ast
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pydantic

from opgraph import ir
from opgraph.errors import DefinitionError
from opgraph.operators.declare import builtin, require
from opgraph.schema import Args, Port, TensorSpec
from opgraph.tensor_code.free_sizes import ARITHMETIC

_SYMBOLS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//"}


class SizesArgs(Args):
    sizes: str = pydantic.Field(max_length=2000)
    """Integers, `+ - * //`, and `x0[1]` for axis 1 of input 0. With a comma it is a vector: `"x0[0] * x0[1], -1"`."""

    def of(self, inputs: Sequence[Any]) -> Any:
        """A size, or a list of them."""
        try:
            return _evaluated(ast.parse(self.sizes, mode="eval").body, [x.shape for x in inputs])
        except (SyntaxError, ValueError, TypeError, IndexError, ZeroDivisionError, RecursionError) as error:
            raise DefinitionError(f"the sizes {self.sizes!r} cannot be computed from its inputs: {error}") from None


def _evaluated(node: ast.expr, shapes: Sequence[Any], may_be_tuple: bool = True) -> Any:
    match node:
        case ast.Tuple(items) if may_be_tuple:
            return [_evaluated(item, shapes, False) for item in items]
        case ast.Subscript(ast.Name(name), ast.Constant(int(axis))) if re.fullmatch(r"x\d+", name):
            return shapes[int(name[1:])][axis]
        case ast.BinOp(left, op, right) if type(op) in _SYMBOLS:
            return ARITHMETIC[_SYMBOLS[type(op)]](*(_evaluated(side, shapes, False) for side in (left, right)))
    number = ast.literal_eval(node)
    require(isinstance(number, int), f"{number!r} is no size")
    return number


sizes = builtin(
    "shape",
    "Sizes",
    "Arithmetic on the shapes of its inputs. Using a blob's free size as a number adds it.",
    inputs={"x": Port("Tensors, whose values are not read.", variadic=True)},
    outputs={"y": Port("A scalar or a vector.", dtypes=("int64",))},
    args=SizesArgs,
    differentiable=False,
)
sizes.lowering(lambda args, *inputs: ir.constant(args.of(inputs), np.int64))


@sizes.shape
def sizes_shape(args: SizesArgs, *inputs: TensorSpec) -> TensorSpec:
    y = ir.constant(args.of(inputs), np.int64)
    return TensorSpec(y.shape, y.dtype, peek=lambda: ir.sizes_in(y))
