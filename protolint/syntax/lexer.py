"""Text to tokens, in one regular expression made of the grammar's terminals."""

import re
from functools import cache
from itertools import count

from protolint.findings import Edit, Finding, Fix
from protolint.limits import MAX_NESTING, MAX_TOKENS, LimitError
from protolint.source import Source, Span
from protolint.syntax.glued import value_length
from protolint.syntax.grammar import Token, terminal
from protolint.syntax.parentheses import to_braces
from protolint.syntax.pasted import to_ascii
from protolint.syntax.tree import Scalar
from protolint.wording import quoted

_PUNCTUATION = ("OPEN", "CLOSE", "LIST_OPEN", "LIST_CLOSE", "_COLON", "_COMMA", "_SEMICOLON")
_WORD_CHARACTER = r"""(?:[^\s{}<>\[\],;:=#"'/]|/(?![/*]))"""
_CLOSERS = {"{": "}", "<": ">"}


@cache
def _token_pattern() -> re.Pattern[str]:
    name, number, string, comment = map(terminal, ("NAME", "NUMBER", "STRING", "COMMENT"))
    ended = f"(?!{_WORD_CHARACTER})"
    plain_value = (
        rf"""{string}(?!(?:\s++|{comment})*+["'])"""
        rf"|(?:-?{number}|{name}){ended}(?![ \t]*+[:{{<])"
    )
    alternatives = (
        rf"(?P<name>{name})(?:[ \t]*+:[ \t]*+(?P<plain>{plain_value})"
        rf"|\s*+:?\s*+(?P<BLOCK_START>{terminal('OPEN')})"
        rf"|[ \t]*+:[ \t]*+(?P<glued>[-+.\w]++)(?=[ \t]*+[:{{<])"
        rf"|{ended})",
        *(f"(?P<{kind}>{terminal(kind)})" for kind in _PUNCTUATION),
        f"(?P<comment>{comment})",
        f"(?P<STRING>{string})",
        f"(?P<NUMBER>{number}){ended}",
        f"(?P<MINUS>{terminal('MINUS')})",
        r"(?P<foreign_comment>//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z))",
        # Up to a bracket; but past any escaped quote, or each would start another failing scan.
        r"""(?P<unterminated>["'](?:.*\\["'])?[^\r\n{}<>#]*+)""",
        "(?P<EQUALS>=)",
        f"(?P<WORD>{_WORD_CHARACTER}++)",
        r"(?P<end>\Z)",
    )
    return re.compile(rf"\s*+(?:{'|'.join(alternatives)})", re.ASCII)


class Lexer:
    """Reads all of a source at once. What is wrong but has a clear meaning is read as meant."""

    def __init__(self, source: Source, findings: list[Finding]) -> None:
        self.source = source
        self.findings = findings
        self.tokens: list[Token] = []
        self.comments: list[tuple[int, int]] = []
        self.balanced = True  # Every closing bracket has an opening one of its kind, and back.
        self._text = to_braces(to_ascii(source, findings), source, findings)
        self._awaited: list[str] = []
        self._numbers = count()
        position: int | None = 0
        while position is not None:
            position = self._read_from(position)
        self.balanced &= not self._awaited

    def _read_from(self, position: int) -> int | None:
        """Read to the end, or return the place inside a match at which to go on."""
        text, add, awaited = self._text, self.tokens.append, self._awaited
        run: list[Scalar] | None = None
        matches = _token_pattern().finditer(text, position)
        for match, number in zip(matches, self._numbers, strict=False):
            kind = match.lastgroup or ""
            start, end = match.span(kind)
            if number > MAX_TOKENS:
                message = f"the file has more than {MAX_TOKENS:,} fields, values and brackets"
                raise LimitError(message, Span(self.source, start, end))
            if kind == "plain":
                field = Scalar(match[1], text[start:end], match.start(1), start, end)
                if run is None:
                    run = [field]
                    add(Token("PLAIN_FIELDS", run, field.start, end))
                else:
                    run.append(field)
                    self.tokens[-1].end = end
                continue
            if kind == "comment":
                self._comment(start, text[start:end])
                continue
            run = None
            if kind == "BLOCK_START" or kind == "OPEN":
                add(Token(kind, match[1] or "", match.start(1) if match[1] else start, end))
                awaited.append(_CLOSERS[text[start]])
                if len(awaited) > MAX_NESTING:
                    message = f"blocks are nested more than {MAX_NESTING} deep"
                    raise LimitError(message, Span(self.source, start, end))
            elif kind == "CLOSE":
                add(Token(kind, text[start], start, end))
                if not awaited or awaited.pop() != text[start]:
                    self.balanced = False
            elif kind == "glued":
                return self._glued(match)
            elif kind == "foreign_comment":
                self._foreign_comment(Span(self.source, start, end))
            elif kind == "unterminated":
                self._unterminated(start, text[start:end].rstrip())
            elif kind != "end":
                add(Token("NAME" if kind == "name" else kind, text[start:end], start, end))
        return None

    def _comment(self, start: int, comment: str) -> None:
        comment = comment.rstrip("\r")
        self.comments.append((start, start + len(comment)))
        if "\r" in comment and re.search(r"\r[ \t]*+[^\s#]", comment):
            span = Span(self.source, start, start + len(comment))
            fix = Fix.replace(span, span.text.replace("\r", "\n"), "End lines with LF", safe=False)
            message = "this comment runs on through a lone carriage return and hides what follows"
            help = "only LF ends a comment; save the file with LF or CRLF line ends"
            first_line = span._replace(end=start + comment.index("\r"))
            self.findings.append(
                Finding(message, first_line, "comment-hides-text", help=help, fix=fix)
            )

    def _glued(self, match: re.Match[str]) -> int:
        """A value that is followed by `:` or `{` has the next field's name stuck to it."""
        word, start = match["glued"], match.start("glued")
        length = value_length(word)
        if not length:
            self.tokens.append(Token("NAME", match[1], *match.span(1)))
            return match.end(1)
        field = Scalar(match[1], word[:length], match.start(1), start, start + length)
        self.tokens.append(Token("PLAIN_FIELDS", [field], field.start, field.end))
        self.findings.append(
            Finding(
                f"the value {quoted(field.text)} runs into the field {quoted(word[length:])}",
                Span(self.source, start, match.end()),
                "run-together-fields",
                help="a line break was lost; put one, or a space, between them",
                fix=Fix("Separate the fields", (Edit(field.end, field.end, " "),), safe=True),
            )
        )
        return field.end

    def _foreign_comment(self, span: Span) -> None:
        marker = span._replace(end=span.start + 2)
        fix = None
        if marker.text == "//":
            fix = Fix.replace(marker, "#", "Start the comment with `#`", safe=True)
        elif span.text.endswith("*/"):
            ends_line = re.compile(r"[ \t]*+(?:\r?\n|\Z)").match(self.source.text, span.end)
            text = "#" + span.text[2:-2].rstrip(" ").replace("\n", "\n#")
            text += "" if ends_line else "\n"
            fix = Fix.replace(span, text, "Start each line with `#`", safe=True)
        message = f"`{marker.text}` does not start a comment; only `#` does"
        self.findings.append(Finding(message, marker, "foreign-comment", fix=fix))

    def _unterminated(self, start: int, text: str) -> None:
        span = Span(self.source, start, start + len(text))
        closed = text.rstrip("\\") + text[0]
        self.tokens.append(Token("STRING", closed, span.start, span.end))
        self.findings.append(
            Finding(
                "this string is never closed",
                span,
                "unterminated-string",
                help=f"a string ends on the line where it starts; add the closing {text[0]}",
                fix=Fix.replace(span, closed, "Close the string", safe=False),
            )
        )
