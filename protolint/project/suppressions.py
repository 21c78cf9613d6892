"""Reading and writing `# protolint: ignore[rule]` and `# protolint: file-ignore[rule]`."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from protolint.diagnostics import Diagnostic
from protolint.findings import Edit, Finding, Fix
from protolint.project.selection import Selection, read_selection
from protolint.source import Source, Span
from protolint.syntax.edits import line_end
from protolint.syntax.tree import Block, Field, Scalar, Tree
from protolint.wording import closest, quoted

_DIRECTIVE = r"#[ \t]*+protolint[ \t]*+:[ \t]*+([\w-]++)(?:[ \t]*+\[([^][]*+)\])?"
_VERBS = ("ignore", "file-ignore")
_OTHER_TOOLS_VERBS = ("disable", "disable-next-line", "noqa", "skip")


@dataclass(slots=True, eq=False)
class _Entry:
    """One name in the brackets of a comment."""

    span: Span
    rules: Selection
    directive: Span  # From its `#` to the end of the line.
    is_alone: bool
    is_used: bool = False


class Suppressions:
    """A comment covers its own line or else the next, and the blocks that open there."""

    def __init__(self, tree: Tree) -> None:
        self.findings: list[Finding] = []  # About comments that cannot be understood.
        self._tree = tree
        self._entries: list[_Entry] = []
        self._by_line: dict[int | None, list[_Entry]] = {}  # None stands for the whole file.
        source = tree.source
        if "protolint" not in source.text:
            return
        for start, end in tree.comments:
            for match in re.compile(_DIRECTIVE).finditer(source.text, start, end):
                entries = list(self._read(match, Span(source, match.start(), end)))
                self._entries += entries
                if entries:
                    for line in self._covered(start) if match[1] == "ignore" else [None]:
                        self._by_line.setdefault(line, []).extend(entries)

    def silence(self, found: Diagnostic) -> bool:
        """Whether a comment covers the diagnostic. Those that do count as used."""
        nearby = (*self._by_line.get(found.line, ()), *self._by_line.get(None, ()))
        covering = [entry for entry in nearby if found.name in entry.rules]
        for entry in covering:
            entry.is_used = True
        return bool(covering)

    def unused(self, has_run: Callable[[str], bool]) -> Iterator[Finding]:
        for entry in self._entries:
            if not entry.is_used and all(map(has_run, entry.rules)):
                message = f"there is no {quoted(entry.span.text)} finding to ignore here"
                fix = Fix("Remove it", (_removal(entry),), safe=False)
                yield Finding(message, entry.span, "unused-ignore", fix=fix)

    def _read(self, match: re.Match[str], directive: Span) -> Iterator[_Entry]:
        verb, source = match[1], directive.source
        names = list(re.finditer(r"[^\s,]+", match[2] or ""))
        if verb not in _VERBS or not names:
            if closest(verb, _VERBS + _OTHER_TOOLS_VERBS):
                verb = closest(verb, _VERBS) or "ignore"
                help = f"write `# protolint: {verb}[rule]`, with the name of the rule"
                message = "this comment silences nothing"
                span = Span(source, *match.span())
                self.findings.append(Finding(message, span, "invalid-ignore", help=help))
            return
        for name in names:
            span = Span(source, match.start(2) + name.start(), match.start(2) + name.end())
            try:
                yield _Entry(span, read_selection([name[0]]), directive, len(names) == 1)
            except ValueError as error:
                self.findings.append(Finding(str(error), span, "invalid-ignore"))

    def _covered(self, comment: int) -> range:
        source = self._tree.source
        if _starts_line(source, comment):
            skipped = re.compile(r"(?:\s++|#[^\n]*+)*+").match(source.text, comment)
            comment = skipped.end() if skipped else comment
        line = source.position(comment)[0]
        return range(line, self._last_lines.get(line, line) + 1)

    @cached_property
    def _last_lines(self) -> dict[int, int]:
        """For each line, the last line of the fields that start on it."""
        position = self._tree.source.position
        last: dict[int, int] = {}
        pending = list(self._tree.root.fields)
        while pending:
            field = pending.pop()
            line = position(field.start)[0]
            last[line] = max(last.get(line, 0), position(max(field.end - 1, field.start))[0])
            pending += _children(field)
        return last


def suppression_edit(
    tree: Tree, diagnostic: Diagnostic, *, whole_file: bool = False
) -> Edit | None:
    """The comment that silences a diagnostic; None where no comment could be read."""
    if whole_file:
        diagnostic = diagnostic._replace(span=Span(tree.source, 0, 0))
    return next(iter(suppression_edits(tree, [diagnostic])), None)


def suppression_edits(tree: Tree, diagnostics: Iterable[Diagnostic]) -> list[Edit]:
    """One comment for each place, put where it still holds after the file is formatted."""
    source = tree.source
    if not tree.root.fields:
        return []
    places: dict[Field | None, set[str]] = {}
    for found in diagnostics:
        field = _field_to_mark(tree, found.span.start) if found.span.end else None
        places.setdefault(field, set()).add(found.name)
    edits = [_comment(source, field, ", ".join(sorted(names))) for field, names in places.items()]
    return sorted(edits)  # At one offset, `file-ignore` thus comes first.


def _field_to_mark(tree: Tree, offset: int) -> Field | None:
    """The innermost field around an offset that starts a line, or else the outermost."""
    chosen = None
    fields = tree.root.fields
    while index := bisect_right(fields, offset, key=lambda field: field.start):
        field = fields[index - 1]
        if offset >= field.end:
            break
        if chosen is None or _starts_line(tree.source, field.start):
            chosen = field
        fields = _children(field)
    return chosen


def _comment(source: Source, field: Field | None, names: str) -> Edit:
    newline = line_end(source.text[:4096])
    if field is None:
        start = int(source.text.startswith("\ufeff"))
        return Edit(start, start, f"# protolint: file-ignore[{names}]{newline}")
    comment = f"# protolint: ignore[{names}]"
    line = source.line_span(source.position(field.start)[0])
    if not _starts_line(source, field.start):
        return Edit(field.start, field.start, newline + comment + newline)
    if isinstance(field, Scalar) and field.end == line.end:
        return Edit(line.end, line.end, f"  {comment}")
    indent = source.text[line.start : field.start].lstrip("\ufeff")
    return Edit(field.start, field.start, comment + newline + indent)


def _removal(entry: _Entry) -> Edit:
    source, start, end = entry.span
    text = source.text
    if not entry.is_alone:
        if separator := re.compile(r"[\s,]++(?!\])").match(text, end):
            return Edit(start, separator.end(), "")
        before = text[entry.directive.start : start].rstrip(" \t,")
        return Edit(entry.directive.start + len(before), end, "")
    _, start, end = entry.directive
    line_start = source.line_span(entry.span.line).start
    if _starts_line(source, start):
        return Edit(line_start, text.find("\n", end) + 1 or len(text), "")
    return Edit(line_start + len(text[line_start:start].rstrip(" \t")), end, "")


def _starts_line(source: Source, offset: int) -> bool:
    line_start = offset - source.position(offset)[1] + 1
    return bool(re.compile(r"[\s\ufeff]*+").fullmatch(source.text, line_start, offset))


def _children(field: Field) -> list[Field]:
    if isinstance(field, Scalar):
        return []
    return field.fields if isinstance(field, Block) else list(field.items)
