"""Reads and writes the bytes of a model's large tensors without protobuf, which would hold two more copies of them."""

import io
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import onnx
from onnx import numpy_helper

from opgraph.dtypes import Array

LEAST_BYTES = 4096
_MOST_FIELDS = 500_000  # of one message. The rest are left to protobuf, which is quicker.
_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5  # wire types
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # field numbers in a model, a graph and a tensor


class Span(NamedTuple):
    start: int
    stop: int


def read(file: BinaryIO) -> tuple[onnx.ModelProto, dict[int, Span]]:
    """The model without the data of its large initializers, and for the position of each, where its data lies."""
    model, spans = onnx.ModelProto(), {}
    for graph in _merging(model, file, Span(0, file.seek(0, io.SEEK_END)), _GRAPH):
        for tensor in _merging(model.graph, file, graph, _INITIALIZER):
            for data in _merging(model.graph.initializer.add(), file, tensor, _RAW_DATA):
                spans[len(model.graph.initializer) - 1] = data
    return model, spans


def _merging(message: Any, file: BinaryIO, span: Span, number: int) -> Iterator[Span]:
    """Parses the span into the message, except for its large fields of that number. It yields their contents."""
    parsed = position = span.start
    for _ in range(_MOST_FIELDS):
        file.seek(position)
        own_number, wire_type = divmod(_varint(file), 8)
        contents = _contents(file, wire_type)
        if contents is None or not position < contents.stop <= span.stop:  # the end, or damage for protobuf to report
            break
        if (own_number, wire_type) == (number, _DELIMITED) and contents.stop - contents.start >= LEAST_BYTES:
            _merge(message, file, Span(parsed, position))
            yield contents
            parsed = contents.stop
        position = contents.stop
    _merge(message, file, Span(parsed, span.stop))


def _contents(file: BinaryIO, wire_type: int) -> Span | None:
    """Where the value lies of the field whose tag has just been read."""
    start = file.tell()
    if wire_type == _VARINT:
        _varint(file)
        return Span(start, file.tell())
    if wire_type == _DELIMITED:
        size = _varint(file)
        return Span(file.tell(), file.tell() + size)
    sizes = {_FIXED_64: 8, _FIXED_32: 4}
    return Span(start, start + sizes[wire_type]) if wire_type in sizes else None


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
    """Writes the model with these further initializers, without copying them."""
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
    """The tag and the length that begin a field of that many bytes."""
    digits = [size >> shift & 0x7F for shift in range(0, size.bit_length(), 7)]
    return bytes([number << 3 | _DELIMITED, *(digit | 0x80 for digit in digits[:-1]), digits[-1]])
