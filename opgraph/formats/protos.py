"""Protocol buffers, binary or text, from a table of fields in place of a compiled `.proto` file."""

import codecs
import contextlib
import io
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, unknown_fields
from google.protobuf.message import DecodeError

from opgraph.errors import Error, FormatError

Message: TypeAlias = Any  # its class is made at run time
Outline: TypeAlias = dict[str, list[Any]]
"""A text message as it is written: each field's values, which are numbers, flags, strings or outlines."""

MOST_ELEMENTS = 2**31 - 1  # Caffe's own limit for a blob

_FIELD = re.compile(r"(\d+) (\w+) (\w+)(\[\])?(?:=(\S+))?")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
_SNIFFED_BYTES = 4096


def message_classes(package: str, messages: Mapping[str, str], enums: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """A class for each message.

    Args:
        package: The name that errors give the format.
        messages: The fields of each, as in `1 name string, 2 dim int64[], 3 group uint32=1`. A message without
            fields stands for one that cannot change a result, and may hold anything.
        enums: The names of each one's values, which count from 0.
    """
    file = descriptor_pb2.FileDescriptorProto(name=package, package=package, syntax="proto2")
    for name, values in enums.items():
        enum = file.message_type.add(name=name).enum_type.add(name="Value")  # a scope each, as values' names recur
        for number, value in enumerate(values):
            enum.value.add(name=value, number=number)
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, field_name, kind, repeated, default in _FIELD.findall(fields.replace(",", " ")):
            field = message.field.add(name=field_name, number=int(number), default_value=default or None)
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind in enums:
                field.type, field.type_name = field.TYPE_ENUM, f".{package}.{kind}.Value"
            elif kind in messages:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{package}.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}")) for name in messages}


def enum_name(message: Message, field: str) -> str:
    return str(message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(message, field)].name)


@contextlib.contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Turns any `Error` raised inside into a `FormatError` that begins with the file or layer at fault."""
    try:
        yield
    except Error as error:
        raise FormatError(f"{subject}: {error}") from None


def check_size(what: str, shape: Sequence[int | str]) -> None:
    sizes = [size for size in shape if not isinstance(size, str)]
    if min(sizes, default=0) < 0 or math.prod(max(size, 1) for size in sizes) > MOST_ELEMENTS:
        raise FormatError(f"{what} has the absurd shape {tuple(shape)}: a blob holds 0 to {MOST_ELEMENTS} elements")


def check_inputs(shaped: Iterable[str], inputs: Collection[str]) -> None:
    """Refuses a name in `shapes` that is no input."""
    for name in shaped:
        if name not in inputs:
            raise FormatError(f"`shapes` names {name!r}, but the net's inputs are {list(inputs)}")


def as_text(data: bytes) -> str | None:
    """None for a binary message, whose tags are control characters."""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    if _CONTROL_CHARACTER.search(data[:_SNIFFED_BYTES].decode(encoding, "replace")):
        return None
    # A comment may be in any code page, and end with CR alone.
    return io.TextIOWrapper(io.BytesIO(data), encoding, "replace").read()


class Parsed(NamedTuple):
    message: Message
    outline: Outline | None
    """None if the file is binary."""


def read(path: Path, kind: Any) -> Parsed:
    """A file's message. Undeclared fields are let through, so that the caller can judge them by `undeclared`."""
    try:
        data = path.read_bytes()
        if not data:
            raise FormatError("the file is empty")
        if (text := as_text(data)) is None:
            return Parsed(kind.FromString(data), None)
        message = text_format.Parse(text, kind(), allow_unknown_field=True)
        return Parsed(message, _outline(text_format.Tokenizer(text.split("\n"))))
    except OSError as error:
        raise FormatError(f"the file cannot be read: {error.strerror}") from None
    except (DecodeError, RecursionError):
        raise FormatError(f"the file is truncated or damaged, or is not a {kind.DESCRIPTOR.file.name} file") from None
    except text_format.ParseError as error:
        line = error.GetLine() or (text or "").count("\n") + 1
        cause = re.sub(r"^\d+:\d+ : ('.*?': )?", "", str(error))
        raise FormatError(f"syntax error on line {line}: {cause[:200]!r}") from None


def undeclared(message: Message, outline: Outline | None, skip: Sequence[str] = ()) -> list[str]:
    """The paths of the fields that parsing passed over. It does not look inside the fields in `skip`."""
    declared = message.DESCRIPTOR.fields_by_name
    if not declared:
        return []
    if outline is None:
        skipped: Any = unknown_fields.UnknownFieldSet(message)
        paths = [f"#{field.field_number}" for field in skipped]
    else:
        paths = [name for name in outline if name not in declared]
    for field, _ in message.ListFields():
        if field.message_type and field.name not in skip:
            for child in children(Parsed(message, outline), field.name):
                paths += [f"{field.name}.{path}" for path in undeclared(*child)]
    return list(dict.fromkeys(paths))


def check_strings(message: Message, skip: Sequence[str] = ()) -> None:
    """A binary parse hands on a string that is not UTF-8 as bytes, which nothing downstream expects."""
    for field in message.DESCRIPTOR.fields:  # `ListFields` would copy each tensor's bytes
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE) and field.name not in skip:
            for value in _values(message, field.name):
                if isinstance(value, bytes):
                    raise FormatError(f"the file is damaged: the {field.name} {value[:80]!r} is not UTF-8")
                if field.message_type:
                    check_strings(value, skip)


def children(parent: Parsed, field: str) -> list[Parsed]:
    """The messages in a field that is set or repeated, each with its own outline."""
    messages = _values(parent.message, field)
    outlines = [None] * len(messages) if parent.outline is None else parent.outline.get(field, [])
    return [Parsed(*pair) for pair in zip(messages, outlines, strict=True)]


def _values(message: Message, field: str) -> Sequence[Any]:
    """The strings or messages in a field, whether it is repeated, set or unset."""
    value = getattr(message, field)
    if isinstance(value, str | bytes) or hasattr(value, "ListFields"):
        return [value] if message.HasField(field) else []
    return list(value)


def _outline(tokens: Any, closing: str = "") -> Outline:
    """Only for text that has parsed, so the syntax needs no checking."""
    fields: Outline = {}
    while not (tokens.AtEnd() or tokens.TryConsume(closing)):
        values = fields.setdefault(tokens.ConsumeIdentifierOrNumber(), [])
        tokens.TryConsume(":")
        if tokens.TryConsume("["):
            while not (tokens.AtEnd() or tokens.TryConsume("]")):
                values.append(_value(tokens))
                tokens.TryConsume(",")
        else:
            values.append(_value(tokens))
        if not tokens.TryConsume(","):
            tokens.TryConsume(";")
    return fields


def _value(tokens: Any) -> Any:
    for opening, closing in ("{}", "<>"):
        if tokens.TryConsume(opening):
            return _outline(tokens, closing)
    if tokens.token.startswith(("'", '"')):
        return tokens.ConsumeByteString().decode(errors="replace")
    word = tokens.token
    tokens.NextToken()
    for parse in (text_format.ParseInteger, text_format.ParseFloat, text_format.ParseBool):
        with contextlib.suppress(ValueError):
            return parse(word)
    return word
