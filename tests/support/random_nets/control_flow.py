"""Moves that add a loop or a branch, whose bodies are made of any moves."""

import opgraph as og
from tests.support.random_nets.builder import is_fixed, require

_DEEPEST = 3
_LONGEST = 8  # steps, as the oracle takes them one by one


def _body(b, parameters, like):
    """Grows from the parameters. Gives a result in the shape of each blob in `like`, and the last blob."""
    before = b.live, b.outer, b.depth
    b.live, b.outer, b.depth = [*b.live, *parameters], b.live, b.depth + 1
    for _ in range(b.pick([0, 1, 1, 2])):
        b.grow(MOVES if b.depth == 1 and b.chance(0.15) else None)
    last = b.live[-1]
    results = tuple(_shaped(b, last, each) for each in like)
    if b.chance(0.1):
        state = b.pick(b.outer)
        b.net.Add([state, last.mean()], state, name="a body that writes outside")
    b.live, b.outer, b.depth = before
    return results, last


def _shaped(b, last, like):
    """A result in the shape of `like`, which most often depends on the last blob."""
    fitting = [blob for blob in b.live if blob.shape == like.shape] or [like]
    y = fitting[-1] if b.chance(0.8) else b.pick(fitting)
    if last.shape != like.shape:
        return y + last.mean()
    return b.pick([lambda: y, lambda: og.math.tanh(y), lambda: y * 0.5 + b.pick(fitting)])()


def _carries(b, x):
    return (x, b.pick(b.live)) if b.chance(0.25) else (x,)


def scan(b, x):
    require(b.depth < _DEEPEST)
    length = "t" if b.calls[0] and b.chance(0.6) else b.pick([1, 2, 3, 5])
    if x.ndim > 1 and b.most(x.shape[0]) <= _LONGEST and b.chance(0.6):
        xs = x
        init = (b.new(x.shape[1:]),) if b.chance(0.8) else ()
    else:
        xs = b.new([length, *b.broadcastable(x.shape)] if b.chance(0.5) else [length, b.size()])
        init = _carries(b, x)
    stacks = not init or b.chance(0.6)

    def step(carries, row):
        row = row if row.ndim else row[None]
        mixed = [carries[0] + row] if carries and _broadcasts(row.shape, carries[0].shape) else []
        results, last = _body(b, [row, *carries, *mixed], init)
        return results, last if stacks else None

    lasts, stacked = b.net.scan(step, init, xs, reverse=b.chance(0.3), recompute=b.chance(0.15))
    b.live += lasts
    y = stacked if stacks else lasts[0]
    y = y if y.ndim <= 4 else y.sum(0)
    return y if is_fixed(xs.shape[0]) else b.net.Copy(y, name="scan, of a free length")


def _broadcasts(shape, target):
    trailing = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in trailing)


def while_loop(b, x):
    require(b.depth < _DEEPEST - 1)
    init, limit = _carries(b, x), b.integers([], 0, 4)
    is_counted = b.chance(0.6)

    def test(carry):
        count, first, *_ = carry
        return count < limit if is_counted else abs(first).mean() > 0.55

    def step(carry):
        count, *carries = carry
        return count + 1, *_body(b, carries[::-1], init)[0]

    max_steps = b.pick([None, 2]) if is_counted else 3
    _, y, *others = b.net.while_loop(test, step, (0, *init), max_steps=max_steps, recompute=b.chance(0.15))
    b.live += others
    return y


def cond(b, x):
    require(b.depth < _DEEPEST)
    condition = b.pick([lambda: b.flags([]), lambda: x.sum() > 0.1, lambda: x.mean() < 0.2, lambda: b.chance(0.5)])()
    operands = _carries(b, x)

    def branch(*parameters):
        return _body(b, parameters[::-1], operands)[0]

    y, *others = b.net.cond(condition, branch, branch, *operands)
    b.live += others
    return y


MOVES = {scan: 1.8, while_loop: 0.8, cond: 1}
