"""Source to Tree. Parsing never raises: what is wrong is in the tree's findings."""

import re

from protolint.findings import Finding
from protolint.limits import MAX_FILE_BYTES, Findings, LimitError
from protolint.source import Source, Span
from protolint.syntax.grammar import terminal
from protolint.syntax.lexer import Lexer
from protolint.syntax.recovery import RecoveringParser
from protolint.syntax.tree import Block, Field, Tree
from protolint.wording import quoted

_PLACEHOLDER = (
    r"\$\{[^{}\n]{0,200}\}|\$\([^()\n]{0,200}\)|\$\w+\$?|\{\{[^{}\n:]{1,200}\}\}|\{%|<%"
    r"|%\(\w+\)[sdf]|%\w+%|%[sdfi]\b|@\w+@?|(?<=:)[ \t]*+(?:<\w+>|\{\w+\}|\{\w*:[\w.]*[dfs]\})"
)


def parse(source: Source) -> Tree:
    root = Block("", [], 0, 0, len(source.text))
    findings = Findings()
    try:
        if len(source.text) > MAX_FILE_BYTES:
            message = f"the file is larger than {MAX_FILE_BYTES // 2**20} MB"
            raise LimitError(message, Span(source, 0, 0))
        if refusal := _not_prototxt(source):
            return Tree(source, root, [], [refusal])
        if conflict := _merge_conflict(source):
            return Tree(source, root, [], [conflict])
        lexer = Lexer(source, findings)
        root.fields = _read_fields(lexer)
    except LimitError as error:
        return Tree(source, root, [], [error.finding])
    return Tree(source, root, lexer.comments, _without_echoes(findings, source))


def _read_fields(lexer: Lexer) -> list[Field]:
    tokens = lexer.tokens
    if not lexer.balanced:
        from protolint.syntax.brackets import rebalance  # Most files never need it.

        tokens = rebalance(tokens, lexer.source, lexer.findings)
    return RecoveringParser(lexer.source, lexer.findings).parse(tokens)


def is_web_page(text: str) -> bool:
    return bool(re.match(r"\s*<(?:!doctype html|html)", text, re.IGNORECASE))


def _not_prototxt(source: Source) -> Finding | None:
    text = source.text
    if is_web_page(text):
        help = "download the raw file instead of the page that shows it"
        return Finding("the file is an HTML page", Span(source, 0, 0), "not-text", help=help)
    if "\0" not in text:
        return None
    if text.startswith(("\udcff\udcfe", "\udcfe\udcff")) or text.count("\0") * 3 > len(text):
        message = "the file is saved as UTF-16 or UTF-32, which Caffe cannot read"
        return Finding(message, Span(source, 0, 0), "not-text", help="save it as UTF-8")
    start = text.index("\0")
    message = "the file holds a NUL byte, so it is binary or damaged"
    return Finding(message, Span(source, start, start + 1), "not-text")


def _merge_conflict(source: Source) -> Finding | None:
    marker = "<<<<<<<" in source.text and re.search("^<{7}", source.text, re.MULTILINE)
    if not marker:
        return None
    help = "keep one side of each conflict, and remove the marker lines"
    span = Span(source, *marker.span())
    return Finding("the file has an unresolved merge conflict", span, "merge-conflict", help=help)


def _without_echoes(findings: list[Finding], source: Source) -> list[Finding]:
    """Drop the findings that only follow from a template's placeholders or a lost quote."""
    if not any(found.fix is None or not found.fix.safe for found in findings):
        return sorted(findings, key=lambda found: found.span.start)
    pattern = f"{terminal('STRING')}|{terminal('COMMENT')}|(?://|[\"']).*|({_PLACEHOLDER})"
    lines = map(source.line_span, sorted({found.span.line for found in findings}))
    find = re.compile(pattern).finditer
    for match in (match for line in lines for match in find(source.text, line.start, line.end)):
        if placeholder := (match[1] or "").lstrip():
            message = f"{quoted(placeholder)} is a template's placeholder, which Caffe cannot read"
            span = Span(source, match.end() - len(placeholder), match.end())
            return [Finding(message, span, "template-placeholder")]
    lost_quotes = {found.span.line for found in findings if found.rule == "unterminated-string"}
    kept = (
        found
        for found in findings
        if found.rule not in ("invalid-syntax", "missing-colon")
        or found.span.line not in lost_quotes
    )
    return sorted(kept, key=lambda found: found.span.start)
