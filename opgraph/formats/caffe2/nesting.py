"""The nets that operators hold as arguments, as they lie in a file."""

from collections.abc import Collection, Iterator, Sequence

from google.protobuf import text_format

from opgraph.errors import FormatError
from opgraph.formats.protos import Message

DEEPEST = 24
"""How deep nets may nest. `brew.cond` and `brew.loop` take two levels each."""


def nets_of(message: Message) -> dict[str, Message]:
    return {arg.name: arg.n for arg in message.arg if arg.HasField("n")}


def walk(messages: Sequence[Message]) -> Iterator[Message]:
    """These operators and all those within them."""
    for message in messages:
        yield message
        for net in nets_of(message).values():
            yield from walk(net.op)


def prepare(net: Message, depth: int = 0) -> None:
    """Parses the step nets that older files hold as text, drops the backward ones, and bounds the depth."""
    if depth > DEEPEST:
        raise FormatError(f"its nets are nested more than {DEEPEST} deep")
    for arg in (arg for message in net.op for arg in message.arg):
        if arg.name == "backward_step_net":  # ours is derived from the forward one
            arg.ClearField("n")
        elif arg.name == "step_net" and arg.HasField("s"):
            try:
                text_format.Parse(arg.s.decode(), arg.n, allow_unknown_field=True)
            except (text_format.ParseError, UnicodeDecodeError, RecursionError):
                raise FormatError("the text of a `step_net` is damaged or too deeply nested") from None
        if arg.HasField("n"):
            prepare(arg.n, depth + 1)


def live_before(messages: Sequence[Message], live_after: Collection[str] = ()) -> set[str]:
    """The blobs whose present values these operators, or what follows them, may read."""
    live = set(live_after)
    for message in reversed(messages):
        if nets := nets_of(message):  # they may not run, so the old values of the outputs may last
            live.update(*(live_before(net.op) for net in nets.values()))
        else:
            live.difference_update(message.output)
        live.update(message.input)
    return live


def scopes_in(messages: Sequence[Message]) -> set[str]:
    """The blobs that hold workspaces, and not tensors."""
    holders = ("CreateScope", "RecurrentNetwork")
    return {blob for message in messages if message.type in holders for blob in message.output[-1:]}
