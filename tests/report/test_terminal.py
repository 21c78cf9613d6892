from textwrap import dedent

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protolint.diagnostics import Diagnostic
from protolint.findings import Finding, Fix, Label
from protolint.report.style import Style
from protolint.report.terminal import concise, render
from protolint.report.text import width
from protolint.source import Source, Span


def span_of(text, source):
    start = source.text.index(text)
    return Span(source, start, start + len(text))


def diagnostic(span, message="wrong", **parts):
    return Diagnostic.of(Finding(message, span, "unknown-bottom", **parts))


def test_the_full_form():
    net = Source("net.prototxt", "a: 1\r\nb: 2\r\n\tc: 卷积 d: 4\r\n" + "\r\n" * 6 + "e: 5")
    solver = Source("solver.prototxt", "net: x\n")
    culprit = span_of("4", net)
    related = [(net, "a"), (net, "卷积"), (net, "5"), (solver, "x")]
    found = diagnostic(
        culprit,
        label="here",
        help="do better",
        fix=Fix.replace(culprit, "8", "Double it", safe=True),
        related=tuple(Label(span_of(text, source), "too") for source, text in related),
    )
    assert render(found, Style()) == dedent(
        """\
        error[unknown-bottom]: wrong [N101]
          --> net.prototxt:3:11
           |
         1 | a: 1
           | - too
         2 | b: 2
         3 |     c: 卷积 d: 4
           |        ---- too
           |                ^ here
        ...
        10 | e: 5
           |    - too
          ::: solver.prototxt:1:6
           |
         1 | net: x
           |      - too
           |
           = help: do better
           = fix: Double it (with --fix)
         3 -     c: 卷积 d: 4
         3 +     c: 卷积 d: 8

        """
    )
    assert concise(found, Style()) == "net.prototxt:3:11: error[unknown-bottom]: wrong [N101]\n"


def test_prose_is_wrapped_only_on_a_terminal():
    found = diagnostic(Span(Source("a", "b"), 0, 1), "卷积 " * 30 + "end", help="word " * 30)
    rows = render(found, Style(width=40, is_terminal=True)).split("\n")
    assert max(map(width, rows)) <= 40
    assert " ".join(rows).split() == render(found, Style(width=40)).split()
    assert found.message in render(found, Style(width=40))


pieces = st.lists(
    st.sampled_from(["a", "word ", "\t", "卷", "e\u0301", "\x1b", "\udce9", "w" * 90])
)
line_parts = pieces.map("".join)


@given(line_parts, line_parts, line_parts, st.integers(40, 120))
def test_any_line_fits_and_the_marks_start_under_the_culprit(before, inside, after, columns):
    source = Source("", f"{before}@{inside}{after}")
    found = diagnostic(Span(source, len(before), len(before) + 1 + len(inside)))
    line, marks = render(found, Style(width=columns)).split("\n")[3:5]
    assert line.isprintable()
    assert max(width(line), width(marks)) <= columns
    assert width(line[: line.index("@")]) == marks.index("^")


@pytest.mark.parametrize("form", [render, concise])
def test_text_from_a_file_stays_text(form):
    nasty = "\x1b[2J\r\n::error::[bold]\u202e"
    span = Span(Source("::error::" + nasty, nasty), 0, 4)
    fix = Fix.replace(span, nasty, nasty, safe=True)
    rows = form(diagnostic(span, nasty, label=nasty, help=nasty, fix=fix), Style()).split("\n")
    assert all(row.isprintable() and not row.lstrip().startswith("::") for row in rows)
    assert "\\x1b[2J\\r\\n::error::[bold]\\u202e" in rows[0]


def test_a_terminal_without_a_size_has_the_usual_width(tmp_path):
    with (tmp_path / "NUL.txt").open("w") as stream:
        stream.isatty = lambda: True
        assert Style.of(stream).width == Style().width
