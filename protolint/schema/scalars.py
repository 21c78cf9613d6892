"""Reading a scalar's spelling as its field's type, exactly as Caffe's protobuf does."""

import re
from functools import lru_cache
from typing import Any

from protolint.schema.model import FieldType
from protolint.source import decode, encode

BOOLEANS = {"true": True, "True": True, "t": True, "false": False, "False": False, "f": False}
_INTEGER = re.compile(r"(-?)(?:0[xX]([0-9a-fA-F]+)|(0[0-7]*)|([1-9][0-9]*))")
_FLOAT = re.compile(
    r"(-?(?:(?:0|[1-9][0-9]*+)(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][+-]?[0-9]++)?)[fF]?"
    r"|(?i:(-?(?:inf|infinity|nan)))"
)
_SIMPLE_ESCAPES = dict(zip(b"abfnrtv\\?'\"", b"\a\b\f\n\r\t\v\\?'\"", strict=True))
_ESCAPE = (
    rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})"
    rb"|u([dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|[0-9a-fA-F]{4})"
    rb"|U(00[01][0-9a-fA-F]{5})|(.))"
)


class BadEscapeError(ValueError):
    """Its argument is the escape."""


@lru_cache(maxsize=4096)
def read_scalar(field: FieldType, text: str) -> Any:
    """The value, or ValueError (OverflowError if it is only out of range)."""
    kind = field.kind
    if kind == "string" or kind == "bytes":
        return read_string(text)
    if kind == "float" or kind == "double":
        return read_float(text)
    if kind == "bool":
        return BOOLEANS[text] if text in BOOLEANS else bool(_read_integer(text, range(2)))
    if field.enum is None:
        return _read_integer(text, integer_range(kind))
    if text in field.enum.values:
        return text
    number = _read_integer(text, integer_range("int32"))
    for name, known in field.enum.values.items():
        if known == number:
            return name
    raise ValueError(text)


def integer_range(kind: str) -> range:
    size = 1 << int(kind[-2:])
    return range(size) if kind.startswith(("uint", "fixed")) else range(-size // 2, size // 2)


def _read_integer(text: str, allowed: range) -> int:
    match = _INTEGER.fullmatch(text)
    if match is None:
        raise ValueError(text)
    sign, hexadecimal, octal, decimal = match.groups()
    if (sign and allowed.start == 0) or len(decimal or "") > 20:
        raise OverflowError(text)
    value = int(sign + (hexadecimal or octal or decimal), 16 if hexadecimal else 8 if octal else 10)
    if value not in allowed:
        raise OverflowError(text)
    return value


def read_float(text: str) -> float:
    match = _FLOAT.fullmatch(text)
    if match is None:
        raise ValueError(text)
    return float(match[1] or match[2])


def read_string(text: str) -> str:
    """The value of one or several adjacent string literals."""
    if not text.startswith(('"', "'")):
        raise ValueError(text)
    if "\\" not in text and text.count(text[0]) == 2 and text[-1] == text[0]:
        return text[1:-1]
    literals = re.finditer(rb"""(["'])((?:\\.|(?!\1).)*+)\1""", encode(text))
    return decode(b"".join(re.sub(_ESCAPE, _unescape, literal[2]) for literal in literals))


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, utf16, utf32, other = match.groups()
    if octal or hexadecimal:
        return bytes([int(octal or hexadecimal, 8 if octal else 16) & 0xFF])
    if utf16:
        units = bytes.fromhex(utf16.replace(b"\\u", b"").decode())
        return units.decode("utf-16-be", "surrogatepass").encode("utf-8", "surrogatepass")
    if utf32:
        code = int(utf32, 16)
        return chr(code).encode("utf-8", "surrogatepass") if code <= 0x10FFFF else match[0]
    if other[0] not in _SIMPLE_ESCAPES:
        raise BadEscapeError(decode(match[0]))
    return bytes([_SIMPLE_ESCAPES[other[0]]])
