"""If, While and Do, whose nets read and write the blobs around them by name."""

from collections.abc import Sequence

from opgraph.errors import FormatError
from opgraph.formats.caffe2 import nesting
from opgraph.formats.caffe2.splice import Splice, picked, written_by
from opgraph.gradients.backward import with_blobs_renamed
from opgraph.schema import OperatorDef
from opgraph.tensor_code import Blob


def _condition(s: Splice) -> str:
    if not s.message.input:
        raise FormatError("it needs a condition as its first input")
    return str(s.message.input[0])


def branch(s: Splice) -> list[OperatorDef]:
    condition = s.outside[_condition(s)]
    if_true = s.translate(s.net_named("then_net"), s.live)
    if_false = s.translate(s.net_named("else_net", optional=True), s.live)
    changed = [blob for blob in written_by(if_true + if_false) if blob in s.live]
    if not changed:
        return []

    def results_of(ops: list[OperatorDef]) -> list[Blob]:
        scope = s.run(ops, {})
        return [scope[blob] for blob in changed]

    results = s.net.cond(condition, lambda: results_of(if_true), lambda: results_of(if_false))
    return s.finish(dict(zip(changed, results, strict=True)))


def loop(s: Splice) -> list[OperatorDef]:
    """The condition's net may change other blobs too, so it runs before the loop and at the end of each step."""
    condition, body_net, test_net = _condition(s), s.net_named("loop_net"), s.net_named("cond_net", optional=True)
    if any("cond_net" in nesting.nets_of(message) for message in nesting.walk(test_net)):
        raise FormatError("its `cond_net` holds a loop with a `cond_net` of its own, which is not supported")
    live = s.live | {condition} | nesting.live_before(body_net) | nesting.live_before(test_net)
    body, test = s.translate(body_net, live), s.translate(test_net, live)
    changed = [blob for blob in written_by(body + test) if blob in live]
    if condition not in changed:
        raise FormatError(f"nothing in it writes its condition {condition!r}, so it could never end")

    def step(carries: Sequence[Blob]) -> list[Blob]:
        scope = s.run(body + test, dict(zip(changed, carries, strict=True)))
        return [scope[blob] for blob in changed]

    before = s.run(test, {})
    last = s.net.while_loop(lambda carries: carries[changed.index(condition)], step, [before[blob] for blob in changed])
    return s.finish(dict(zip(changed, last, strict=True)))


def block(s: Splice) -> list[OperatorDef]:
    """Do: a net with blobs of its own, but for those that are bound to outer ones."""
    outer = [*s.message.input[:-1], *s.message.output[:-1]]  # the last of each is the workspace
    bound = {inner: picked(outer, index) for inner, index in s.rows(inner_blobs=str, outer_blobs_idx=int)}
    ops = s.translate(s.net_named("net"), bound.keys())
    own = {blob: s.names.fresh(blob, "local") for blob in written_by(ops) if blob not in bound}
    known = set(bound)
    for op in ops:
        if unbound := [blob for blob in op.inputs if blob not in known]:
            raise FormatError(f"its net reads {unbound[0]!r}, which `inner_blobs` does not bind")
        known.update(op.outputs)
    return [with_blobs_renamed(op, bound | own) for op in ops]
