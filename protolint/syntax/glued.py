"""Parting a value from the next field's name, where copying lost the line break between them."""

import re
from functools import cache

from protolint.schema.dialects import load_schema

_NUMBER = re.compile(r"-?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?(?=[a-z]\w*\Z)")
_CONSTANT = re.compile(r"(?:[A-Z][A-Z\d_]++|[Tt]rue|[Ff]alse)(?=[a-z]\w*\Z)")
_LONGEST_NAME = 40


def value_length(word: str) -> int:
    """How much of a word such as `20kernel_size` or `maxstride` is a value; 0 if none is."""
    if number := _NUMBER.match(word):
        return number.end()
    names = _field_names()
    if word in names or not word.isidentifier():
        return 0
    for length in range(max(2, len(word) - _LONGEST_NAME), len(word)):
        if word[length:] in names and word[length - 1] != "_":
            return length
    constant = _CONSTANT.match(word)
    return constant.end() if constant else 0


@cache
def _field_names() -> set[str]:
    return {name for message in load_schema().messages.values() for name in message.fields}
