"""Reads and writes a model with its large tensors' bytes apart, since protobuf would hold two more copies of them."""

import io
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import onnx
from onnx import numpy_helper

from opgraph.dtypes import Array

LEAST_BYTES = 4096
_MOST_FIELDS = 500_000  # of one message. The rest are left to protobuf, which is quicker.
_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9


class Span(NamedTuple):
    start: int
    stop: int


def read(file: BinaryIO) -> tuple[onnx.ModelProto, dict[int, Span]]:
    """The model, and by position where the bytes lie that its initializers lack."""
    model, spans = onnx.ModelProto(), {}
    for graph in _merging(model, file, Span(0, file.seek(0, io.SEEK_END)), _GRAPH):
        for tensor in _merging(model.graph, file, graph, _INITIALIZER):
            for data in _merging(model.graph.initializer.add(), file, tensor, _RAW_DATA):
                spans[len(model.graph.initializer) - 1] = data
    return model, spans


def _merging(message: Any, file: BinaryIO, span: Span, number: int) -> Iterator[Span]:
    """Parses the span into the message, but for the large fields of that number, whose contents it yields."""
    parsed, position = span.start, span.start
    for _ in range(_MOST_FIELDS):
        file.seek(field := position)
        own_number, kind = divmod(_varint(file), 8)
        size = {_FIXED_64: 8, _FIXED_32: 4}.get(kind) or _varint(file)
        position = file.tell() + (0 if kind == _VARINT else size)
        if kind not in (_VARINT, _FIXED_64, _DELIMITED, _FIXED_32) or not field < position <= span.stop:
            break
        if (own_number, kind) == (number, _DELIMITED) and size >= LEAST_BYTES:
            _merge(message, file, Span(parsed, field))
            yield Span(position - size, parsed := position)
    _merge(message, file, Span(parsed, span.stop))


def _merge(message: Any, file: BinaryIO, span: Span) -> None:
    file.seek(span.start)
    message.MergeFromString(file.read(span.stop - span.start))


def _varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 64, 7):
        byte = int.from_bytes(file.read(1))
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return number


def write(file: BinaryIO, model: onnx.ModelProto, initializers: Mapping[str, Array]) -> None:
    """The model with more initializers, each written from where it lies."""
    pieces: list[Any] = [model.graph.SerializeToString()]
    for name, array in initializers.items():
        tensor = numpy_helper.from_array(array.reshape(-1)[:0], name)
        tensor.dims[:] = array.shape
        tensor.ClearField("raw_data")
        head = tensor.SerializeToString() + _heading(_RAW_DATA, array.nbytes)
        pieces += [_heading(_INITIALIZER, len(head) + array.nbytes) + head, little_endian(array)]
    rest = onnx.ModelProto()
    rest.CopyFrom(model)
    rest.ClearField("graph")
    file.writelines([rest.SerializeToString(), _heading(_GRAPH, sum(map(len, pieces))), *pieces])


def little_endian(array: Array) -> memoryview:
    return array.astype(array.dtype.newbyteorder("<"), order="C", copy=False).reshape(-1).view("u1").data


def _heading(number: int, size: int) -> bytes:
    digits = [size >> shift & 0x7F for shift in range(0, size.bit_length(), 7)]
    return bytes([number << 3 | _DELIMITED, *(digit | 0x80 for digit in digits[:-1]), digits[-1]])
