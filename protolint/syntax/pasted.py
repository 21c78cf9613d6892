"""Undoing what web pages and word processors do to text: curly quotes, odd spaces and the like."""

import re
import unicodedata

from protolint.findings import Edit, Finding, Fix
from protolint.source import Source, Span
from protolint.syntax.grammar import terminal

_DOUBLE = "“”„‟″＂«»"
_SINGLE = "‘’‚‛′＇"
_SPACES = "\u0085\u00a0\u1680\u2000-\u200f\u2028\u2029\u202f\u205f\u2060\u3000\ufeff"
_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212"
_TO_ASCII = {
    **{code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
    **dict.fromkeys(map(ord, _DASHES), "-"),
}


def to_ascii(source: Source, findings: list[Finding]) -> str:
    """The text with each look-alike reported and replaced. Offsets stay as they are."""
    if source.text.isascii():
        return source.text
    double, single = _curly_string('"', _DOUBLE), _curly_string("'", _SINGLE)
    pattern = (
        # Brackets or a field after the `”` show that `"a” top: "b"` holds two strings, not one.
        rf'(?P<half>"[^"{_DOUBLE}\n]*+”(?=[\s,;}}>]*+\w++\s*+[:：{{<]|\s*+,\s*+["“]\w))'
        rf"|{terminal('STRING')}|(?:#|//)[^\n]*+"
        rf"|(?P<comment>＃[^\n]*+)"
        rf"|(?P<double>{double})|(?P<single>{single})"
        rf"|[\"'][^\n]*+"
        rf"|(?P<bom>\A\ufeff)"
        rf"|(?P<space>[{_SPACES}](?:[ \t]*+[{_SPACES}])*+)"
        rf"|(?P<wide>[\uff01\uff04-\uff06\uff08-\uff5e{_DASHES}]++)"
    )

    def replace(match: re.Match[str]) -> str:
        if match.lastgroup is None:
            return match[0]
        plain, finding = _explain(match.lastgroup, Span(source, *match.span()))
        findings.append(finding)
        return plain

    return re.sub(pattern, replace, source.text)


def _curly_string(straight: str, curly: str) -> str:
    """A pattern for a string with at least one curly quote."""
    content = rf"[^{straight}{curly}\n]*+"
    return f"[{curly}]{content}[{straight}{curly}]|{straight}{content}[{curly}]"


def _explain(kind: str, span: Span) -> tuple[str, Finding]:
    text = span.text
    if kind == "bom":
        fix = Fix.replace(span, "", "Remove the BOM", safe=True)
        message = "the file starts with a byte-order mark (BOM), which Caffe rejects"
        help = "save it as UTF-8 without a BOM"
        return " ", Finding(message, span, "byte-order-mark", help=help, fix=fix)
    if kind in ("half", "double", "single"):
        quote = "'" if kind == "single" else '"'
        edits = (Edit(span.start, span.start + 1, quote), Edit(span.end - 1, span.end, quote))
        fix = Fix("Use straight quotes", edits, safe=True)
        plain = quote + text[1:-1] + quote
        message = "curly quotes do not make a string"
        help = f"use straight quotes: {quote}...{quote}"
        return plain, Finding(message, span, "curly-quotes", help=help, fix=fix)
    if kind == "space":
        plain = re.sub(f"[{_SPACES}]", " ", text)
        message = f"{_character(text[0])} is not white space to Caffe"
        fix = Fix.replace(span, plain, "Use ordinary spaces", safe=True)
        return plain, Finding(message, span, "odd-space", help="use an ordinary space", fix=fix)
    if kind == "comment":
        span = span._replace(end=span.start + 1)
    plain = span.text.translate(_TO_ASCII)
    message = f"{_character(text[0])} only looks like `{plain[0]}`"
    fix = Fix.replace(span, plain, "Use the ASCII character", safe=True)
    finding = Finding(message, span, "look-alike-character", help=f"type `{plain}`", fix=fix)
    return plain + text[len(plain) :], finding


def _character(character: str) -> str:
    return f"U+{ord(character):04X} ({unicodedata.name(character, 'control character').lower()})"
