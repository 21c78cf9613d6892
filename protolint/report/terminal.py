"""Diagnostics for people: a heading, the lines at fault with their labels, and what to do."""

from collections.abc import Iterable
from typing import NamedTuple, TextIO

from protolint.diagnostics import Diagnostic
from protolint.findings import Edit, Fix
from protolint.report.style import BLUE, BOLD, CYAN, DIM, GREEN, RED, SEVERITY_COLORS, Style
from protolint.report.text import printable, width
from protolint.source import Source, Span
from protolint.syntax.edits import apply_edits

_CUT = "..."
_LONGEST_PREVIEW = 12  # Lines of a fix.
_WIDEST_FIX = 2000  # Characters between its first and last line.

_Changed = tuple[int, str, str]  # A line's number, `-` or `+`, and its text.


class _Mark(NamedTuple):
    span: Span
    label: str
    sign: str
    color: str


def print_diagnostics(
    diagnostics: Iterable[Diagnostic], stream: TextIO, color: str = "auto"
) -> None:
    style = Style.of(stream, color)
    stream.writelines(render(found, style) for found in diagnostics)


def concise(found: Diagnostic, style: Style) -> str:
    """One line."""
    place = _place(found.span)
    if place.lstrip().startswith("::"):  # CI would take the line for a command.
        place = "./" + place
    kind = style.paint(_kind(found), SEVERITY_COLORS[found.severity])
    code = style.paint(f"[{found.code}]", DIM)
    return f"{style.paint(place, BOLD)}: {kind}: {printable(found.message)} {code}\n"


def render(found: Diagnostic, style: Style) -> str:
    """The full form, ending in a blank line."""
    marks = {
        found.span.source: [_Mark(found.span, found.label, "^", SEVERITY_COLORS[found.severity])]
    }
    for span, label in found.related:
        marks.setdefault(span.source, []).append(_Mark(span, label, "-", BLUE))
    last_line = max(mark.span.line for group in marks.values() for mark in group)
    preview = _preview(found.fix, found.span.source, style.width - 8) if found.fix else []
    page = _Page(style, len(str(max([last_line, *(number for number, _, _ in preview)]))))
    page.heading(found)
    for group in marks.values():
        page.excerpt(group, "-->" if group[0].sign == "^" else ":::")
    if found.help or found.fix:
        page.rule()
    if found.help:
        page.note("help", found.help)
    if found.fix:
        page.fix(found.fix, preview)
    return "\n".join([*page.rows, "", ""])


def _kind(found: Diagnostic) -> str:
    return f"{found.severity}[{found.name}]"


def _place(span: Span) -> str:
    line, column = span.source.position(span.start)
    return f"{printable(span.source.path)}:{line}:{column}"


class _Page:
    """The rows of one diagnostic, beside a gutter of line numbers."""

    def __init__(self, style: Style, digits: int) -> None:
        self.style = style
        self.digits = digits
        self.room = style.width - digits - 3
        self.rows: list[str] = []

    def heading(self, found: Diagnostic) -> None:
        kind, code, paint = _kind(found), f"[{found.code}]", self.style.paint
        text = f"{kind}: {printable(found.message)} {code}"
        rows = self._wrapped(text, self.style.width - 2)
        rows[-1] = rows[-1].removesuffix(code)
        rows[0] = rows[0].removeprefix(kind)
        body = "\n  ".join(paint(row, BOLD) for row in rows)
        self.rows.append(paint(kind, SEVERITY_COLORS[found.severity]) + body + paint(code, DIM))

    def rule(self) -> None:
        self._row("", "|", "")

    def excerpt(self, marks: list[_Mark], arrow: str) -> None:
        self.rows.append(
            f"{' ' * self.digits}{self.style.paint(arrow, BLUE)} {_place(marks[0].span)}"
        )
        # An empty span at the very start stands for the file as a whole.
        marks = sorted((mark for mark in marks if mark.span.end), key=lambda mark: mark.span.start)
        if marks:
            self.rule()
        previous, shown = 0, ""
        for mark in marks:
            source, line = mark.span.source, mark.span.line
            if previous and line == previous + 2:
                between = source.line_span(line - 1)
                self._row(
                    line - 1, "|", "".join(_window(between._replace(end=between.start), self.room))
                )
            elif previous and line > previous + 2:
                self.rows.append(self.style.paint(_CUT, BLUE))
            before, marked, after = _window(mark.span, self.room)
            if (line, before + marked + after) != (previous, shown):
                previous, shown = line, before + marked + after
                self._row(line, "|", shown)
            self._underline(mark, width(before), max(width(marked), 1))

    def note(self, title: str, text: str) -> None:
        heading = self.style.paint(f"{title}:", CYAN)
        for line in text.split("\n"):
            first, *others = self._wrapped(printable(line), self.room - len(title) - 2)
            self._row("", "=", f"{heading} {first}")
            for row in others:
                self._row("", " ", f"{' ' * len(title)}  {row}")

    def fix(self, fix: Fix, preview: list[_Changed]) -> None:
        flags = "--fix" if fix.safe else "--fix --unsafe-fixes"
        self.note("fix", f"{fix.title} (with {flags})")
        for number, sign, text in preview:
            self._row(number, sign, self.style.paint(text, RED if sign == "-" else GREEN))

    def _underline(self, mark: _Mark, indent: int, length: int) -> None:
        label = printable(mark.label)
        rows = [(indent, f"{mark.sign * length} {label}".rstrip())]
        if label and indent + length + 1 + width(label) > self.room:
            rows = [(indent, mark.sign * length), (min(indent, self.room - width(label)), label)]
        for spaces, text in rows:
            self._row("", "|", " " * spaces + self.style.paint(text, mark.color))

    def _wrapped(self, text: str, room: int) -> list[str]:
        """A terminal would break words. In a log, one line is easier to search."""
        if not self.style.is_terminal:
            return [text]
        rows: list[str] = []
        for word in text.split(" "):
            if rows and width(rows[-1]) + 1 + width(word) <= room:
                rows[-1] += f" {word}"
            else:
                rows.append(word)
        return rows

    def _row(self, number: int | str, sign: str, text: str) -> None:
        gutter = self.style.paint(f"{number:>{self.digits}} {sign}", BLUE)
        self.rows.append(f"{gutter} {text}".rstrip())


def _shown(text: str) -> str:
    return printable(text.replace("\t", "    "))


def _window(span: Span, room: int) -> tuple[str, str, str]:
    """What stands before, in and after a span on its first line, cut to fit the room."""
    _, first, last = span.source.line_span(span.line)
    start, end = min(span.start, last), min(span.end, last)
    text = span.source.text
    before = _shown(text[max(first, start - room - 1) : start])
    marked = _shown(text[start : min(end, start + room + 1)])
    after = _shown(text[end : min(last, end + room + 1)])
    if width(before + marked + after) <= room:
        return before, marked, after
    if width(marked) > (most := room - min(width(before), room // 4) - len(_CUT)):
        marked, after = _clip(marked + after, most), ""
    spare = room - width(marked)
    if width(before) + len(_CUT) > spare:
        before = _clip(before[::-1], max(spare // 2, spare - width(after)))[::-1]
    return before, marked, _clip(after, spare - width(before))


def _clip(text: str, room: int) -> str:
    if width(text) <= room:
        return text
    room = max(room - len(_CUT), 0)
    text = text[:room]
    while (excess := width(text) - room) > 0:
        text = text[: -((excess + 1) // 2)]
    return text + _CUT


def _preview(fix: Fix, source: Source, room: int) -> list[_Changed]:
    """The lines that a small fix takes away and brings."""
    if not fix.edits:
        return []
    number = source.position(min(edit.start for edit in fix.edits))[0]
    start = source.line_span(number).start
    end = source.line_span(source.position(max(edit.end for edit in fix.edits))[0]).end
    if end - start > _WIDEST_FIX:
        return []
    edits = [Edit(edit.start - start, edit.end - start, edit.text) for edit in fix.edits]
    old, new = (
        [_shown(line.rstrip("\r")) for line in text.split("\n")]
        for text in (source.text[start:end], apply_edits(source.text[start:end], edits))
    )
    rows = []
    if len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True), number):
            if before != after:
                rows += [(index, "-", before), (index, "+", after)]
    else:
        while old and new and old[0] == new[0]:
            old, new, number = old[1:], new[1:], number + 1
        while old and new and old[-1] == new[-1]:
            old, new = old[:-1], new[:-1]
        for sign, lines in (("-", old), ("+", new)):
            rows += [(index, sign, line) for index, line in enumerate(lines, number)]
    fits = len(rows) <= _LONGEST_PREVIEW and all(width(line) <= room for _, _, line in rows)
    return rows if fits else []
