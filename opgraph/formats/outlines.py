"""Protobuf's text format, read without a schema. It shows the fields that parsing a message passes over."""

import contextlib
from typing import Any, TypeAlias

from google.protobuf import text_format

Outline: TypeAlias = dict[str, list[Any]]
"""A text message as it is written: each field's values, which are numbers, flags, strings or outlines."""


def outline_of(text: str) -> Outline:
    """Only for text that has parsed, so the syntax needs no checking."""
    return _fields(text_format.Tokenizer(text.split("\n")))


def _fields(tokens: Any, closing: str = "") -> Outline:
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
            return _fields(tokens, closing)
    if tokens.token.startswith(("'", '"')):
        return tokens.ConsumeByteString().decode(errors="replace")
    word = tokens.token
    tokens.NextToken()
    for parse in (text_format.ParseInteger, text_format.ParseFloat, text_format.ParseBool):
        with contextlib.suppress(ValueError):
            return parse(word)
    return word
