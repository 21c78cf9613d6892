import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lsprotocol.types import Position

from protolint.lsp.positions import LineIndex

CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


@pytest.mark.parametrize("encoding", CODECS)
@settings(derandomize=True, max_examples=100)
@given(st.text("a é卷😀\r\n\f\x85\u2028", max_size=20))
def test_positions_agree_with_encoding_the_line(encoding, text):
    codec, width = CODECS[encoding]
    index = LineIndex(text, encoding)
    for offset in range(len(text) + 1):
        if offset and text[offset - 1 : offset + 1] == "\r\n":
            continue
        lines = re.split("\r\n|\r|\n", text[:offset])
        expected = Position(len(lines) - 1, len(lines[-1].encode(codec)) // width)
        assert index.position(offset) == expected
        assert index.offset(expected) == offset


def test_positions_outside_the_text_are_clamped():
    index = LineIndex("ab\r\n😀c")
    assert index.offset(Position(0, 99)) == 2
    assert index.offset(Position(1, 1)) == 4
    assert index.offset(Position(1, 99)) == 6
    assert index.offset(Position(7, 0)) == 6
