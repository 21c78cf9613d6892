"""Edits that the user asks for: quick fixes, suppressions, fix-all and formatting."""

from collections.abc import Iterable, Iterator
from os.path import commonprefix

from lsprotocol import types

from protolint.diagnostics import Diagnostic
from protolint.findings import Edit
from protolint.lsp.diagnostics import converted
from protolint.lsp.workspace import Snapshot
from protolint.project.fix import fix_all
from protolint.project.rewrite import formatted
from protolint.project.suppressions import suppression_edit
from protolint.report.text import printable
from protolint.syntax.edits import line_end, with_line_ends

QUICK_FIX = "quickfix"
FIX_ALL = "source.fixAll.protolint"
KINDS = [QUICK_FIX, FIX_ALL]
_MAX_FINDINGS = 20  # A selection may hold thousands, and a menu cannot.


def code_actions(snapshot: Snapshot, params: types.CodeActionParams) -> list[types.CodeAction]:
    only = params.context.only

    def is_wanted(kind: str) -> bool:
        return not only or any(f"{kind}.".startswith(f"{asked}.") for asked in only)

    own = [found for found in snapshot.analysis.diagnostics if found.span.source is snapshot.source]
    actions: list[types.CodeAction] = []
    if is_wanted(QUICK_FIX):
        actions += _quick_fixes(snapshot, own, params.range)
    # Editors ask whenever the cursor moves, and fixing everything takes several analyses.
    is_idle = not only and params.context.trigger_kind == types.CodeActionTriggerKind.Automatic
    if is_wanted(FIX_ALL) and not is_idle and any(found.fix and found.fix.safe for found in own):
        edits = _rewrite(snapshot, fix_all(snapshot.source, snapshot.project).text)
        edit = types.WorkspaceEdit(changes={snapshot.uri: edits})
        actions.append(types.CodeAction("Apply all safe fixes", FIX_ALL, edit=edit))
    return actions


def _quick_fixes(
    snapshot: Snapshot, diagnostics: list[Diagnostic], selection: types.Range
) -> list[types.CodeAction]:
    """The actions for the findings on the selected lines, with fixes before suppressions."""
    line = snapshot.lines.line
    near = [
        found
        for found in diagnostics
        if line(found.span.start) <= selection.end.line
        and line(found.span.end) >= selection.start.line
    ]
    cursor = snapshot.lines.offset(selection.start)
    near.sort(key=lambda found: max(found.span.start - cursor, cursor - found.span.end, 0))
    del near[_MAX_FINDINGS:]
    fixes = [
        _action(snapshot, found, found.fix.title, found.fix.edits, is_preferred=found.fix.safe)
        for found in near
        if found.fix
    ]
    silencers = {action.title: action for action in _suppressions(snapshot, reversed(near))}
    return [*fixes, *silencers.values()]


def _suppressions(
    snapshot: Snapshot, diagnostics: Iterable[Diagnostic]
) -> Iterator[types.CodeAction]:
    for found in diagnostics:
        for whole_file, place in ((False, "here"), (True, "in this file")):
            if edit := suppression_edit(
                snapshot.analysis.document.tree, found, whole_file=whole_file
            ):
                yield _action(snapshot, found, f"Ignore {found.name} {place}", [edit])


def _action(
    snapshot: Snapshot,
    found: Diagnostic,
    title: str,
    edits: Iterable[Edit],
    *,
    is_preferred: bool = False,
) -> types.CodeAction:
    newline = line_end(snapshot.source.text)
    changes = [
        types.TextEdit(snapshot.lines.range(start, end), with_line_ends(text, newline))
        for start, end, text in edits
    ]
    return types.CodeAction(
        printable(title),
        QUICK_FIX,
        [converted(snapshot, found)],
        is_preferred,
        edit=types.WorkspaceEdit(changes={snapshot.uri: changes}),
    )


def formatting(snapshot: Snapshot) -> list[types.TextEdit] | None:
    """A text with a syntax error is left alone without a word, since editors format on save."""
    if snapshot.analysis.document.tree.findings or snapshot.is_excluded:
        return None
    return _rewrite(snapshot, formatted(snapshot.source))


def _rewrite(snapshot: Snapshot, new: str) -> list[types.TextEdit]:
    """One edit, from the first line that differs to the last."""
    old, lines = snapshot.source.text, snapshot.lines
    if new == old:
        return []
    # Backing up by one keeps the start from falling between a CR and its LF.
    start = lines.line_start(max(len(commonprefix([old, new])) - 1, 0))  # noqa: RUF071
    same = len(commonprefix([old[start:][::-1], new[start:][::-1]]))  # noqa: RUF071
    kept = len(old[len(old) - same :].partition("\n")[2])
    return [types.TextEdit(lines.range(start, len(old) - kept), new[start : len(new) - kept])]
