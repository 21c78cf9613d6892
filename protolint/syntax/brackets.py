"""Finding where a bracket is missing or spare, so that one slip is reported once, at its place."""

import re
from itertools import pairwise

from protolint.findings import Edit, Finding, Fix, Label
from protolint.source import Source, Span
from protolint.syntax.grammar import Token
from protolint.wording import quoted

_OPENERS = ("BLOCK_START", "OPEN")
_INDENT = re.compile(r"[ \t]*")


def rebalance(tokens: list[Token], source: Source, findings: list[Finding]) -> list[Token]:
    """Tokens whose brackets pair up. A layer is mended on its own, going by its indentation."""
    names = {token.value for token in tokens if token.type == "BLOCK_START"}
    anchor = "layers" if "layers" in names else "layer"
    inline_net = any(name.endswith("net_param") for name in names)
    cuts = [
        index
        for index, token in enumerate(tokens)
        if token.type == "BLOCK_START" and token.value == anchor and not inline_net
    ]
    mender = _Mender(source, findings, by_layer=not inline_net)
    for start, end in pairwise([0, *cuts, len(tokens)]):
        mender.mend(tokens[start:end])
    return mender.mended


def _one_field_each(token: Token) -> list[Token]:
    if token.type != "PLAIN_FIELDS":
        return [token]
    return [Token(token.type, [field], field.start, field.end) for field in token.value]


def _starts_layer(token: Token) -> bool:
    return token.type == "PLAIN_FIELDS" and token.value[0].name == "name"


class _Mender:
    def __init__(self, source: Source, findings: list[Finding], *, by_layer: bool) -> None:
        self.source = source
        self.by_layer = by_layer  # Over a whole net, some odd indentation is likely to mislead.
        self.findings = findings
        self.mended: list[Token] = []
        self.open: list[Token] = []
        self.indented: set[Token] = set()  # Open blocks whose content is indented past them.
        self.indents: dict[int, str] = {}
        self.in_closed_run: set[Token] = set()

    def mend(self, tokens: list[Token]) -> None:
        if self._pairs_up(tokens):
            self.mended += tokens
            return
        tokens = [single for token in tokens for single in _one_field_each(token)]
        unclosed = sum((token.type in _OPENERS) - (token.type == "CLOSE") for token in tokens)
        # A name without its `{` is a surer cause than any indentation.
        is_unexplained = unclosed < 0 and self.by_layer and all(t.type != "NAME" for t in tokens)
        self.in_closed_run = self._closed_by_indentation(tokens) if is_unexplained else set()
        for token, following in zip(tokens, [*tokens[1:], None], strict=False):
            while unclosed > 0 and self._is_outside_block(token):
                self._close_block()
                unclosed -= 1
            if unclosed > 0 and following and self._is_doubled(token, following):
                edit = Edit(token.start, following.start, "")
                self._report(
                    f"the {quoted(token.value)} block is opened twice",
                    token,
                    edit,
                    "remove one of the two",
                )
                unclosed -= 1
                continue
            if unclosed < 0 and self._lacks_heading(token):
                self._open_nameless_block(token)
                unclosed += 1
            if token.type == "CLOSE":
                if not self.open or (unclosed < 0 and self._closes_too_early(token, following)):
                    self._drop(token)
                    unclosed += 1
                    continue
                self._check_pair(self.open.pop(), token)
            self.mended.append(token)
            if token.type in _OPENERS:
                self.open.append(token)
            elif unclosed < 0 and self._lacks_opener(token, following):
                self._open_block(token)
                unclosed += 1
        while self.open:
            self._close_block()

    def _pairs_up(self, tokens: list[Token]) -> bool:
        awaited = []
        for token in tokens:
            if token.type in _OPENERS:
                awaited.append(self._closer(token))
            elif token.type == "CLOSE" and (not awaited or awaited.pop() != token.value):
                return False
        return not awaited

    def _closed_by_indentation(self, tokens: list[Token]) -> set[Token]:
        """Each token that is indented past the one before, up to a `}` that is back in line."""
        found = set()
        starts: list[tuple[Token, int]] = []
        for before, token in pairwise(tokens):
            width, earlier = len(self._indent(token)), len(self._indent(before))
            while starts and width <= starts[-1][1]:
                first, margin = starts.pop()
                if token.type == "CLOSE" and width == margin:
                    found.add(first)
            if width > earlier:
                starts.append((token, earlier))
        return found

    def _indent(self, token: Token) -> str:
        line = self.source.position(token.start)[0]
        if line not in self.indents:
            match = _INDENT.match(self.source.text, self.source.line_starts[line - 1])
            self.indents[line] = match[0] if match else ""
        return self.indents[line]

    def _depth_past_block(self, token: Token) -> int | None:
        """How much deeper than the open block a token is indented, if it starts its line."""
        indent = self._indent(token)
        if self.source.position(token.start)[1] != len(indent) + 1:
            return None
        return len(indent.expandtabs(4)) - len(self._indent(self.open[-1]).expandtabs(4))

    def _is_outside_block(self, token: Token) -> bool:
        depth = self._depth_past_block(token) if self.open else None
        if depth is None:
            return False
        if depth > 0:
            self.indented.add(self.open[-1])
            return False
        if token.type == "CLOSE":
            return depth < 0
        return self.open[-1] in self.indented or (depth == 0 and len(self.open) > 1)

    def _is_doubled(self, token: Token, following: Token) -> bool:
        """Of a block that may be repeated, the first might be an empty one without its `}`."""
        is_same = token.type == following.type == "BLOCK_START" and token.value == following.value
        is_adjacent = not self.source.text[token.end : following.start].strip()
        return is_same and is_adjacent and token.value.endswith(("_param", "_filler"))

    def _closes_too_early(self, token: Token, following: Token | None) -> bool:
        if following is None:
            return False
        depth, next_depth = self._depth_past_block(token), self._depth_past_block(following)
        if len(self.open) > 1:
            if depth == 0 or next_depth is None or not self.by_layer:
                return False
            return next_depth >= 0 if following.type == "CLOSE" else next_depth > 0
        if (depth or 0) > 0:
            return True
        return following.type != "CLOSE" and next_depth != 0 and not _starts_layer(following)

    def _lacks_heading(self, token: Token) -> bool:
        """Whether a field is indented as the first of a block, with no block opened for it."""
        if token.type not in ("PLAIN_FIELDS", "BLOCK_START") or not self.mended:
            return False
        last = self.mended[-1]
        if last.type not in ("PLAIN_FIELDS", "CLOSE"):
            return False
        if self.open and self._indent(last) == self._indent(self.open[-1]):
            return False  # It may go on from a line that holds the opening bracket.
        indent, before = self._indent(token), self._indent(last)
        return indent != before and indent.startswith(before) and token in self.in_closed_run

    def _lacks_opener(self, token: Token, following: Token | None) -> bool:
        heading = token.type == "NAME" and (
            len(self.mended) < 2 or self.mended[-2].type != "_COLON"
        )
        starts_field = following is not None and following.type in ("PLAIN_FIELDS", "BLOCK_START")
        return starts_field and (heading or token.type == "_COLON")

    def _closer(self, opener: Token) -> str:
        return ">" if self.source.text[opener.end - 1] == "<" else "}"

    def _report(self, message: str, token: Token, edit: Edit, help: str, *labels: Label) -> None:
        span = Span(self.source, token.start, token.end)
        fix = Fix(help.capitalize(), (edit,), safe=False)
        self.findings.append(
            Finding(message, span, "unbalanced-brackets", help=help, fix=fix, related=labels)
        )

    def _close_block(self) -> None:
        opener, last = self.open.pop(), self.mended[-1]
        closer = self._closer(opener)
        line = self.source.position(last.end)[0]
        name = f"{quoted(opener.value)} " if opener.value else ""
        self._report(
            f"this {name}block is never closed: a `{closer}` is missing",
            opener,
            Edit(last.end, last.end, f" {closer}"),
            f"add `{closer}` after line {line}",
            Label(Span(self.source, last.end - 1, last.end), "it seems to end here"),
        )
        self.mended.append(Token("CLOSE", closer, last.end, last.end))

    def _open_block(self, name: Token) -> None:
        self._report("a `{` is missing", name, Edit(name.end, name.end, " {"), "add `{` here")
        self.open.append(Token("OPEN", "", name.end, name.end))
        self.mended.append(self.open[-1])

    def _open_nameless_block(self, first: Token) -> None:
        message = "these fields end in a `}`, but the line that opens their block is missing"
        help = "add the block's name and its `{` above this line, or remove that `}`"
        span = Span(self.source, first.start, first.end)
        self.findings.append(Finding(message, span, "unbalanced-brackets", help=help))
        start = self.mended[-1].end  # On the line before, whose indentation it should have.
        self.open.append(Token("BLOCK_START", "", start, start))
        self.mended.append(self.open[-1])

    def _drop(self, closer: Token) -> None:
        edit = Edit(closer.start, closer.end, "")
        self._report(f"there is one `{closer.value}` too many", closer, edit, "remove it")

    def _check_pair(self, opener: Token, closer: Token) -> None:
        wanted = self._closer(opener)
        if closer.value != wanted:
            self._report(
                f"this block must be closed by `{wanted}`, not `{closer.value}`",
                closer,
                Edit(closer.start, closer.end, wanted),
                f"write `{wanted}`",
                Label(Span(self.source, opener.start, opener.end), "opened here"),
            )
