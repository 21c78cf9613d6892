"""Reading `name ( ... )` as the block that was meant."""

import re

from protolint.findings import Edit, Finding, Fix
from protolint.source import Source, Span
from protolint.syntax.grammar import terminal

# A field or a comment follows, unlike in `kernel_size: (3, 3)`.
_OPENS_FIELDS = r"\((?=\s*+(?:#|[A-Za-z_]\w*+\s*+[:{<(]))"


def to_braces(text: str, source: Source, findings: list[Finding]) -> str:
    """The text with each such block reported and put in braces. Offsets stay as they are."""
    if "(" not in text or not re.search(_OPENS_FIELDS, text):
        return text
    characters = list(text)
    for start, end in _blocks(text):
        braces = (Edit(start, start + 1, "{"), Edit(end, end + 1, "}"))
        fix = Fix("Use braces", braces, safe=True)
        message = "a block is written in `{ }`, not in `( )`"
        findings.append(Finding(message, Span(source, start, start + 1), "invalid-syntax", fix=fix))
        characters[start], characters[end] = "{}"
    return "".join(characters)


def _blocks(text: str) -> list[tuple[int, int]]:
    """Each `(` that opens a block, with the `)` or `}` that closes it."""
    skipped = f"{terminal('STRING')}|{terminal('COMMENT')}|(?://|[\"']).*"
    pattern = rf"{skipped}|\b\w++\s*+(?::\s*+)?(?P<block>{_OPENS_FIELDS})|(?P<bracket>[(){{}}])"
    blocks = []
    opened: list[re.Match[str]] = []
    for match in re.finditer(pattern, text):
        if match["block"] or match["bracket"] in ("(", "{"):
            opened.append(match)
        elif match["bracket"] and opened:
            if opened[-1]["block"]:
                blocks.append((opened.pop().start("block"), match.start()))
            elif opened[-1][0] + match[0] != "{)":  # Such a `)` is a stray one.
                opened.pop()
    return blocks
