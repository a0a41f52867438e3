"""A loop as a numba.cuda device function.

The elements are (kept axes, inner axes). A plain map has only inner ones, and a grid-stride loop. A reduction
gives a team of threads to each chunk of each kept element, and combines the team's totals by warp shuffles, and
between warps through shared memory. Where alignment allows, a thread takes 16 bytes of an operand at a time.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from opgraph.ir.primitives.reductions import identity
from opgraph.kernels.cuda import halves, machine
from opgraph.kernels.cuda.launching import Function, function_from, split
from opgraph.kernels.cuda.machine import BLOCK, device_function
from opgraph.kernels.cuda.scalar_code import expression
from opgraph.kernels.instructions import Body
from opgraph.kernels.launches import Access


class Loop(NamedTuple):
    body: Body
    accesses: tuple[Access, ...]
    """Of each operand along the last inner axis."""
    kept_ndim: int
    inner_ndim: int
    pack: int
    """How many elements a thread takes at a time, where they are aligned."""
    wide: bool
    """Whether an index may need more than 31 bits, and so a true division."""


@device_function
def _split_wide(index: int, size: int, _: int) -> Any:
    return index // size, index % size


def make_function(loop: Loop) -> Function:
    printer = _Printer(loop)
    names: dict[str, Any] = {"split": _split_wide if loop.wide else split, "inf": np.inf}
    names |= {name: getattr(machine, name) for name in ("libdevice", "load", "store", "from_bits", "thread_index")}
    names |= {f"exchange_{dtype}": machine.exchanging(getattr(np, dtype)) for dtype in ("float32", "float64", "int64")}
    names |= halves.FUNCTIONS
    for dtype in {"int32", "int64", "float32", *map(_stored, printer.dtypes)}:
        names[dtype] = getattr(np, dtype)
        names[f"load_{dtype}"], names[f"store_{dtype}"] = machine.pack_access(np.dtype(dtype), loop.pack)
    return function_from("loop", printer.kernel(), names)


def _stored(dtype: str) -> str:
    return {"bool": "uint8", "float16": "uint16", "bfloat16": "uint16"}.get(dtype, dtype)


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)


class _Printer:
    """Operands are numbered by `p`, the inputs and then the outputs."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.body = loop, loop.body
        self.dtypes = [*self.body.input_dtypes, *(operation.dtype for operation in self.body.operations)]
        self.results = dict(enumerate(self.body.results, start=len(self.body.input_dtypes)))
        self.reductions = {p: (how, self.dtypes[value]) for p, (value, how) in self.results.items() if how}
        self.in_memory = [p for p, access in enumerate(loop.accesses) if access != "scalar"]
        self.kept, self.inner = [f"k{i}" for i in range(loop.kept_ndim)], [f"i{i}" for i in range(loop.inner_ndim)]

    def kernel(self) -> Iterator[str]:
        axes = self.kept + self.inner
        parameters, divisors = ["block, blocks, inner, packed"], [f"{axis}_size" for axis in axes]
        if self.kept:
            parameters.append("chunk, items")
            divisors = ["kept", "lanes", "team", *divisors]
        parameters += [f"{name}, by_{name}" for name in divisors]
        for p, access in enumerate(self.loop.accesses):
            parameters += [f"x{p}", *(f"x{p}_{axis}" for axis in axes if access != "scalar")]
        yield f"def loop({', '.join(parameters)}):"
        yield from _indented(self._statements())

    def _statements(self) -> Iterator[str]:
        yield "thread = thread_index()"
        if self.kept:
            yield "group, lane = split(thread, lanes, by_lanes)"
            yield "group, member = split(group, team, by_team)"
            yield f"item = block * split({BLOCK}, team, by_team)[0] + group * lanes + lane"
            yield "part, position = split(item, kept, by_kept)"
            yield "start = part * chunk"
            yield "stop = min(inner, start + chunk) if item < items else start"
            yield from self._coordinates(self.kept, "position")
        else:
            yield f"member, team = block * {BLOCK} + thread, blocks * {BLOCK}"
            yield "start, stop = 0, inner"
        for p, dtype in enumerate(self.body.input_dtypes):
            if self.loop.accesses[p] == "scalar":
                yield f"s{p} = x{p} != 0" if dtype == "bool" else f"s{p} = from_bits({_stored(dtype)}, x{p})"
        for p in self.in_memory:
            yield f"base{p} = {self._offset(p, self.kept)}"
        for p, (reduction, dtype) in self.reductions.items():
            yield f"total{p} = {dtype}({identity(reduction, np.dtype(dtype))})"
        pack = self.loop.pack
        yield f"middle = stop - (stop - start) % {pack} if packed else start"
        passes = [(pack, "start", "middle"), (1, "middle", "stop")] if pack > 1 else [(1, "start", "stop")]
        for width, first, last in passes:
            yield from [f"index = {first} + member * {width}", f"while index < {last}:"]
            yield from _indented([*self._elements(width), f"index += team * {width}"])
        for p in self.reductions:
            yield from self._combining(p)

    def _coordinates(self, axes: list[str], index: str) -> Iterator[str]:
        yield f"{axes[0]} = {index}"
        for axis in reversed(axes[1:]):
            yield f"{axes[0]}, {axis} = split({axes[0]}, {axis}_size, by_{axis}_size)"

    def _offset(self, p: int, axes: list[str]) -> str:
        return " + ".join(f"{axis} * x{p}_{axis}" for axis in axes) or "0"

    def _elements(self, width: int) -> Iterator[str]:
        yield from self._coordinates(self.inner, "index")
        for p in self.in_memory:
            if p not in self.reductions:
                yield f"at{p} = base{p} + {self._offset(p, self.inner)}"
        for p in range(len(self.body.input_dtypes)):
            yield from self._loading(p, width)
        for number, (op, operands, dtype) in enumerate(self.body.operations, start=len(self.body.input_dtypes)):
            for lane in range(width):
                values = (f"v{operand}_{lane}" for operand in operands)
                yield f"v{number}_{lane} = {expression(op, dtype, self.dtypes[operands[-1]], *values)}"
        for p in self.results:
            yield from self._storing(p, width)

    def _place(self, p: int, lane: int) -> str:
        return f"at{p} + {lane} * x{p}_{self.inner[-1]}"

    def _loading(self, p: int, width: int) -> Iterator[str]:
        access, kind = self.loop.accesses[p], _stored(self.dtypes[p])
        as_bool = " != 0" if self.dtypes[p] == "bool" else ""
        is_packed = access == "dense" and width > 1
        if is_packed:
            yield f"pack{p} = load_{kind}(x{p}, at{p})"
        for lane in range(width):
            if access == "scalar":
                value = f"s{p}"
            elif access == "counter":
                value = f"int64({self._place(p, lane)})"
            elif access == "uniform" and lane:
                value = f"v{p}_0"
            else:
                value = (f"pack{p}[{lane}]" if is_packed else f"load({kind}, x{p}, {self._place(p, lane)})") + as_bool
            yield f"v{p}_{lane} = {value}"

    def _storing(self, p: int, width: int) -> list[str]:
        number, reduction = self.results[p]
        kind, values = _stored(self.dtypes[number]), [f"v{number}_{lane}" for lane in range(width)]
        if reduction:
            return [self._accumulating(p, value) for value in values]
        if self.loop.accesses[p] == "dense" and width > 1:
            return [f"store_{kind}(x{p}, at{p}, ({', '.join(f'{kind}({value})' for value in values)}))"]
        return [f"store({kind}, x{p}, {self._place(p, lane)}, {value})" for lane, value in enumerate(values)]

    def _accumulating(self, p: int, value: str) -> str:
        reduction, dtype = self.reductions[p]
        return f"total{p} = {expression(reduction, dtype, dtype, f'total{p}', value)}"

    def _combining(self, p: int) -> Iterator[str]:
        _, dtype = self.reductions[p]
        shuffled = dtype if dtype.startswith("float") else "int64"
        yield from [
            "mask = lanes",
            "while mask < lanes * team:",
            f"    other{p} = {dtype}(exchange_{shuffled}({shuffled}(total{p}), mask))",
            f"    {self._accumulating(p, f'other{p}')}",
            "    mask *= 2",
            "if member == 0 and item < items:",
            f"    store({dtype}, x{p}, base{p} + part * kept, total{p})",
        ]
