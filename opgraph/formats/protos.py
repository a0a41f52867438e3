"""Protocol buffers, binary or text, from a table of fields in place of a compiled `.proto` file."""

import codecs
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, unknown_fields
from google.protobuf.message import DecodeError

from opgraph.errors import FormatError
from opgraph.formats.outlines import Outline, outline_of

Message: TypeAlias = Any  # its class is made at run time

_FIELD = re.compile(r"(\d+) (\w+) (\w+)(\[\])?(?:=(\S+))?")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
_SNIFFED_BYTES = 4096


def message_classes(package: str, messages: Mapping[str, str], enums: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """A class for each message.

    Args:
        package: The name that errors give the format.
        messages: The fields of each, as in `1 name string, 2 dim int64[], 3 group uint32=1`. A message without
            fields may hold anything, and is for settings that cannot change a result.
        enums: The names of each one's values, which count from 0.
    """
    file = descriptor_pb2.FileDescriptorProto(name=package, package=package, syntax="proto2")
    for name, values in enums.items():
        enum = file.message_type.add(name=name).enum_type.add(name="Value")  # enums share some names of values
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


def as_text(data: bytes) -> str | None:
    """The text, or None for a binary message, which is known by the control characters among its tags."""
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
        return Parsed(message, outline_of(text))
    except OSError as error:
        raise FormatError(f"the file cannot be read: {error.strerror}") from None
    except (DecodeError, RecursionError):
        format = kind.DESCRIPTOR.file.name
        raise FormatError(f"the file is truncated, damaged or too deeply nested, or is not a {format} file") from None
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
    """Refuses strings that are not UTF-8, which the binary parser would pass on as bytes."""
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
