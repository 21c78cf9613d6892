"""Feeding Lark past syntax errors. Recovery adds or skips tokens, but never skips a brace."""

import re
from typing import Any

from lark import UnexpectedToken

from protolint.findings import Edit, Finding, Fix
from protolint.limits import MAX_FINDINGS, LimitError
from protolint.source import Source, Span
from protolint.syntax.grammar import Token, lark_parser
from protolint.syntax.tree import Field, Scalar
from protolint.wording import quoted

_VALUES = ("STRING", "NUMBER", "NAME", "WORD", "MINUS")
_COMMENT_MARKS = ("%", "!", "--", '"""', "'''")
_STRUCTURE = ("PLAIN_FIELDS", "BLOCK_START", "OPEN", "CLOSE", "$END")


class RecoveringParser:
    """Takes tokens whose braces pair up."""

    def __init__(self, source: Source, findings: list[Finding]) -> None:
        self.source = source
        self.findings = findings
        self.parser: Any = lark_parser().parse_interactive().parser_state
        self.previous = Token("", "", 0, 0)
        self.in_list = [False]  # For each open bracket, whether it is a list's.
        self.skipped_line = 0  # Whatever else is odd on this line goes unreported.
        self.after_name = False  # Whether the token last refused came after a field's name.
        self.fields: list[Field] = []
        self.before_previous = self.previous
        self.refusals = 0

    def parse(self, tokens: list[Token]) -> list[Field]:
        end = len(self.source.text)
        for token in [*tokens, Token("$END", "", end, end)]:
            if self.previous.type == "MISSING" and self._is_stray(token):
                continue
            while not self._feed(token) and self._recover(token):
                pass
        return self.fields

    def _is_stray(self, token: Token) -> bool:
        """Whether it is more of a line that has already been given up on."""
        is_loose = token.type not in _STRUCTURE and not self.in_list[-1]
        return is_loose and self._line(token) == self.skipped_line

    def _feed(self, token: Token) -> bool:
        kind = token.type
        try:
            self.fields = self.parser.feed_token(token, kind == "$END")
        except UnexpectedToken as error:
            self.after_name = "_COLON" in error.expected
            return False
        self.before_previous, self.previous = self.previous, token
        if kind in {"BLOCK_START", "OPEN", "LIST_OPEN"}:
            self.in_list.append(kind == "LIST_OPEN")
        elif kind in {"CLOSE", "LIST_CLOSE"}:
            self.in_list.pop()
        elif kind == "WORD":
            self._report(f"{quoted(token.value)} is not a value", token, _advice(token.value))
        return True

    def _insert(self, *kinds: str) -> None:
        for kind in kinds:
            self._feed(Token(kind, "", self.previous.end, self.previous.end))

    def _recover(self, token: Token) -> bool:
        """Report the token that was refused. True to try it again, False to skip it."""
        previous = self.previous
        self.refusals += 1
        if self.refusals > 2 * MAX_FINDINGS:
            message = f"more than {2 * MAX_FINDINGS:,} words of the file are out of place"
            raise LimitError(message, self._span(token))
        if self.after_name:
            return self._recover_after_name(token)
        if previous.type in ("_COLON", "MINUS"):
            if token.type in ("EQUALS", "_COLON"):
                return self._skip(token)
            name = self.before_previous
            owner = f" for {quoted(name.value)}" if name.type == "NAME" else ""
            help = f"write one after `{previous.value}`"
            self._report(f"a value is missing{owner}", previous, help)
            self._insert("MISSING")
            return True
        if self.in_list[-1]:
            return self._recover_in_list(token)
        if token.type == "OPEN":
            help = "write its name before the bracket"
            if self.source.text.startswith("<!--", token.start):
                help = "only `#` starts a comment"
            elif len(self.in_list) == 1:
                help += ", such as `layer`"
            self._report("this block has no field name", token, help)
            self._feed(Token("NAME", "", token.start, token.start))
            return True
        run = self.before_previous if previous.type == "_COMMA" else previous
        is_value = re.match(r"""-?[\d.]|["'][^"']""", self.source.text[token.start : token.end + 1])
        if run.type == "PLAIN_FIELDS" and is_value:
            return self._skip_second_value(run.value[-1], token)
        return self._skip(token)

    def _skip_second_value(self, field: Scalar, token: Token) -> bool:
        """`0,01`, `10,000` or `1, 3, 8, 8`. The first part is no value to reason from."""
        if self._line(token) != self.source.position(field.end)[0] or not field.text:
            return self._skip(token)
        written = self.source.text[field.value_start : token.end]
        help = f"for several values, repeat the field or write a list: `{field.name}: [a, b]`"
        if re.fullmatch(r"-?\d+,\d[\w-]*", written):
            help = f"a number has no `,`: use `.` for decimals, and nothing for thousands; {help}"
        message = f"{quoted(field.name)} is followed by more than one value: {quoted(written)}"
        self._report(message, token, help)
        field.text = ""
        return False

    def _recover_after_name(self, token: Token) -> bool:
        name = self.previous
        if token.type == "EQUALS":
            fix = Fix("Use a colon", (Edit(token.start, token.end, ":"),), safe=True)
            message = f"{quoted(name.value)} is set with `:`, not `=`"
            self.findings.append(Finding(message, self._span(token), "missing-colon", fix=fix))
            self._feed(Token("_COLON", ":", token.start, token.end))
            return False
        is_value = token.type in ("STRING", "NUMBER", "MINUS") or (
            token.type == "NAME" and re.fullmatch(r"[A-Z_\d]+|true|false", token.value)
        )
        if is_value and self._line(token) == self._line(name) != self.skipped_line:
            stands_alone = self.source.text[name.start - 1 : name.start] not in ('"', "'")
            fix = Fix("Add the colon", (Edit(name.end, name.end, ":"),), safe=stands_alone)
            message = f"a colon is missing after {quoted(name.value)}"
            self.findings.append(Finding(message, self._span(name), "missing-colon", fix=fix))
            self._insert("_COLON")
        else:
            help = "a field is `name: value` or `name { ... }`, and a comment starts with `#`"
            if self.source.text.startswith("(", token.start):
                help = "a block is written in `{ }`, not in `( )`"
            self._report(f"{quoted(name.value)} is not followed by `:` or `{{`", name, help)
            self._insert("_COLON", "MISSING")
        return token.type in _STRUCTURE or self._line(token) != self.skipped_line

    def _recover_in_list(self, token: Token) -> bool:
        previous = self.previous
        after_item = previous.type not in ("_COMMA", "LIST_OPEN")
        if token.type == "LIST_CLOSE":
            fix = Fix("Remove the comma", (Edit(previous.start, previous.end, ""),), safe=True)
            message = "a list may not end in a comma"
            self.findings.append(Finding(message, self._span(previous), "invalid-syntax", fix=fix))
            self._insert("MISSING")
        elif after_item and token.type in (*_VALUES, "OPEN"):
            self._report("a comma is missing before this item", token, "separate items with `,`")
            self._insert("_COMMA")
        elif token.type in _STRUCTURE:
            self._report("this list is never closed", previous, "add `]`")
            if previous.type == "_COMMA":
                self._insert("MISSING")
            self._insert("LIST_CLOSE")
        else:
            return self._skip(token)
        return True

    def _skip(self, token: Token) -> bool:
        text = self._span(token).text
        is_comment = self.source.text.startswith(_COMMENT_MARKS, token.start)
        help = "only `#` starts a comment" if is_comment else _advice(text)
        self._report(f"unexpected {quoted(text)}", token, help)
        return False

    def _report(self, message: str, token: Token, help: str | None) -> None:
        line = self._line(token)
        if line != self.skipped_line:
            self.findings.append(Finding(message, self._span(token), "invalid-syntax", help=help))
        self.skipped_line = line

    def _line(self, token: Token) -> int:
        return self.source.position(token.start)[0]

    def _span(self, token: Token) -> Span:
        return Span(self.source, token.start, token.end)


def _advice(text: str) -> str | None:
    if odd := re.search("[^ -~]", text):
        code = ord(odd[0])
        what = f"the byte 0x{code - 0xDC00:02X}" if 0xDC80 <= code <= 0xDCFF else f"U+{code:04X}"
        return f"{what} may stand only in a string or after `#`"
    if text in (",", ";"):
        return "one `,` or `;` may follow a field; several values go in a list: `[1, 2]`"
    if re.fullmatch(r"[\d.eE()]*[-+*/^][-+*/^\d.eE()]*", text):
        return "values are not evaluated; write the number itself"
    return None
