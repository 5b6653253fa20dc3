"""Takes the large tensors out of a serialised model, so that protobuf never copies them.

A message is a run of fields. Each starts with a varint that holds its number and its kind, and one
that is bytes or a message goes on with its length. Only large messages are opened here.
"""

from collections.abc import Callable
from typing import IO, Any, TypeAlias

import onnx
from google.protobuf.message import DecodeError

from twinvm.base.shelf import SMALLEST

Taker: TypeAlias = Callable[[int, int], onnx.TensorProto]
"""Given the offset and size of a tensor's `raw_data`, the fields to put in its place."""

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_LONGEST_VARINT = 10
_DEEPEST = 32
_RAW_DATA = onnx.TensorProto.DESCRIPTOR.fields_by_name["raw_data"]


def without_large_data(file: IO[bytes], take: Taker) -> bytes:
    """The model in `file`, with what `take` gives for each large `raw_data`."""

    def message(descriptor: Any, start: int, end: int, depth: int) -> bytes:
        pieces: list[bytes] = []
        copied = at = start
        while at < end:
            file.seek(at)
            key, size = _heading(file)
            body = file.tell()
            field = descriptor.fields_by_number.get(key >> 3) if size >= SMALLEST else None
            if body + size > end:
                raise DecodeError
            if field == _RAW_DATA:
                pieces += _between(file, copied, at), take(body, size).SerializeToString()
                copied = body + size
            elif field and field.message_type and depth < _DEEPEST:
                inner = message(field.message_type, body, body + size, depth + 1)
                pieces += _between(file, copied, at), _encoded(key), _encoded(len(inner)), inner
                copied = body + size
            at = body + size
        return b"".join([*pieces, _between(file, copied, end)])

    return message(onnx.ModelProto.DESCRIPTOR, 0, file.seek(0, 2), 0)


def _heading(file: IO[bytes]) -> tuple[int, int]:
    """A field's key, and how many of its bytes are still to come."""
    key = _varint(file)
    if (kind := key & 7) in _FIXED_SIZES:
        return key, _FIXED_SIZES[kind]
    if kind not in (_VARINT, _DELIMITED):
        raise DecodeError
    value = _varint(file)
    return key, value if kind == _DELIMITED else 0


def _varint(file: IO[bytes]) -> int:
    value = 0
    for position in range(_LONGEST_VARINT):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << 7 * position
        if byte[0] < 0x80:
            return value
    raise DecodeError


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)


def _between(file: IO[bytes], start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)
