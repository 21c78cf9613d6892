"""Protobuf's wire format, walked without copying.

A parser would copy every weight, and would reject a fork's file where the fork gives one of
BVLC's field numbers another type.
"""

from collections.abc import Iterator

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
_FIXED_SIZES = {FIXED64: 8, FIXED32: 4}


class WireError(Exception):
    """The bytes are not a protobuf message."""


class TruncatedError(WireError):
    """The bytes end inside a field."""

    def __init__(self, missing: int) -> None:
        super().__init__(f"at least {missing:,} more bytes should follow")


def fields(message: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """Each field's number, wire type and payload."""
    position = 0
    while position < len(message):
        key, start = _varint(message, position)
        number, wire_type = key >> 3, key & 7
        if number == 0 or wire_type not in (VARINT, DELIMITED, *_FIXED_SIZES):
            raise WireError("a field has an impossible tag")
        if wire_type == VARINT:
            position = _varint(message, start)[1]
        elif wire_type == DELIMITED:
            size, start = _varint(message, start)
            position = start + size
        else:
            position = start + _FIXED_SIZES[wire_type]
        if position > len(message):
            raise TruncatedError(position - len(message))
        yield number, wire_type, message[start:position]


def integers(payload: memoryview) -> Iterator[int]:
    """The one value of a varint field, or all those of a packed one."""
    position = 0
    while position < len(payload):
        value, position = _varint(payload, position)
        yield value


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    if position + 10 > len(data):
        raise TruncatedError(1)
    raise WireError("a number never ends")
