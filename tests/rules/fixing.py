"""The check that every fix must pass."""

from pathlib import Path

import protolint
from protolint.source import Source, decode, encode
from protolint.syntax.edits import apply_edits, compatible
from protolint.syntax.parser import parse

MOST_ROUNDS = 10


def assert_fixes_converge(path, **options):
    """Apply all fixes, unsafe ones too, until none is left. Syntax errors must not increase."""
    file = Path(path)
    text = decode(file.read_bytes())
    syntax_errors = len(parse(Source(file.name, text)).findings)
    for _ in range(MOST_ROUNDS):
        found = [each for each in protolint.check(file, **options) if Path(each.path) == file]
        fixes = compatible(each.fix for each in found if each.fix)
        if not fixes:
            assert len(parse(Source(file.name, text)).findings) <= syntax_errors, text
            return text
        text = apply_edits(text, [edit for fix in fixes for edit in fix.edits])
        file.write_bytes(encode(text))
    raise AssertionError(f"the fixes do not converge:\n{text}")
